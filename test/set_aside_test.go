package test

import (
	"fmt"
	"testing"

	"pgmm/internal/admin"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// setAside has a node skip what the author writes next, which must insert into the table bag. It returns the id.
func setAside(t *testing.T, node, author *testcluster.Node, sql string) string {
	t.Helper()
	node.Session(t, "SET mm.local_ddl = on; ALTER TABLE bag ADD CONSTRAINT closed CHECK (false) NOT VALID")
	author.Exec(t, sql)
	testpg.Eventually(t, "the link to stall", func() bool { return node.LinkFrom(t, author).State == admin.LinkStalled })
	id := fmt.Sprint(testcluster.JSON[admin.Skipped](t, node, "skip").ID)
	node.Session(t, "SET mm.local_ddl = on; ALTER TABLE bag DROP CONSTRAINT closed")
	return id
}

func TestWhatIsSetAsideIsNeitherLostNorDoubled(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: `
		CREATE TABLE bag (n int); CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0);
		CREATE TABLE users (id int PRIMARY KEY, email text UNIQUE); INSERT INTO users VALUES (1, 'x');
		CREATE TABLE sums (id int PRIMARY KEY, n int NOT NULL); INSERT INTO sums VALUES (1, 0), (2, 0)`})
	a, b := c.Nodes[0], c.Nodes[1]

	t.Run("by a resync", func(t *testing.T) {
		id := setAside(t, b, a, "INSERT INTO bag VALUES (1); INSERT INTO t VALUES (2, 0)")
		wantText(t, a.CtlFails(t, "resync", "t"), "the donor has set aside a transaction on table public.t")
		wantText(t, b.CtlFails(t, "resync", "bag"), "would count twice")
		b.Ctl(t, "resync", "t")
		b.Ctl(t, "skip", "retry", id)
		c.Converge(t)
		c.WantRows(t, "SELECT count(*) FROM bag UNION ALL SELECT count(*) FROM t", "1", "2")
	})

	t.Run("by DDL that sends the node's rows", func(t *testing.T) {
		id := setAside(t, b, a, "INSERT INTO bag VALUES (0); UPDATE t SET n = 9 WHERE id = 2")
		conn := b.Connect(t)
		_, err := conn.Exec(t.Context(), "ALTER TABLE t ALTER n TYPE int USING n + 0")
		ddlWantError(t, err, "0A000", "set aside here")
		testpg.Exec(t, conn, "ALTER TABLE sums ALTER n TYPE int USING n + 0")
		b.Ctl(t, "skip", "retry", id)
		c.WantRows(t, "SELECT n FROM t WHERE id = 2", "9")
	})

	t.Run("by DDL, without a word", func(t *testing.T) {
		id := setAside(t, b, a, "INSERT INTO bag VALUES (2); UPDATE t SET n = 1 WHERE id = 1")
		a.Exec(t, "ALTER TABLE t ALTER n TYPE bigint")
		c.Wait(t)
		b.Ctl(t, "skip", "retry", id)
		awaitStatusText(t, a, "public.t differs")
		a.Ctl(t, "repair", "--from", "a", "--yes")
		c.WantRows(t, "SELECT n FROM t WHERE id = 1", "1")
	})

	t.Run("by a counter's row that is made anew", func(t *testing.T) {
		a.Ctl(t, "table", "counter", "sums", "n")
		id := setAside(t, b, a, "INSERT INTO bag VALUES (3); UPDATE sums SET n = n + 10")
		a.Exec(t, "SELECT mm.fence('sums'); DELETE FROM sums WHERE id = 1")
		a.Exec(t, "INSERT INTO sums VALUES (1, 0)")
		c.Wait(t)
		b.Ctl(t, "skip", "retry", id)
		c.WantRows(t, "TABLE sums ORDER BY id", "1|0", "2|10")
	})

	t.Run("by an added column", func(t *testing.T) {
		id := setAside(t, b, a, "INSERT INTO bag VALUES (4)")
		a.Exec(t, "DELETE FROM bag WHERE n = 4")
		a.Exec(t, "ALTER TABLE bag ADD note text")
		c.Wait(t)
		b.Ctl(t, "skip", "retry", id)
		c.WantRows(t, "SELECT n FROM bag WHERE n = 4")
	})

	t.Run("by a change of type, without a word", func(t *testing.T) {
		a.Exec(t, "ALTER TABLE bag ADD extra text")
		id := setAside(t, b, a, "INSERT INTO bag VALUES (4)")
		a.Exec(t, "DELETE FROM bag WHERE n = 4")
		a.Exec(t, "ALTER TABLE bag ALTER extra TYPE varchar")
		c.Wait(t)
		a.Ctl(t, "verify", "bag")
		b.Ctl(t, "skip", "retry", id)
		awaitStatusText(t, a, "public.bag differs")
		a.Ctl(t, "repair", "--from", "a", "--yes")
	})

	t.Run("by a table that has taken its name, without a word", func(t *testing.T) {
		a.Exec(t, "CREATE TABLE rotated (n int)")
		c.Wait(t)
		id := setAside(t, b, a, "INSERT INTO bag VALUES (6); INSERT INTO rotated VALUES (1)")
		a.Exec(t, "ALTER TABLE rotated RENAME TO earlier; CREATE TABLE rotated (n int)")
		c.Wait(t)
		b.Ctl(t, "skip", "discard", "--yes", id)
		awaitStatusText(t, a, "public.earlier differs")
		a.Ctl(t, "repair", "--from", "a", "--yes")
	})

	t.Run("on other nodes, by the eviction of a row that a discard has left stale", func(t *testing.T) {
		id := setAside(t, b, a, "INSERT INTO bag VALUES (5); UPDATE users SET email = 'y'")
		b.Ctl(t, "skip", "discard", "--yes", id)
		discarded := testpg.Value[string](t, b.DB, "SELECT now()::text")
		b.AwaitRows(t, "SELECT bool_and(horizon > '"+discarded+"') FROM mm.heartbeats", "t")
		joiner := c.AddNode(t, testcluster.NodeOptions{Server: a.Server})
		joiner.Join(t, b)
		joiner.WantRows(t, "TABLE users", "1|x")
		a.Exec(t, "INSERT INTO users VALUES (2, 'x')")
		c.Wait(t)
		a.WantRows(t, "TABLE users ORDER BY id", "1|y", "2|x")
		awaitStatusText(t, a, "public.users differs")
		a.Ctl(t, "repair", "--from", "a", "--yes")
		c.WantRows(t, "TABLE users ORDER BY id", "1|y", "2|x")
	})
}

