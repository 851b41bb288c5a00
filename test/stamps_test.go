package test

import (
	"fmt"
	"testing"

	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// commitUpTo commits empty transactions until the next xid is past the given one.
func commitUpTo(t *testing.T, node *testcluster.Node, xid int) {
	t.Helper()
	node.Exec(t, fmt.Sprintf(`DO $$ BEGIN WHILE pg_current_xact_id()::xid::text::bigint <= %d LOOP COMMIT; END LOOP; END $$`, xid))
}

// freezeAll is what autovacuum does in time. The server then discards old commit timestamps.
func freezeAll(t *testing.T, node *testcluster.Node) {
	t.Helper()
	admin := testpg.Connect(t, node.Server.DSN("postgres"))
	defer pg.Close(admin)
	testpg.Exec(t, admin, `ALTER DATABASE template0 ALLOW_CONNECTIONS true`)
	for _, database := range testpg.Rows(t, admin, `SELECT datname FROM pg_database`) {
		conn := testpg.Connect(t, node.Server.DSN(database))
		testpg.Exec(t, conn, `VACUUM FREEZE`)
		pg.Close(conn)
	}
}

func TestRowsFromBeforeXIDWraparoundLoseToChanges(t *testing.T) {
	t.Parallel()
	const earlyXID, rowsXID = 5000, 30000
	c := testcluster.New(t)
	a := c.AddDatabase(t, testcluster.NodeOptions{})
	a.Exec(t, `
		CREATE TABLE t (z int, id int, v text, PRIMARY KEY (z, id)); CREATE TABLE emptied (id int PRIMARY KEY);
		CREATE TABLE bag (v text); CREATE TABLE emptied_bag (v text); CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, v text)`)
	commitUpTo(t, a, rowsXID)
	a.Exec(t, `
		INSERT INTO t SELECT 0, id, 'old' FROM generate_series(1, 5) id; INSERT INTO emptied VALUES (1);
		INSERT INTO bag VALUES ('updated'), ('deleted'); INSERT INTO emptied_bag VALUES ('old'); INSERT INTO deferred VALUES (1)`)
	freezeAll(t, a)
	testpg.Must(t, a.Server.Stop())
	early := fmt.Sprint(earlyXID)
	testpg.Must(t, a.Server.Maintain(t.Context(), "pg_resetwal", "--epoch", "1", "--next-transaction-id", early,
		"--oldest-transaction-id", early, "--commit-timestamp-ids", early+","+early))
	a.StartPostgres(t)
	a.Start(t)
	a.Ctl(t, "init")
	b, third := c.AddNode(t, testcluster.NodeOptions{}), c.AddNode(t, testcluster.NodeOptions{})
	b.Join(t, a)
	third.Join(t, a)

	a.Pause(t)
	b.Exec(t, `
		UPDATE t SET v = 'from b' WHERE id IN (1, 3, 4); DELETE FROM t WHERE id = 2; TRUNCATE emptied, emptied_bag;
		UPDATE bag SET v = 'from b' WHERE v = 'updated'; DELETE FROM bag WHERE v = 'deleted'; UPDATE deferred SET v = 'from b'`)
	a.Exec(t, `DELETE FROM deferred`)
	third.AwaitRows(t, `SELECT v FROM t WHERE id = 3`, "from b")
	third.Exec(t, `UPDATE t SET v = 'from b, then c' WHERE id = 3`)
	// These look just like the old rows will, and are to win.
	a.Exec(t, `UPDATE t SET v = v WHERE id = 4; INSERT INTO emptied VALUES (2); INSERT INTO emptied_bag VALUES ('later')`)
	commitUpTo(t, a, a.Int(t, `SELECT xmin::text::int FROM t WHERE id = 1`))
	a.AwaitRows(t, `SELECT count(DISTINCT xmin::text), bool_and(pg_xact_commit_timestamp(xmin) > now() - interval '1 h') FROM t`, "2|t")
	a.Resume(t, third)
	a.AwaitRows(t, `SELECT count(*) > 0 FROM mm.conflicts`, "t")
	a.Resume(t, b)

	const rows = `SELECT id || ' ' || v FROM t UNION ALL SELECT 'bag ' || v FROM bag
		UNION ALL SELECT 'emptied ' || id FROM emptied UNION ALL SELECT 'emptied_bag ' || v FROM emptied_bag ORDER BY 1`
	for _, node := range c.Nodes { // with no `mmctl wait` to hurry them
		node.AwaitRows(t, rows, "1 from b", "3 from b, then c", "4 old", "5 old", "bag from b", "emptied 2", "emptied_bag later")
	}
	c.Converge(t)
	c.WantRows(t, `TABLE deferred`)
	a.WantRows(t, `TABLE mm.misdated`)
}

func TestWaitDoesNotPassOverAMendThatAJoinHoldsUp(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: `CREATE TABLE t (id int PRIMARY KEY)`})
	a, joiner := c.Nodes[0], c.AddNode(t, testcluster.NodeOptions{Server: c.Nodes[0].Server})
	a.Exec(t, `INSERT INTO pg_seclabel VALUES ('t'::regclass, 'pg_class'::regclass, 0, 'absent', 'stops the join')`)
	wantText(t, joiner.CtlFails(t, "join", a.Address), "the join cannot go on")
	a.Exec(t, `INSERT INTO mm.misdated (rel) VALUES ('t'::regclass)`)
	wantText(t, a.CtlFails(t, "wait"), "may differ", "after the join")
	wantText(t, c.Nodes[1].CtlFails(t, "resync", "t", "--from", a.Name), "the donor has yet to mend")
	a.Ctl(t, "leave", joiner.Name, "--yes")
	a.Ctl(t, "wait")
	a.WantRows(t, `TABLE mm.misdated`)
}

