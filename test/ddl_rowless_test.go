package test

import (
	"strings"
	"testing"

	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
)

const foreignServer = `CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w;`

func TestARowTypeThatAColumnUsesChangesUnderAFence(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: foreignServer})
	a, b := c.Nodes[0], c.Nodes[1]
	const view, foreign = `CREATE VIEW $t AS SELECT 1 AS x`, `CREATE FOREIGN TABLE $t (x int) SERVER s`
	for name, s := range map[string]struct{ shape, change, want string }{
		"replaced":      {view, `CREATE OR REPLACE VIEW $t AS SELECT 1 AS x, 2 AS y`, "(1,)"},
		"escaped":       {view, `CREATE OR REPLACE VIEW U&"$t" AS SELECT 1 AS x, 2 AS y`, "(1,)"},
		"widened":       {foreign, `ALTER FOREIGN TABLE $t ADD y int`, "(1,)"},
		"narrowed":      {foreign, `ALTER FOREIGN TABLE $t DROP x`, "()"},
		"as_a_table":    {foreign, `ALTER TABLE $t ADD y int`, "(1,)"},
		"by_its_parent": {`CREATE TABLE $t_parent (x int); CREATE FOREIGN TABLE $t () INHERITS ($t_parent) SERVER s`, `ALTER TABLE $t_parent ADD y int`, "(1,)"},
		"by_a_cascade":  {`CREATE VIEW $t_part AS SELECT 1; CREATE TYPE $t AS (x int, y $t_part)`, `DROP VIEW $t_part CASCADE`, "(1)"},
	} {
		if !t.Run(name, func(t *testing.T) {
			named := strings.NewReplacer("$t", name).Replace
			a.Exec(t, named(s.shape+`; CREATE TABLE $t_user (id int PRIMARY KEY, v $t)`))
			c.Wait(t)
			a.Pause(t, b)
			b.Exec(t, named(`INSERT INTO $t_user SELECT 1, json_populate_record(NULL::$t, '{"x": 1}')`))
			wantNeedOfLink(t, a, named(s.change))
			a.Resume(t, b)
			if name == "escaped" || name == "by_a_cascade" {
				c.Wait(t) // these lock the type before their fence, which could not drain past that
			}
			ddlRunBlock(t, c, a, "fenced", name, named(s.change))
			c.WantRows(t, named(`SELECT v::text FROM $t_user`), s.want)
		}) {
			return
		}
	}
	ddlRunBlock(t, c, a, "additive", "the same columns", `CREATE OR REPLACE VIEW replaced AS SELECT 3 AS x, 4 AS y`)
	ddlRunBlock(t, c, a, "additive", "an option", `ALTER FOREIGN TABLE widened OPTIONS (x 'y')`)
	ddlRunBlock(t, c, a, "additive", "a view that no column uses", `CREATE VIEW free AS SELECT 1 AS x; CREATE OR REPLACE VIEW free AS SELECT 1 AS x, 2 AS y`)
	ddlWantNothingHeld(t, c)
}

func TestDDLOnAForeignParentIsJudgedByItsChild(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: foreignServer + `
		CREATE FOREIGN TABLE p (id int, v int) SERVER s; CREATE TABLE kid (PRIMARY KEY (id)) INHERITS (p); INSERT INTO kid VALUES (0)`})
	a, b := c.Nodes[0], c.Nodes[1]
	a.Pause(t, b)
	b.Exec(t, `INSERT INTO kid VALUES (1)`)
	a.Exec(t, `ALTER FOREIGN TABLE p ADD at timestamptz DEFAULT now()`)
	a.Exec(t, `ALTER TABLE p ADD later timestamptz DEFAULT now()`)
	a.WantRows(t, `SELECT count(*) FROM mm.added_columns`, "2")
	for _, sql := range []string{`ALTER FOREIGN TABLE p RENAME v TO w`, `ALTER TABLE p RENAME v TO w`, `ALTER FOREIGN TABLE p ADD CHECK (id <> 1)`} {
		wantNeedOfLink(t, a, sql)
	}
	a.Resume(t, b)
	c.Converge(t)

	for sql, held := range map[string]string{
		`ALTER FOREIGN TABLE p OPTIONS (ADD x 'y', ADD z ')')`: "{}",
		`ALTER FOREIGN TABLE p OWNER TO CURRENT_USER`:          "{}",
		`ALTER FOREIGN TABLE p DROP v, OWNER TO CURRENT_USER`:  "{kid}",
	} {
		a.WantRows(t, `SELECT mm_private.locked_tables(outline, '{public}')::regclass[]::text FROM mm_private.statements(`+pg.Literal(sql)+`)`, held)
	}
	ddlRunBlock(t, c, a, "refused", "Unicode escapes", `ALTER FOREIGN TABLE U&"p" RENAME v TO w`)
	ddlRunBlock(t, c, a, "fenced", "the key's name", `ALTER FOREIGN TABLE p RENAME id TO k`)
	ddlRunBlock(t, c, b, "fenced", "a volatile default", `ALTER FOREIGN TABLE p ADD r float DEFAULT random()`)
	b.Exec(t, `DELETE FROM kid WHERE k = 0`)
	c.Converge(t)
	c.WantRows(t, `SELECT k FROM kid`, "1")
}

func TestInANarrowScopeEachNodeReshapesItsViewsAndForeignTables(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	a := c.AddNode(t, testcluster.NodeOptions{})
	b := c.AddNode(t, testcluster.NodeOptions{Server: a.Server})
	a.Ctl(t, "init", "--scope", "tables")
	b.Join(t, a)
	for _, n := range c.Nodes {
		n.Exec(t, foreignServer+`CREATE FOREIGN TABLE p (id int) SERVER s; CREATE VIEW shape AS SELECT 1 AS x`)
	}
	a.Exec(t, `CREATE TABLE kid (v shape, PRIMARY KEY (id)) INHERITS (p)`)
	for _, n := range c.Nodes {
		ddlRunBlock(t, c, n, "local", "a wider view", `CREATE OR REPLACE VIEW shape AS SELECT 1 AS x, 2 AS y`)
		ddlRunBlock(t, c, n, "local", "a wider parent", `ALTER FOREIGN TABLE p ADD n int`)
	}
	a.Exec(t, `INSERT INTO kid VALUES (1, '(1,2)', 3)`)
	c.Wait(t)
	c.WantRows(t, `TABLE kid`, "1|(1,2)|3")
}
