package apply_test

import "testing"

// Rows 100 and 150 have values that only text can carry, as has every row of the table with an array.
func TestManyRowsArriveAlikeInBinaryAndAsText(t *testing.T) {
	const columns = `id int PRIMARY KEY, at timestamptz(3), price numeric(9, 2), code char(4), mood good, size float8, note text, raw bytea`
	r := newRig(t, 2, `
		CREATE TYPE mood AS ENUM ('sad', 'so so', 'glad');
		CREATE DOMAIN good AS mood CHECK (VALUE <> 'sad');
		CREATE TABLE plain (`+columns+`);
		CREATE TABLE mixed (`+columns+`);
		CREATE TABLE listed (`+columns+`, tags int[] DEFAULT '{1,NULL}')`)
	tables := []string{"plain", "mixed", "listed"}
	r.execOnEach(0, tables, `
		INSERT INTO $t SELECT n, CASE WHEN n = 100 AND '$t' = 'mixed' THEN 'infinity' ELSE clock_timestamp() END, n / 7.0, 'é', 'so so',
			CASE WHEN n = 150 AND '$t' = 'mixed' THEN 'NaN' ELSE n / 7.0 END,
			(ARRAY[NULL, '', E'\\N\t\r\n\\.', repeat('long', 20000)])[1 + n % 4], int4send(n)
		FROM generate_series(1, 200) n`)
	r.deliver(0, 1)
	r.wantEqual(tables...)
	r.wantEverywhere(`SELECT count(*), count(note), max(at), max(size) FROM mixed`, "200|150|infinity|NaN")
}