func TestAJoinCopiesNoTableThatItsDonorLacksRowsOf(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, Schema: holdFunction + `
		CREATE TABLE first (id int CHECK (held())); INSERT INTO first SELECT generate_series(1, 1000);
		CREATE TABLE bag (n int)`})
	a, b := c.Nodes[0], c.Nodes[1]
	joiner := c.AddNode(t, testcluster.NodeOptions{Args: []string{"--max-sync-workers=1"}})
	joiner.Exec(t, "CREATE ROLE hold")
	result := inBackground(t, joiner, "join", a.Address)
	awaitSyncState(t, joiner, "public.first", "DATASYNC")
	wantText(t, b.CtlFails(t, "repair", "--yes"), "has begun to join")

	id := setAside(t, a, b, "INSERT INTO bag VALUES (1)")
	joiner.Exec(t, "DROP ROLE hold")
	wantText(t, result().Stderr, "the donor has set aside a transaction on table public.bag", "the node keeps trying")
	a.Ctl(t, "skip", "retry", id)
	c.WaitHealthy(t)
	c.Converge(t)
	c.WantRows(t, "TABLE bag", "1")
}

func TestWhatIsSetAsideFollowsARenamedTable(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: `CREATE TABLE bag (n int); CREATE TABLE bystander (id int PRIMARY KEY)`})
	a, b := c.Nodes[0], c.Nodes[1]
	for _, move := range []struct{ schema, sql, to string }{
		{"renamed", "ALTER TABLE renamed.users RENAME TO people", "renamed.people"},
		{"viewed", "ALTER TABLE viewed.users RENAME TO people; CREATE VIEW viewed.users AS TABLE viewed.people", "viewed.people"},
		{"before", "ALTER SCHEMA before RENAME TO after", "after.users"},
	} {
		t.Run(move.schema, func(t *testing.T) {
			a.Exec(t, fmt.Sprintf("CREATE SCHEMA %[1]s; CREATE TABLE %[1]s.users (id int PRIMARY KEY, email text UNIQUE); INSERT INTO %[1]s.users VALUES (1, 'x')", move.schema))
			c.Wait(t)
			// The migration's xid is older than that of the skip.
			migration := b.Connect(t)
			testpg.Exec(t, migration, "BEGIN; SELECT pg_current_xact_id()")
			id := setAside(t, b, a, "INSERT INTO bag VALUES (1); UPDATE "+move.schema+".users SET email = 'y'")
			testpg.Exec(t, migration, move.sql+"; COMMIT")
			moved := testpg.Value[string](t, b.DB, "SELECT now()::text")
			b.AwaitRows(t, "SELECT bool_and(horizon > '"+moved+"') FROM mm.heartbeats", "t")

			a.Exec(t, "INSERT INTO "+move.to+" VALUES (2, 'x')")
			c.Wait(t)
			a.WantRows(t, "TABLE "+move.to+" ORDER BY id", "1|y", "2|x")
			wantText(t, a.CtlFails(t, "resync", move.to), "the donor has set aside a transaction on table "+move.to)
			a.Ctl(t, "resync", "bystander")
			b.Ctl(t, "skip", "discard", "--yes", id)
			awaitStatusText(t, a, move.to+" differs")
			a.Ctl(t, "repair", "--from", "a", "--yes")
			c.WantRows(t, "TABLE "+move.to+" ORDER BY id", "1|y", "2|x")
		})
	}
}

