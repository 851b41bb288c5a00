package test

import (
	"fmt"
	"testing"

	"pgmm/internal/admin"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// damage changes a node's rows behind the back of replication.
func damage(t *testing.T, node *testcluster.Node, sql string) {
	t.Helper()
	node.Session(t, `SELECT pg_replication_origin_create('vandal') WHERE pg_replication_origin_oid('vandal') IS NULL`)
	conn := node.Connect(t)
	testpg.Exec(t, conn, `SELECT pg_replication_origin_session_setup('vandal'); SET session_replication_role = replica; SET mm.applying = on`)
	testpg.Exec(t, conn, sql)
	testpg.Exec(t, conn, `SELECT pg_replication_origin_session_reset()`)
	testpg.Exec(t, conn, `SELECT pg_replication_origin_drop('vandal')`)
}

func TestResyncAndInclude(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: `
		CREATE TABLE item (id bigint PRIMARY KEY, code bigint UNIQUE, v text);
		INSERT INTO item SELECT -i, -i, 'old' FROM generate_series(1, 2000) i;
		CREATE TABLE line (item bigint REFERENCES item);
		CREATE TABLE total (id int PRIMARY KEY, n bigint NOT NULL);
		INSERT INTO total VALUES (1, 0), (2, 7);
		CREATE TABLE log (n bigint) PARTITION BY HASH (n);
		CREATE TABLE log_0 PARTITION OF log FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE log_1 PARTITION OF log FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		CREATE TABLE note (id bigint PRIMARY KEY, v text);
		CREATE UNLOGGED TABLE scratch ()`})
	a, b, third := c.ABC()
	a.Ctl(t, "table", "counter", "total", "n")
	links := a.Rows(t, linkNames)

	t.Run("resync of a table that every node writes to and others refer to", func(t *testing.T) {
		damage(t, third, `DELETE FROM item WHERE id > -10; UPDATE item SET v = 'bad', code = -1 WHERE id = -20; INSERT INTO item VALUES (-9999, -2, 'stray')`)
		stop := keepWriting(t, `
			WITH new AS (INSERT INTO item VALUES ($1, $1, 'new') RETURNING id),
			changed AS (UPDATE item SET v = 'changed' WHERE id = -100 - $1 % 900),
			deleted AS (DELETE FROM item WHERE id = -1000 - $1)
			INSERT INTO line SELECT id FROM new`, c.Nodes...)
		third.Ctl(t, "resync", "item", "--from", "b")
		written := stop()
		c.Converge(t)
		c.WantRows(t, "SELECT count(*) FROM item JOIN line ON item = id", fmt.Sprint(written))
		c.WantRows(t, "SELECT count(*) FROM item WHERE id BETWEEN -99 AND -1 AND code = id AND v = 'old'", "99")
		a.WantRows(t, linkNames, links...)
	})

	t.Run("resync of counters and of a table without a key", func(t *testing.T) {
		damage(t, b, `UPDATE total SET n = 1000; INSERT INTO log VALUES (-1), (-2), (-3)`)
		stop := keepWriting(t, `WITH added AS (UPDATE total SET n = n + 1 WHERE id = 1) INSERT INTO log VALUES ($1)`, c.Nodes...)
		b.Ctl(t, "resync", "total")
		b.Ctl(t, "resync", "log")
		written := stop()
		c.Converge(t)
		c.WantRows(t, "SELECT (SELECT count(*) FROM log), n FROM total ORDER BY id", fmt.Sprintf("%d|%[1]d", written), fmt.Sprintf("%d|7", written))
	})

	t.Run("exclude and include lose no write", func(t *testing.T) {
		a.Exec(t, "TRUNCATE log; INSERT INTO note VALUES (-1, 'before'), (-2, 'before'); INSERT INTO log VALUES (0), (0)")
		stop := keepWriting(t, `WITH logged AS (INSERT INTO log VALUES ($1)) INSERT INTO note VALUES ($1)`, c.Nodes...)
		b.Ctl(t, "table", "exclude", "note")
		b.Ctl(t, "table", "exclude", "public.log")
		states := map[string]string{}
		for _, table := range testcluster.JSON[[]admin.TableInfo](t, third, "table", "list") {
			states[table.Name] = table.State
		}
		if got := fmt.Sprint(states); got != "map[public.item:replicated public.line:replicated public.log_0:excluded public.log_1:excluded "+
			"public.note:excluded public.scratch:unlogged public.total:replicated]" {
			t.Errorf("table list gives %s", got)
		}
		a.Exec(t, "ALTER TABLE note ADD extra int") // DDL goes on replicating, and leaves it excluded
		a.Exec(t, "UPDATE note SET v = 'a' WHERE id = -1")
		third.Exec(t, "UPDATE note SET v = 'c' WHERE id < 0")
		b.Exec(t, "UPDATE note SET v = 'b' WHERE id = -2")
		c.Wait(t)
		a.WantRows(t, "SELECT v FROM note WHERE id < 0 ORDER BY id DESC", "a", "before")
		wantText(t, a.CtlFails(t, "resync", "note"), "mmctl table include")

		result := holdInclude(t, c, "note")
		wantText(t, a.CtlFails(t, "repair", "--yes"), "the include of table public.note is under way")
		b.Kill(t)
		b.Start(t)
		a.Resume(t, b)
		testpg.Must(t, result().Err())
		third.Ctl(t, "table", "include", "log")
		written := stop()
		c.Converge(t)
		c.WantRows(t, "SELECT v FROM note WHERE id < 0 ORDER BY id DESC", "c", "b")
		c.WantRows(t, "SELECT count(*) FROM note UNION ALL SELECT count(*) FROM log", fmt.Sprint(written+2), fmt.Sprint(written+2))
	})

	t.Run("a partition of an excluded table comes and goes under writes", func(t *testing.T) {
		a.Ctl(t, "table", "exclude", "log")
		stop := keepWriting(t, `INSERT INTO log VALUES ($1)`, c.Nodes...)
		a.Ctl(t, "table", "include", "log_0")
		c.WantRows(t, `SELECT tgname FROM pg_trigger WHERE tgrelid = 'log'::regclass`, "mm_parent_guard")
		a.Ctl(t, "table", "exclude", "log_0")
		stop()
		a.Ctl(t, "table", "include", "log")
		c.WantRows(t, `SELECT tgname FROM pg_trigger WHERE tgrelid = 'log'::regclass`, "mm_guard")
		c.Converge(t)
	})

	t.Run("excluding a table ends its resync", func(t *testing.T) {
		b.Pause(t, a)
		result := inBackground(t, third, "resync", "note")
		awaitStatusText(t, a, "waiting until every node has applied all earlier changes")
		a.Ctl(t, "table", "exclude", "note")
		wantText(t, result().Stderr, "it was given up")
		b.Resume(t, a)
		a.AwaitRows(t, linkNames, links...)
		c.WantRows(t, "SELECT held FROM mm.settled", "f")
	})

	t.Run("a join gives up a table that is excluded meanwhile", func(t *testing.T) {
		a.Pause(t, b)
		joiner := c.AddNode(t, testcluster.NodeOptions{Server: a.Server})
		result := inBackground(t, joiner, "join", a.Address)
		awaitSyncState(t, joiner, "public.line", "INIT")
		a.Ctl(t, "table", "exclude", "line")
		a.Resume(t, b)
		testpg.Must(t, result().Err())
		joiner.WantRows(t, "SELECT count(*) FROM line UNION ALL SELECT count(*) FROM note", "0", "0")
		joiner.Ctl(t, "table", "include", "note")
		c.Equal(t, "note", "item", "total")
	})

	t.Run("bad requests", func(t *testing.T) {
		wantText(t, a.CtlFails(t, "resync", "nowhere.nothing"), "there is no table nowhere.nothing")
		wantText(t, a.CtlFails(t, "resync", "item", "--from", "a"), "is no peer")
		wantText(t, a.CtlFails(t, "table", "include", "scratch"), "unlogged")
		wantText(t, a.CtlFails(t, "table", "exclude", "total"), "it has counters")
	})
}

