package test

import (
	"strings"
	"testing"

	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
)

// An exclude does not wait for a paused link, and only the table's name has the changes in it dropped.
func TestDDLOnAnExcludedTableWaitsForItsLastChanges(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: `CREATE TABLE orders (id serial PRIMARY KEY)`})
	a, b := c.Nodes[0], c.Nodes[1]
	for name, statement := range map[string]string{
		"dropped":        `DROP TABLE $s.cache`,
		"made_again":     `DROP TABLE $s.cache; CREATE TABLE $s.cache (id int PRIMARY KEY)`,
		"renamed":        `ALTER TABLE $s.cache RENAME TO $s`,
		"moved":          `ALTER TABLE $s.cache SET SCHEMA public`,
		"made_unlogged":  `ALTER TABLE $s.cache SET UNLOGGED`,
		"schema_renamed": `ALTER SCHEMA $s RENAME TO elsewhere`,
		"schema_dropped": `DROP SCHEMA $s CASCADE`,
	} {
		named := strings.NewReplacer("$s", name).Replace
		if !t.Run(name, func(t *testing.T) {
			a.Exec(t, named(`CREATE SCHEMA $s; CREATE TABLE $s.cache (id int PRIMARY KEY)`))
			c.Wait(t)
			a.Pause(t, b)
			b.Exec(t, named(`INSERT INTO $s.cache VALUES (1); INSERT INTO orders DEFAULT VALUES`))
			a.Ctl(t, "table", "exclude", name+".cache")
			a.Exec(t, named(`ALTER TABLE $s.cache ADD note text`))
			wantNeedOfLink(t, a, named(statement))
			a.Resume(t, b)
			a.Exec(t, named(statement))
			c.Wait(t)
			c.Equal(t, "orders")
		}) {
			return
		}
	}
	c.WantRows(t, `TABLE made_again.cache`)

	t.Run("a partition that never replicated needs no link", func(t *testing.T) {
		a.Exec(t, `CREATE TABLE log (n int) PARTITION BY LIST (n)`)
		a.Ctl(t, "table", "exclude", "log")
		a.Pause(t, b)
		a.Exec(t, `CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1)`)
		a.Exec(t, `DROP TABLE log_1`)
		a.Resume(t, b)
	})

	t.Run("counters are not forgotten by way of an unlogged table", func(t *testing.T) {
		a.Exec(t, `CREATE TABLE sums (id int PRIMARY KEY, n int NOT NULL)`)
		a.Ctl(t, "table", "counter", "sums", "n")
		_, err := a.Connect(t).Exec(t.Context(), `ALTER TABLE sums SET UNLOGGED`)
		ddlWantError(t, err, "0A000", "has counters")
	})

	t.Run("long after the exclude it is additive", func(t *testing.T) {
		a.Pause(t, b)
		a.Exec(t, `UPDATE mm.settled SET before = now() + '2 min'`)
		ddlRunBlock(t, c, a, "additive", "a drop", `DROP TABLE renamed.renamed`)
		a.Resume(t, b)
	})
	ddlWantNothingHeld(t, c)
}

// wantNeedOfLink wants a statement to fail because a link is paused.
func wantNeedOfLink(t *testing.T, n *testcluster.Node, sql string) {
	t.Helper()
	conn := n.Connect(t)
	defer pg.Close(conn)
	_, err := conn.Exec(t.Context(), sql)
	ddlWantError(t, err, "55000", "is paused")
}