func TestALeaveDealsWithTheNodesDoubts(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, OneServer: true, Schema: `
		CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'right'); CREATE TABLE other (id int)`})
	a, b, leaver := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	behindTheBack(t, b, `UPDATE t SET v = 'wrong'`)
	// An open transaction keeps the doubt from being settled, and so from being mended unasked.
	open := a.Connect(t)
	testpg.Exec(t, open, `BEGIN; SELECT pg_current_xact_id()`)
	leaver.Exec(t, `INSERT INTO mm.misdated (rel) VALUES ('t'::regclass); INSERT INTO mm.doubts (rel, since) VALUES ('other'::regclass, 'infinity')`)
	result := inBackground(t, a, "leave", leaver.Name, "--yes")
	b.AwaitRows(t, `SELECT v FROM t`, "right")
	testpg.Exec(t, open, `ROLLBACK`)
	testpg.Must(t, result().Err())
	wantText(t, result().Stderr, "equal rows in public.other")
}

func TestNodesConvergeAfterStampsAreLost(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, Schema: `CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE bag (v text)`})
	a, b := c.Nodes[0], c.Nodes[1]
	restartWith := func(t *testing.T, setting string) {
		t.Helper()
		a.Exec(t, `ALTER SYSTEM SET track_commit_timestamp = `+setting)
		testpg.Must(t, a.Server.Restart(t.Context()))
	}
	for _, loss := range []struct {
		name  string
		cause func(*testing.T)
	}{
		{"vacuum discards them", func(t *testing.T) {
			testpg.Eventually(t, "the stamps to go", func() bool {
				a.Exec(t, `CHECKPOINT`) // which lets the slot release the catalogs
				freezeAll(t, a)
				return a.Int(t, `SELECT count(pg_xact_commit_timestamp(xmin)) FROM t`) == 0
			})
		}},
		{"the server ran without them", func(t *testing.T) {
			restartWith(t, "off")
			awaitStatusText(t, b, "track_commit_timestamp = on")
			restartWith(t, "on")
		}},
	} {
		t.Run(loss.name, func(t *testing.T) {
			a.Exec(t, `TRUNCATE t; INSERT INTO t SELECT id, 'old' FROM generate_series(1, 5) id`)
			c.Wait(t)
			a.Pause(t)
			b.Exec(t, `UPDATE t SET v = 'earlier' WHERE id IN (1, 2, 3); DELETE FROM t WHERE id = 4; TRUNCATE bag`)
			a.Exec(t, `UPDATE t SET v = 'later' WHERE id IN (1, 4); DELETE FROM t WHERE id = 2; UPDATE t SET v = v WHERE id IN (3, 5);
				INSERT INTO bag VALUES ('later')`)
			b.AwaitRows(t, `SELECT v FROM t WHERE id = 1`, "later")
			b.Exec(t, `UPDATE t SET v = 'last' WHERE id = 5`)
			loss.cause(t)
			awaitStatusText(t, b, "node a: its server has discarded commit timestamps")
			a.Resume(t)
			c.Wait(t)
			c.WantRows(t, `TABLE t ORDER BY id`, "1|later", "3|old", "4|later", "5|last")
			c.WantRows(t, `TABLE bag`, "later")
			c.WaitHealthy(t)
		})
	}
}

