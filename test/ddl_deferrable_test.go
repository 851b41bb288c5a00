package test

import (
	"testing"

	"pgmm/internal/testcluster"
)

func TestDDLAmongTheWritesToADeferrableKey(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: `
		CREATE TABLE t (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b');
		CREATE FUNCTION make(name text) RETURNS text LANGUAGE plpgsql AS $$ BEGIN EXECUTE format('CREATE TABLE %I ()', name); RETURN name; END $$`})
	a, b := c.Nodes[0], c.Nodes[1]

	t.Run("while two rows share a key", func(t *testing.T) {
		for _, ddl := range []string{`CREATE TABLE other ()`, `SELECT mm.fence('t')`} {
			ddlRunBlock(t, c, a, "refused", "two rows of table public.t share a key", `UPDATE t SET id = 2 WHERE v = 'a'; `+ddl+`; UPDATE t SET id = 1 WHERE v = 'b'`)
		}
	})

	t.Run("before a swap, which stays deferred", func(t *testing.T) {
		a.Exec(t, `INSERT INTO t VALUES (3, 'c'); CREATE TABLE other (); UPDATE t SET id = 2 WHERE v = 'a'; UPDATE t SET id = 1 WHERE v = 'b'`)
		c.Wait(t)
		c.WantRows(t, `SELECT v FROM t ORDER BY id`, "b", "a", "c")
	})

	t.Run("inside the statement that swaps", func(t *testing.T) {
		a.Exec(t, `UPDATE t SET id = 3 - id WHERE id < 3 AND make('for_' || v) IS NOT NULL`)
		c.Wait(t)
		c.WantRows(t, `SELECT v FROM t ORDER BY id`, "a", "b", "c")
	})

	t.Run("between an insert and its delete", func(t *testing.T) {
		a.Pause(t)
		b.Exec(t, `INSERT INTO t VALUES (5, 'earlier')`)
		a.Exec(t, `INSERT INTO t VALUES (5, 'passing'); CREATE TABLE third (); DELETE FROM t WHERE id = 5`)
		a.Resume(t)
		c.Converge(t)
		c.WantRows(t, `SELECT v FROM t WHERE id = 5`, "earlier")
	})
}
