package apply_test

import (
	"fmt"
	"testing"

	"pgmm/internal/testpg"
)

// Node 1 frees a value of node 0, which takes it again. Node 2 gets both takers before the change between them.
func TestRowsOfOnePeerClashWithEachOther(t *testing.T) {
	r := newRig(t, 3, `CREATE TABLE t (id int PRIMARY KEY, u int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	r.exec(0, `INSERT INTO t VALUES (1, 7)`)
	r.deliver(0, 1)
	r.exec(1, `UPDATE t SET u = 8`)
	r.deliver(1, 0)
	r.exec(0, `INSERT INTO t VALUES (2, 7)`)
	r.deliver(0, 2)
	testpg.WantRows(t, r.nodes[2].app, `TABLE t`, "2|7")
	r.settle()
	r.wantEverywhere(`TABLE t ORDER BY id`, "1|8", "2|7")
}

// Each bit of a row's id makes a column NULL. Both nodes write every third, and the later stays.
func TestNullsClashInAnyColumns(t *testing.T) {
	t.Parallel()
	for _, kinds := range []int{8, 64} {
		t.Run(fmt.Sprint(kinds), func(t *testing.T) {
			r := newRig(t, 2, `CREATE TABLE t (id int PRIMARY KEY, a int, b int, c int, d int, e int, f int, UNIQUE NULLS NOT DISTINCT (a, b, c, d, e, f))`)
			const insert = `
				INSERT INTO t SELECT n + %d, nullif(n & 1, 1), nullif(n & 2, 2), nullif(n & 4, 4), nullif(n & 8, 8), nullif(n & 16, 16), nullif(n & 32, 32)
				FROM generate_series(0, %d, %d) n`
			r.exec(1, fmt.Sprintf(insert, 100, kinds-1, 3))
			r.exec(0, fmt.Sprintf(insert, 0, kinds-1, 1))
			r.deliver(0, 1)
			testpg.WantRows(t, r.nodes[1].app, `SELECT count(*), max(id) FROM t`, fmt.Sprintf("%d|%d", kinds, kinds-1))
			r.settle()
			r.wantEqual("t")
		})
	}
}

func TestARowOfNullsDoesNotClashWithNull(t *testing.T) {
	r := newRig(t, 2, `CREATE TYPE pair AS (x int, y int); CREATE TABLE t (id int PRIMARY KEY, p pair UNIQUE NULLS NOT DISTINCT)`)
	r.exec(1, `INSERT INTO t VALUES (1, NULL), (2, (1, NULL))`)
	r.exec(0, `INSERT INTO t VALUES (3, (NULL, NULL)), (4, (1, NULL))`)
	r.settle()
	r.wantEverywhere(`SELECT id FROM t ORDER BY id`, "1", "3", "4")
}

// Rows 1 and 3 clash by an update, 4 and 6 by an insert. Row 5 lacks a note, and so clashes with none.
func TestRowsClashOnColumnsThatAnIndexDoesNotName(t *testing.T) {
	t.Parallel()
	for name, index := range map[string]string{
		"a function of the row":  "(label(a))",
		"beside a column":        "(name, label(a))",
		"a condition on the row": "(name) WHERE a IS NOT NULL",
		"a generated column":     "(joined)",
		"a condition on that":    "(name) WHERE joined IS NOT NULL",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2, `
				CREATE TABLE a (id int PRIMARY KEY, gone int, joined text GENERATED ALWAYS AS (name || note) STORED, name text, note text);
				ALTER TABLE a DROP gone;
				CREATE FUNCTION label(a) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1.name || $1.note; END';
				CREATE UNIQUE INDEX ON a `+index+`;
				INSERT INTO a (id, name, note) VALUES (1, 'a', NULL), (2, 'b', '')`)
			r.exec(1, `INSERT INTO a (id, name, note) VALUES (3, 'a', ''), (4, 'c', ''), (5, 'd', NULL)`)
			r.exec(0, `UPDATE a SET note = '' WHERE id = 1; INSERT INTO a (id, name, note) VALUES (6, 'c', ''), (7, 'd', '')`)
			r.settle()
			r.wantEverywhere(`SELECT id FROM a ORDER BY id`, "1", "2", "5", "6", "7")
		})
	}
}

func TestRowsClashOnTermsOfAnyType(t *testing.T) {
	const unique = "CREATE UNIQUE INDEX ON %s "
	cases := []struct{ column, constraint, earlier, later string }{
		{"int UNIQUE", unique + "((%[1]s))", "1", "1"},
		{"label", unique + "(u, k)", "'a'", "'a'"},
		{"label[]", unique + "((u[1]), k)", "'{a}'", "'{a,b}'"},
		{"char(5)", unique + `(k DESC, u COLLATE "C" NULLS FIRST) INCLUDE (id)`, "'a'", "'a '"},
		{"text", unique + "(u text_pattern_ops)", "'a'", "'a'"},
		{"json", unique + "((u ->> 'a'), k)", `'{"a":1}'`, `'{"a": 1}'`},
		{"int", unique + "((true)) WHERE u IS NOT NULL", "1", "2"},
		{"point", "ALTER TABLE %s ADD EXCLUDE USING gist (circle(u, 1) WITH &&)", "'0,0'", "'1,1'"},
		{"xid", "ALTER TABLE %s ADD EXCLUDE USING hash (u WITH =)", "'7'", "'7'"},
	}
	schema := `CREATE TYPE letter AS ENUM ('a', 'b'); CREATE DOMAIN label AS letter;`
	for i, c := range cases {
		schema += fmt.Sprintf(`CREATE TABLE t%d (id int PRIMARY KEY, k int DEFAULT 1, u %s); INSERT INTO t%[1]d VALUES (1);`, i, c.column)
		schema += fmt.Sprintf(c.constraint+";", fmt.Sprint("t", i))
	}
	r := newRig(t, 2, schema)
	for i, c := range cases {
		r.exec(1, fmt.Sprintf(`INSERT INTO t%d (id, u) VALUES (2, %s)`, i, c.earlier))
		r.exec(0, fmt.Sprintf(`UPDATE t%d SET u = %s`, i, c.later))
	}
	r.settle()
	for i := range cases {
		r.wantEverywhere(fmt.Sprintf(`SELECT id, u IS NULL FROM t%d`, i), "1|f")
	}
}