func TestAResyncDoubtsATableBeforeItCopiesStaleRows(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, Schema: holdFunction + `
		CREATE TABLE bag (n int); CREATE TABLE t (id int PRIMARY KEY, n int CHECK (held())); INSERT INTO t VALUES (1, 0)`})
	a, b := c.Nodes[0], c.Nodes[1]
	b.Ctl(t, "skip", "discard", "--yes", setAside(t, b, a, "INSERT INTO bag VALUES (1); UPDATE t SET n = 1"))
	a.Exec(t, "CREATE ROLE hold")
	result := inBackground(t, a, "resync", "t")
	a.AwaitRows(t, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND application_name = 'pgmm apply'", "1")
	a.WantRows(t, "SELECT DISTINCT rel::text FROM mm.doubts", "t")
	a.Exec(t, "DROP ROLE hold")
	testpg.Must(t, result().Err())
}

func TestARepairNoticesWhatIsSetAsideMeanwhile(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: `CREATE TABLE bag (n int); CREATE TABLE other (n int)`})
	a, b := c.Nodes[0], c.Nodes[1]
	const waiting = `SELECT count(*) FROM pg_locks WHERE relation = 'bag'::regclass AND NOT granted`
	b.Session(t, "SET mm.local_ddl = on; ALTER TABLE other ADD CONSTRAINT closed CHECK (false)")
	// The second lock holds the repair's first reading until the transaction is set aside.
	writer, blocker := a.Connect(t), a.Connect(t)
	testpg.Exec(t, writer, "BEGIN; LOCK bag; INSERT INTO bag VALUES (1); INSERT INTO other VALUES (1)")
	locked := make(chan error)
	go func() { _, err := blocker.Exec(t.Context(), "BEGIN; LOCK bag"); locked <- err }()
	a.AwaitRows(t, waiting, "1")
	repair := inBackground(t, a, "repair", "bag", "--from", "a", "--yes")
	a.AwaitRows(t, waiting, "2")
	testpg.Exec(t, writer, "COMMIT")
	testpg.Must(t, <-locked)
	testpg.Eventually(t, "the link to stall", func() bool { return b.LinkFrom(t, a).State == admin.LinkStalled })
	id := fmt.Sprint(testcluster.JSON[admin.Skipped](t, b, "skip").ID)
	testpg.Exec(t, blocker, "COMMIT")
	wantText(t, repair().Stderr, "node b has set aside a transaction on it")
	b.Session(t, "SET mm.local_ddl = on; ALTER TABLE other DROP CONSTRAINT closed")
	b.Ctl(t, "skip", "retry", id)
	c.WantRows(t, "TABLE bag", "1")
}

func TestARecountTakesNoRowsForWhatANodeHasDiscarded(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: `CREATE TABLE bag (n int)`})
	a, b := c.Nodes[0], c.Nodes[1]
	// Another doubt about the whole table leaves its counts good. This one is too old to be verified.
	a.Ctl(t, "verify")
	behindTheBack(t, a, "INSERT INTO bag VALUES (7)")
	b.Exec(t, "INSERT INTO mm.doubts (rel, since) VALUES ('bag'::regclass, '-infinity')")
	a.Exec(t, "INSERT INTO mm.doubts (rel, row_text) VALUES ('bag'::regclass, '(7)')")
	a.AwaitRows(t, "TABLE bag")

	b.Ctl(t, "skip", "discard", setAside(t, b, a, "INSERT INTO bag VALUES (1), (1), (1)"), "--yes")
	b.Pause(t, a)
	a.Exec(t, "DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag)")
	a.Exec(t, "INSERT INTO bag VALUES (1)")
	b.Resume(t, a)
	c.Wait(t)
	a.WantRows(t, "SELECT count(*) FROM bag", "3")
	awaitStatusText(t, a, "public.bag differs")
}

