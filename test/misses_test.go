package test

import (
	"strings"
	"testing"

	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// c gets b's change to a row, then new columns, and only then the row.
func TestAMissOutlastsAddedColumns(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{OneServer: true})
	a, b, c := cluster.ABC()
	const one, odd = `1, 'x'`, `NULL, E'a,"b""\\ (é),\n'`
	for table, s := range map[string]struct {
		row, change string
		author      *testcluster.Node
		added       []string
		want        []string
	}{
		"deleted":   {one, `DELETE FROM $t`, b, []string{`ADD x text`}, nil},
		"updated":   {one, `UPDATE $t SET v = 2`, b, []string{`ADD note text DEFAULT 'n'`}, []string{"2"}},
		"locally":   {odd, `DELETE FROM $t`, c, []string{`ADD "Z" text DEFAULT E'"\\, )', ADD vv text DEFAULT '', ADD "é" text DEFAULT E'\013'`}, nil},
		"two_steps": {odd, `DELETE FROM $t`, b, []string{`ADD z timestamptz DEFAULT now()`, `ADD a int[] DEFAULT '{1,2}'`}, nil},
	} {
		t.Run(table, func(t *testing.T) {
			named := strings.NewReplacer("$t", table).Replace
			a.Exec(t, named(`CREATE TABLE $t (w int, twice int GENERATED ALWAYS AS (2 * v) STORED, gone int, v int, u text); ALTER TABLE $t DROP gone`))
			cluster.Wait(t)
			c.Pause(t, a)
			a.Exec(t, named(`INSERT INTO $t (v, u) VALUES (`+s.row+`)`))
			b.AwaitRows(t, named(`SELECT count(*) FROM $t`), "1")
			b.Exec(t, named(s.change))
			c.AwaitRows(t, named(`SELECT count(*) FROM mm.misses WHERE rel = '$t'::regclass`), "1")
			for _, added := range s.added {
				s.author.Exec(t, named(`ALTER TABLE $t `+added))
			}
			c.AwaitRows(t, `TABLE mm.epoch`, s.author.Rows(t, `TABLE mm.epoch`)...)
			c.Resume(t, a)
			cluster.Wait(t)
			cluster.WantRows(t, named(`SELECT v FROM $t`), s.want...)
			cluster.WantRows(t, `SELECT count(*) FROM mm.misses`, "0")
		})
	}

	t.Run("a snapshot that lacks the misses", func(t *testing.T) {
		a.Exec(t, `CREATE TABLE unseen (v int); INSERT INTO unseen VALUES (2)`)
		cluster.Wait(t)
		migration := c.Connect(t)
		testpg.Exec(t, migration, `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
		c.Pause(t, a)
		a.Exec(t, `INSERT INTO unseen VALUES (1)`)
		b.AwaitRows(t, `SELECT count(*) FROM unseen`, "2")
		a.Pause(t, c) // else a would have the same miss, and might log it first
		b.Pause(t, c)
		c.Exec(t, `DELETE FROM unseen`) // so the miss of row 2 waits in vain
		b.Exec(t, `DELETE FROM unseen`)
		a.AwaitRows(t, `TABLE unseen`)
		a.Resume(t, c)
		b.Resume(t, c)
		c.AwaitRows(t, `SELECT count(*) FROM mm.misses WHERE rel = 'unseen'::regclass`, "2")
		testpg.Exec(t, migration, `ALTER TABLE unseen ADD a int DEFAULT 7`)
		testpg.Exec(t, migration, `COMMIT`)
		c.Exec(t, `ALTER TABLE unseen ADD b int`)
		c.Resume(t, a)
		cluster.Wait(t)
		cluster.WantRows(t, `TABLE unseen`)
		c.AwaitRows(t, `SELECT loser_row ->> 'v', loser_row ->> 'a' FROM mm.conflicts WHERE table_name = 'unseen' AND seen_by = 'c'`, "2|7")
	})
}

// b has one row fewer, as after racing deletes, and a has noted the doubt.
func TestADoubtOutlastsAddedColumns(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: `CREATE TABLE bag (v int); INSERT INTO bag VALUES (1), (1)`})
	a, b, _ := cluster.ABC()
	b.Session(t, `SET session_replication_role = replica; SELECT pg_replication_origin_session_setup('tool') FROM pg_replication_origin_create('tool');
		DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag)`)
	a.Session(t, `BEGIN; INSERT INTO mm.doubts (rel, row_text) VALUES ('bag', '(1)'); ALTER TABLE bag ADD a text DEFAULT 'a b'; COMMIT`)
	cluster.Wait(t)
	cluster.WantRows(t, `TABLE bag`, "1|a b")
}
