package apply_test

import (
	"fmt"
	"strings"
	"testing"

	"pgmm/internal/testpg"
)

// In each case a node has changed row 1 unseen, and the peer then sets only n. A row
// that passed for the one that the peer saw would keep the values that the peer lacks.
func TestManyRowsAreToldApartByTheirColumns(t *testing.T) {
	cases := map[string]struct{ seen, unseen string }{
		"moved_letter":       {`'ab', 'c'`, `'a', 'bc'`},
		"moved_separator":    {`E'a\x1fb', 'c'`, `'a', E'b\x1fc'`},
		"null_and_separator": {`'a', 'b'`, `E'a\x1fb', NULL`},
		"null_for_empty":     {`'', ''`, `NULL, E'\x1f'`},
		"empty_for_null":     {`NULL, 'b'`, `'', 'b'`},
		"moved_null":         {`NULL, 'b'`, `'b', NULL`},
	}
	setup := ""
	for name, c := range cases {
		setup += fmt.Sprintf(`CREATE TABLE %[1]s (id int PRIMARY KEY, n int, a text COLLATE "C", b varchar COLLATE "POSIX");
			INSERT INTO %[1]s SELECT id, 0, %[2]s FROM generate_series(1, 1200) id;`, name, c.seen)
	}
	r := newRig(t, 2, setup)
	for name, c := range cases {
		r.exec(1, fmt.Sprintf(`UPDATE %s SET (a, b) = (%s) WHERE id = 1`, name, c.unseen))
	}
	// Only now, since a row that is stamped after a batch's first change is not compared at all.
	for name := range cases {
		r.exec(0, `UPDATE `+name+` SET n = 1`)
	}
	r.settle()
	for name := range cases {
		r.wantEqual(name)
		r.wantEverywhere(`SELECT loser_row ->> 'id' FROM mm.conflicts WHERE table_name = '`+name+`'`, "1")
	}
}

// Rows that fail the comparison are locked and read, which leaves a lock's mark on what is then written.
func TestWideRowsOfManyTypesPassTheComparison(t *testing.T) {
	values := []string{
		`true`, `'a'::char(5)`, `1.50::numeric`, `0.1::float8`, `'2020-01-01 12:00+03'::timestamptz`, `'1 day'::interval`, `'\x001f'::bytea`,
		`'{"a": [1, null]}'::json`, `ARRAY['a b', NULL]`, `ROW(NULL, NULL)::pair`, `'10.0.0.1'::inet`, `''::text`, `'é "\'::text`,
	}
	var columns []string
	for i := range 210 {
		columns = append(columns, fmt.Sprintf("%s AS c%d", values[i%len(values)], i))
	}
	r := newRig(t, 2, `CREATE TYPE pair AS (a text, b text);
		CREATE TABLE t AS SELECT id, 0 AS n, `+strings.Join(columns, ", ")+` FROM generate_series(1, 50) id; ALTER TABLE t ADD PRIMARY KEY (id)`)
	r.exec(1, `UPDATE t SET c208 = false WHERE id = 7`)
	r.exec(0, `UPDATE t SET n = 1`)
	r.deliver(0, 1)
	testpg.WantRows(t, r.nodes[1].app, `SELECT id FROM t WHERE xmax <> '0'`, "7")
	r.settle()
	r.wantEverywhere(`SELECT count(*) FROM t WHERE n = 1 AND c208`, "50")
	r.wantEverywhere(`SELECT loser_row ->> 'id' FROM mm.conflicts`, "7")
}