func TestARetrySaysWhatAnExcludedTableLoses(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: `CREATE TABLE bag (n int); CREATE TABLE t (id int PRIMARY KEY)`})
	a, b := c.Nodes[0], c.Nodes[1]
	alone, mixed := setAside(t, b, a, "INSERT INTO bag VALUES (1)"), setAside(t, b, a, "INSERT INTO bag VALUES (2); INSERT INTO t VALUES (2)")
	a.Ctl(t, "table", "exclude", "bag")
	wantText(t, b.CtlFails(t, "skip", "retry", alone), "changes only excluded tables: public.bag")
	wantText(t, b.Ctl(t, "skip", "retry", mixed), "Its changes to public.bag were dropped")

	a.Exec(t, "TRUNCATE bag")
	included := inBackground(t, a, "table", "include", "bag")
	awaitStatusText(t, a, "the donor has set aside a transaction")
	b.Ctl(t, "skip", "retry", alone)
	testpg.Must(t, included().Err())
	c.WantRows(t, "TABLE bag UNION ALL TABLE t", "1", "2")
}

// The tables are copied in the order of their size, so the transaction falls between the first and the last.
func TestARetryLeavesOutWhatAJoinHasCopied(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, Schema: holdFunction + `
		CREATE TABLE early (id int); INSERT INTO early SELECT generate_series(1, 5000);
		CREATE TABLE middle (id int CHECK (held())); INSERT INTO middle SELECT generate_series(1, 1000);
		CREATE TABLE late (id int)`})
	a, joiner := c.Nodes[0], c.AddNode(t, testcluster.NodeOptions{Args: []string{"--max-sync-workers=1"}})
	joiner.Exec(t, "CREATE ROLE hold")
	result := inBackground(t, joiner, "join", a.Address)
	awaitSyncState(t, joiner, "public.middle", "DATASYNC")
	a.Exec(t, "INSERT INTO early VALUES (0); INSERT INTO late VALUES (0)")
	joiner.Session(t, "SET mm.local_ddl = on; ALTER TABLE early ADD CONSTRAINT closed CHECK (false) NOT VALID")
	joiner.Exec(t, "DROP ROLE hold")
	awaitStatusText(t, joiner, `violates check constraint "closed"`)
	id := fmt.Sprint(testcluster.JSON[admin.Skipped](t, joiner, "skip").ID)
	testpg.Must(t, result().Err())
	joiner.AwaitRows(t, "TABLE mm.sync_plan")
	joiner.Session(t, "SET mm.local_ddl = on; ALTER TABLE early DROP CONSTRAINT closed")
	joiner.Ctl(t, "skip", "retry", id)
	c.WantRows(t, "SELECT id FROM early WHERE id = 0 UNION ALL TABLE late", "0", "0")
	joiner.AwaitRows(t, "TABLE mm.cuts")
}

func TestAMendTakesNoRowsFromANodeThatHasDiscarded(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: `
		CREATE TABLE bag (n int); CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (0, 0), (1, 0);
		CREATE TABLE other (LIKE t INCLUDING ALL); INSERT INTO other VALUES (1, 0)`})
	a, b := c.Nodes[0], c.Nodes[1]
	doubt := func(table, key string, times int) string {
		return fmt.Sprintf("INSERT INTO mm.misdated (rel, key, author) SELECT '%s'::regclass, '%s', %d FROM generate_series(1, %d);",
			table, key, b.Int(t, "SELECT node_id FROM mm.identity"), times)
	}
	const refused = "node b may lack a transaction"

	t.Run("of a row", func(t *testing.T) {
		b.Ctl(t, "skip", "discard", "--yes", setAside(t, b, a, "INSERT INTO bag VALUES (1); UPDATE t SET n = 1 WHERE id = 1"))
		a.Exec(t, doubt("t", "(0)", 1)) // the nodes agree on it, so it holds nothing up
		a.Ctl(t, "wait")
		behindTheBack(t, a, "UPDATE other SET n = -1")
		a.Exec(t, doubt("t", "(1)", 600)+doubt("other", "(1)", 1)) // more than are read at a time
		wantText(t, a.CtlFails(t, "wait"), refused, "the row (id)=(1) differs")
		a.WantRows(t, "SELECT n FROM t WHERE id = 1 UNION ALL SELECT n FROM other", "1", "0")
		a.Exec(t, "UPDATE t SET n = 2 WHERE id = 1")
		a.Ctl(t, "wait")
		c.WantRows(t, "SELECT n FROM t WHERE id = 1", "2")
	})

	t.Run("of every row", func(t *testing.T) {
		b.Ctl(t, "skip", "discard", "--yes", setAside(t, b, a, "INSERT INTO bag VALUES (1); INSERT INTO t VALUES (2, 1)"))
		a.Exec(t, "INSERT INTO mm.misdated (rel) VALUES ('t'::regclass)")
		wantText(t, a.CtlFails(t, "wait"), refused, "mmctl repair")
		a.WantRows(t, "SELECT n FROM t WHERE id = 2", "1")
		a.Ctl(t, "repair", "--from", "a", "--yes")
		c.Converge(t)
		c.WantRows(t, "SELECT n FROM t WHERE id = 2", "1")
		a.WantRows(t, "TABLE mm.misdated")
	})
}
