package test

import (
	"testing"

	"pgmm/internal/devcluster"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// holdInclude begins an include on a, which waits in the middle of gathering b's rows until its link from b is resumed.
func holdInclude(t *testing.T, c *testcluster.Cluster, table string) func() devcluster.Result {
	t.Helper()
	a, b := c.Nodes[0], c.Nodes[1]
	blocker := b.Connect(t)
	testpg.Exec(t, blocker, "BEGIN; LOCK "+table+" IN ACCESS SHARE MODE")
	result := inBackground(t, a, "table", "include", table)
	a.AwaitRows(t, "SELECT count(*) FROM mm.tables WHERE rel = '"+table+"'::regclass", "1")
	a.Pause(t, b)
	testpg.Exec(t, blocker, "COMMIT")
	awaitSyncState(t, a, "public."+table, "DATASYNC")
	return result
}

func TestAnIncludeLosesNoWriteUnseen(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Args: []string{"--journal-retention=1s"}, Schema: `
		CREATE TABLE users (id int PRIMARY KEY, email text UNIQUE); INSERT INTO users VALUES (1, 'x');
		CREATE TABLE rewritten (id int PRIMARY KEY, n int); INSERT INTO rewritten VALUES (1, 0), (2, 0), (3, 0);
		CREATE TABLE amounts (cents int);
		CREATE TABLE batched (id int PRIMARY KEY, v text); CREATE TABLE other (id int)`})
	a, b, third := c.ABC()
	settle := func(t *testing.T) {
		t.Helper()
		settled := `SELECT before > '` + a.Rows(t, `SELECT now()::text`)[0] + `' FROM mm.settled`
		for _, n := range c.Nodes {
			n.AwaitRows(t, settled, "t")
		}
	}

	t.Run("to the eviction of a stale row", func(t *testing.T) {
		a.Ctl(t, "table", "exclude", "users")
		a.Exec(t, `UPDATE users SET email = 'y'`)
		settle(t)
		result := holdInclude(t, c, "users")
		a.Exec(t, `INSERT INTO users VALUES (2, 'x')`)
		b.AwaitRows(t, `TABLE users`, "2|x")
		open := third.Connect(t)
		testpg.Exec(t, open, `BEGIN; SELECT pg_current_xact_id()`) // holds the copies, which wait until a time is settled
		a.Resume(t, b)
		awaitStatusText(t, a, "node b: waiting until every node has applied")
		a.WantRows(t, `TABLE mm.doubts`)
		testpg.Exec(t, open, `COMMIT`)
		testpg.Must(t, result().Err())
		c.Wait(t)
		c.WantRows(t, `TABLE users ORDER BY id`, "1|y", "2|x")
		b.AwaitRows(t, `TABLE mm.doubts`)
	})

	t.Run("to a rewrite, which makes all versions equal", func(t *testing.T) {
		a.Ctl(t, "table", "exclude", "rewritten")
		for i, n := range c.Nodes {
			n.Exec(t, `UPDATE rewritten SET n = $1 WHERE id = 1`, i+1)
		}
		a.Exec(t, `UPDATE rewritten SET n = 1 WHERE id = 2`)
		a.Exec(t, `ALTER TABLE rewritten ALTER n TYPE bigint`)
		a.Ctl(t, "table", "include", "rewritten")
		c.Wait(t)
		c.WantRows(t, `TABLE rewritten ORDER BY id`, "1|1", "2|1", "3|0")
		c.WantRows(t, `SELECT loser_node, loser_row ->> 'id', loser_row ->> 'n' FROM mm.conflicts WHERE table_name = 'rewritten' ORDER BY 2, 1`,
			"b|1|2", "c|1|3", "b|2|0", "c|2|0")
	})

	for _, asked := range []*testcluster.Node{a, third} {
		t.Run("to a row whose exact version is pruned, on "+asked.Name, func(t *testing.T) {
			last := "last before " + asked.Name
			a.Exec(t, `TRUNCATE batched, other`)
			c.Wait(t)
			a.Pause(t)
			third.Exec(t, `INSERT INTO batched VALUES (1, 'earlier')`)
			b.AwaitRows(t, `TABLE batched`, "1|earlier")
			third.Pause(t, b)
			b.Exec(t, `UPDATE batched SET v = $1`, last)
			third.Exec(t, `INSERT INTO other VALUES (1)`)
			a.Resume(t, third)
			a.AwaitRows(t, `TABLE other`, "1")
			a.Ctl(t, "table", "exclude", "batched")
			a.Resume(t)
			third.Resume(t, b)
			a.AwaitRows(t, `SELECT 1 FROM mm.journal, batched b WHERE journal.xid::xid = b.xmin`)
			asked.Ctl(t, "table", "include", "batched")
			c.Wait(t)
			// It wins if c's two transactions came in two batches.
			c.WantRows(t, `SELECT v FROM (SELECT v FROM batched UNION SELECT loser_row ->> 'v' FROM mm.conflicts) kept WHERE v = '`+last+`'`, last)
		})
	}

	t.Run("nor waits for a link that stalls until the table is adopted", func(t *testing.T) {
		for _, n := range c.Nodes {
			n.Session(t, `SET mm.local_ddl = on; CREATE TABLE local (id int PRIMARY KEY)`)
		}
		blocker := b.Connect(t)
		testpg.Exec(t, blocker, `BEGIN; LOCK local IN ACCESS SHARE MODE`)
		result := inBackground(t, a, "table", "include", "local")
		a.AwaitRows(t, `SELECT count(*) FROM mm.tables WHERE rel = 'local'::regclass`, "1")
		a.Exec(t, `INSERT INTO local VALUES (1)`)
		b.Kill(t) // it takes the step again, behind that row
		testpg.Exec(t, blocker, `COMMIT`)
		b.Start(t)
		testpg.Must(t, result().Err())
		c.WantRows(t, `TABLE local`, "1")
	})

	t.Run("nor doubles one that was on its way since before the exclusion", func(t *testing.T) {
		a.Pause(t, b)
		b.Exec(t, `INSERT INTO amounts VALUES (500)`)
		a.Ctl(t, "table", "exclude", "amounts")
		a.Exec(t, `ALTER TABLE amounts ALTER cents TYPE numeric(9, 2) USING cents / 100.0`)
		result := inBackground(t, a, "table", "include", "amounts")
		third.AwaitRows(t, `SELECT count(*) FROM mm.tables WHERE rel = 'amounts'::regclass`, "1")
		a.Resume(t, b)
		testpg.Must(t, result().Err())
		c.WantRows(t, `TABLE amounts`, "5.00")
	})
}