func TestAResyncIsNotTakenForOneFromAnotherDonor(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: `CREATE TABLE t (id int PRIMARY KEY)`})
	a, b, _ := c.ABC()
	a.Pause(t, b) // holds the resync
	b.Exec(t, `INSERT INTO t VALUES (1)`)
	result := inBackground(t, a, "resync", "t", "--from", "b")
	awaitStatusText(t, a, "the resync of table public.t is under way")
	wantText(t, a.CtlFails(t, "resync", "t", "--from", "c"), "being copied from another node")
	a.Resume(t, b)
	testpg.Must(t, result().Err())
	a.WantRows(t, `TABLE t`, "1")
}

// Nodes keep a departed node's entries for a while, each at positions of its own.
func TestAResyncDoesNotWaitForANodeThatHasLeft(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: `CREATE TABLE t (id int PRIMARY KEY)`})
	a, b, leaver := c.ABC()
	b.Pause(t, leaver)
	leaver.Exec(t, `INSERT INTO t VALUES (1)`)
	a.AwaitRows(t, `TABLE t`, "1")
	written := leaver.Rows(t, `SELECT pg_current_wal_lsn()::text`)[0]
	a.AwaitRows(t, `SELECT max(position) > '`+written+`' FROM mm.journal WHERE peer = 3`, "t")
	b.Resume(t, leaver) // its batch ends behind a heartbeat
	leaver.Ctl(t, "leave", leaver.Name, "--yes")
	c.Forget(leaver)
	a.AwaitRows(t, `SELECT count(*) FROM mm.journal WHERE peer = 3`, "1")

	a.Ctl(t, "resync", "t", "--from", "b")
	c.WantRows(t, `TABLE t`, "1")
}

// The stray row lies on the last page, and moves to the first while the resync waits for it.
func TestAResyncFindsRowsThatARewriteHasMoved(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: `
		CREATE TABLE t (id int PRIMARY KEY, pad text) WITH (fillfactor = 10);
		INSERT INTO t SELECT id, repeat('x', 1000) FROM generate_series(1, 300) id;
		CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN OLD; END';
		CREATE TRIGGER hold BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION hold();
		ALTER TABLE t ENABLE REPLICA TRIGGER hold`})
	a := c.Nodes[0]
	damage(t, a, `INSERT INTO t VALUES (0, repeat('x', 1000))`)
	holder := a.Connect(t)
	testpg.Exec(t, holder, `SET deadlock_timeout = '1min'; SELECT pg_advisory_lock(7)`)
	result := inBackground(t, a, "resync", "t")
	a.AwaitRows(t, `SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 7 AND NOT granted`, "1")
	testpg.Exec(t, holder, `CLUSTER t USING t_pkey`)
	testpg.Exec(t, holder, `SELECT pg_advisory_unlock(7)`)
	testpg.Must(t, result().Err())
	c.WantRows(t, `SELECT min(id), count(*) FROM t`, "1|300")
}