func TestARowThatTookThePlaceOfItsEqualWinsEverywhere(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, OneServer: true, Schema: `
		CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text); INSERT INTO t SELECT generate_series(1, 5), 'x';
		CREATE TABLE emptied (LIKE t INCLUDING ALL); INSERT INTO emptied VALUES (1, 'x'), (2, 'x')`})
	a, b, third := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	for _, node := range c.Nodes {
		node.Pause(t)
	}
	b.Exec(t, `UPDATE t SET v = 'earlier' WHERE id IN (2, 4); DELETE FROM t WHERE id = 3; TRUNCATE emptied`)
	a.Exec(t, `UPDATE t SET v = 'once' WHERE id = 5`)
	a.Exec(t, `UPDATE t SET v = 'x' WHERE id = 5`)
	third.Exec(t, `UPDATE t SET v = 'between' WHERE id = 5`)
	a.Exec(t, `UPDATE t SET id = id + 1; UPDATE emptied SET id = id + 1`)
	third.Exec(t, `UPDATE t SET v = 'last' WHERE id = 4`)
	for _, node := range c.Nodes {
		node.Resume(t)
	}
	for _, node := range c.Nodes { // with no `mmctl wait` to hurry them
		node.AwaitRows(t, `SELECT id || v FROM t UNION ALL SELECT 'emptied ' || id FROM emptied ORDER BY 1`,
			"2x", "3x", "4last", "5x", "6x", "emptied 2", "emptied 3")
	}
	c.Converge(t)
	for _, node := range c.Nodes {
		node.AwaitRows(t, `TABLE mm.misdated`)
	}
}

func TestAnUpdateThatATriggerSkipsAsRedundantWinsEverywhere(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, OneServer: true, Schema: `
		CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT generate_series(1, 3), 'x';
		CREATE TRIGGER quiet BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
		ALTER TABLE t ENABLE ALWAYS TRIGGER quiet`})
	a, b, third := c.ABC()
	for _, node := range c.Nodes {
		node.Pause(t)
	}
	third.Exec(t, `UPDATE t SET v = 'earlier' WHERE id < 3`)
	b.Exec(t, `UPDATE t SET v = 'for a moment'; UPDATE t SET v = 'x'; INSERT INTO t VALUES (4, 'new')`)
	third.Exec(t, `UPDATE t SET v = 'last' WHERE id = 2`)
	a.Resume(t, b)
	a.AwaitRows(t, `SELECT v FROM t WHERE id = 4`, "new")
	// Row 3 then goes wrong on the author of the update that a has skipped.
	a.Exec(t, `UPDATE t SET v = 'between' WHERE id = 3`)
	third.Exec(t, `UPDATE t SET v = 'for a moment' WHERE id = 3; UPDATE t SET v = 'x' WHERE id = 3; INSERT INTO t VALUES (5, 'new')`)
	b.Resume(t, third)
	b.AwaitRows(t, `SELECT v FROM t WHERE id = 5`, "new")
	for _, node := range c.Nodes {
		node.Resume(t)
	}
	c.Converge(t)
	c.WantRows(t, `SELECT v FROM t ORDER BY id`, "x", "last", "x", "new", "new")
	c.WantRows(t, `TABLE mm.misdated`)

	a.Exec(t, `INSERT INTO mm.misdated (rel, key, since) VALUES ('t'::regclass, '(1)', 'infinity')`)
	third.Ctl(t, "resync", "t", "--from", "a", "--yes")
}