// The versions that an include merges are settled, and yet decide against the next node's rows.
func TestAnIncludeKeepsTheLastWriteThoughItTakesLong(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Args: []string{"--journal-retention=1s"}, Schema: `
		CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE other (id int PRIMARY KEY)`})
	a, b, third := c.ABC()
	a.Ctl(t, "table", "exclude", "t")
	b.Exec(t, `INSERT INTO t VALUES (1, 'earlier')`)
	third.Exec(t, `INSERT INTO t VALUES (1, 'last')`)
	b.Exec(t, `INSERT INTO t VALUES (2, 'other')`)
	a.AwaitRows(t, `SELECT before > '`+b.Rows(t, `SELECT now()::text`)[0]+`' FROM mm.settled`, "t")

	result := holdInclude(t, c, "t")
	blocker := third.Connect(t)
	testpg.Exec(t, blocker, `BEGIN; LOCK t`)
	a.Resume(t, b)
	third.AwaitRows(t, `SELECT count(*) > 0 FROM pg_locks WHERE relation = 't'::regclass AND NOT granted`, "t")
	// Cuts are pruned after the journal, so the second goes after a whole round.
	for range 2 {
		a.Exec(t, `INSERT INTO mm.cuts (rel, node_id, lsn) VALUES ('other', 2, '0/0')`)
		a.AwaitRows(t, `TABLE mm.cuts`)
	}
	testpg.Exec(t, blocker, `COMMIT`)
	testpg.Must(t, result().Err())
	c.WantRows(t, `SELECT v FROM t WHERE id = 1`, "last")
}
