package test

import (
	"testing"

	"pgmm/internal/testcluster"
)

func TestNodesKeepTheSameUniqueIndexes(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true})
	a, b := c.Nodes[0], c.Nodes[1]
	const keyOf = `SELECT key_columns::text FROM mm.tables WHERE rel::text = `

	t.Run("a failed build leaves an index whose name and shape stay on its node", func(t *testing.T) {
		a.Exec(t, `CREATE TABLE "t x" (u int NOT NULL, v text); INSERT INTO "t x" VALUES (1, 'kept'), (1, 'twin')`)
		ddlWantError(t, ddlTry(t, a, `CREATE UNIQUE INDEX CONCURRENTLY ON "t x" (u)`), "23505", "")
		ddlWantError(t, ddlTry(t, a, `CREATE TABLE copy (LIKE "t x" INCLUDING ALL)`), "0A000", "a copy of the invalid index")
		a.Exec(t, `DELETE FROM "t x" WHERE v = 'twin'`)
		ddlWantError(t, ddlTry(t, a, `ALTER TABLE "t x" ALTER u TYPE bigint`), "0A000", "would make an invalid unique index valid")
		a.Exec(t, `CREATE /* é: an index */ UNIQUE INDEX/**/ON "t x" (u)`)
		a.Exec(t, `DROP INDEX "t x_u_idx"`)
		c.Wait(t)
		c.WantRows(t, `SELECT indexname FROM pg_indexes WHERE tablename = 't x'`, "t x_u_idx1")
		c.WantRows(t, keyOf+`'"t x"'`, "{u}")
	})

	t.Run("an index whose build failed evicts no row", func(t *testing.T) {
		a.Exec(t, `CREATE TABLE people (id int PRIMARY KEY, email text); INSERT INTO people VALUES (1, 'x'), (2, 'y')`)
		c.Wait(t)
		b.Pause(t)
		ddlWantError(t, ddlTry(t, a, `CREATE UNIQUE INDEX CONCURRENTLY one_email ON people (email)`), "55000", "paused")
		b.Resume(t)
		b.Exec(t, `UPDATE people SET email = CASE id WHEN 1 THEN 'y' ELSE 'x' END`)
		c.Wait(t)
		b.Exec(t, `INSERT INTO people VALUES (3, 'x')`)
		awaitStatusText(t, a, `"one_email" (SQLSTATE 23505); that index is invalid`)
		a.Exec(t, `DROP INDEX one_email`)
		c.Converge(t)
		c.WantRows(t, `TABLE people ORDER BY id`, "1|y", "2|x", "3|x")
	})

	t.Run("a statement that would leave another key stalls its link", func(t *testing.T) {
		a.Exec(t, `CREATE TABLE codes (code text NOT NULL); CREATE UNIQUE INDEX one_code ON codes (code)`)
		c.Wait(t)
		b.Session(t, `SET mm.local_ddl = on; ALTER INDEX one_code RENAME TO other_name`)
		a.Exec(t, `DROP INDEX one_code`)
		awaitStatusText(t, a, "table public.codes would have the key (code) here and has no key on the author")
		b.Session(t, `SET mm.local_ddl = on; ALTER INDEX other_name RENAME TO one_code`)
		c.WaitHealthy(t)
		c.Wait(t)
		c.WantRows(t, keyOf+`'codes'`, "{}")
	})
}
