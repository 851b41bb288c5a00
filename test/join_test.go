package test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/proc"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// holdFunction waits for as long as the server has a role named hold. In a CHECK
// it stops a copy at a chosen row, also across restarts.
const holdFunction = `
	CREATE FUNCTION held() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
		WHILE EXISTS (SELECT FROM pg_catalog.pg_roles WHERE rolname = 'hold') LOOP PERFORM pg_catalog.pg_sleep(0.02); END LOOP;
		RETURN true;
	END $$;`

func TestJoinSurvivesAKillInEveryState(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, Schema: holdFunction + `
		CREATE TABLE big (id int PRIMARY KEY CHECK (id < 4500 OR held()), filler text) WITH (fillfactor = 10);
		INSERT INTO big SELECT i, repeat('x', 500) FROM generate_series(1, 4500) i;
		CREATE TABLE small (id int PRIMARY KEY);
		INSERT INTO small VALUES (1);
		CREATE TABLE ledger (n bigint)`})
	a, b := c.Nodes[0], c.Nodes[1]
	joiner := c.AddNode(t, testcluster.NodeOptions{})
	stop, written := keepWriting(t, "INSERT INTO ledger VALUES ($1)", b), 0

	killNode := func(node *testcluster.Node) func() { return func() { node.Kill(t); node.Start(t) } }
	killServer := func(node *testcluster.Node) func() { return func() { node.Server.Kill(); node.StartPostgres(t) } }
	survive := func(state string, faults ...func()) {
		t.Helper()
		for _, fault := range faults {
			awaitSyncState(t, joiner, "public.big", state)
			a.Exec(t, "INSERT INTO ledger VALUES (0)")
			written++
			fault()
		}
		awaitSyncState(t, a, "public.big", state)
	}

	a.Pause(t, b)
	joiner.Exec(t, "CREATE ROLE hold")
	command := joiner.Command(t.Context(), "join", a.Address)
	testpg.Must(t, command.Start())
	awaitStatusText(t, joiner, "waiting for a to apply what b wrote")
	testpg.Must(t, command.Process.Signal(os.Interrupt))
	if command.Wait() == nil {
		t.Fatal("an interrupted join exited 0")
	}
	wantRefusedWrite(t, joiner, "INSERT INTO small VALUES (2)", "is joining")
	survive("INIT", killNode(joiner), killServer(a))

	b.Pause(t, joiner)
	joiner.Pause(t, b)
	a.Resume(t, b)
	awaitSyncState(t, joiner, "public.small", "FINISHEDCOPY")
	joiner.AwaitRows(t, "SELECT count(*) BETWEEN 1 AND 4499 FROM big", "t") // a part is in, and another is held
	copiedBy := joiner.Rows(t, "SELECT xmin FROM small")
	survive("DATASYNC", killNode(joiner), killServer(joiner), killNode(a), killServer(a))

	joiner.Exec(t, "DROP ROLE hold")
	survive("FINISHEDCOPY", killNode(joiner), killServer(joiner))

	awaitStatusText(t, joiner, "waiting for b to read from this node")
	a.Pause(t, b)
	b.Resume(t, joiner)
	survive("CATCHUP", killNode(joiner), killNode(a))

	joiner.Resume(t, b)
	survive("SYNCDONE", killNode(joiner), killServer(joiner))

	// Without b there is no majority to make the joiner active.
	awaitStatusText(t, joiner, "waiting for a to apply all that this node has")
	b.Kill(t)
	a.Resume(t, b)
	survive("READY", killNode(joiner))
	wantRefusedWrite(t, joiner, "INSERT INTO small VALUES (2)", "is joining")
	b.Start(t)

	joiner.Join(t, a)
	written += stop()
	joiner.Exec(t, "INSERT INTO small VALUES (2)")
	c.Converge(t)
	c.WantRows(t, "SELECT count(*) FROM ledger", fmt.Sprint(written))
	joiner.WantRows(t, "SELECT xmin FROM small WHERE id = 1", copiedBy...)
	joiner.AwaitRows(t, linkNames, "origin 1_to_3", "origin 2_to_3", "slot 3_to_1", "slot 3_to_2")
	if tables := a.Status(t).Tables; len(tables) > 0 {
		t.Errorf("status still shows %+v", tables)
	}
}

func TestJoinDuringTPCBWithCounters(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, Prepare: func(c *testcluster.Cluster) {
		// Sparse pages make the accounts large enough to be split.
		_, err := c.Nodes[0].Pgbench(t.Context(), "--initialize", "--init-steps=dtGpf", "--fillfactor=30")
		testpg.Must(t, err)
		c.Nodes[0].Exec(t, `ALTER TABLE pgbench_accounts ALTER abalance SET NOT NULL;
			ALTER TABLE pgbench_tellers ALTER tbalance SET NOT NULL;
			ALTER TABLE pgbench_branches ALTER bbalance SET NOT NULL`)
	}})
	a := c.Nodes[0]
	for table, column := range map[string]string{"accounts": "abalance", "tellers": "tbalance", "branches": "bbalance"} {
		a.Ctl(t, "table", "counter", "pgbench_"+table, column)
	}
	const tpcb = `
		WITH accounts AS (UPDATE pgbench_accounts SET abalance = abalance + $1 WHERE aid = 1 + $1 * 7919 % 100000),
		tellers AS (UPDATE pgbench_tellers SET tbalance = tbalance + $1 WHERE tid = 1 + $1 % 10),
		branches AS (UPDATE pgbench_branches SET bbalance = bbalance + $1)
		INSERT INTO pgbench_history (delta) VALUES ($1)`
	joiner := c.AddDatabase(t, testcluster.NodeOptions{})
	stop := keepWriting(t, tpcb, c.Nodes[:2]...)
	joiner.Start(t)
	joiner.Join(t, a)
	written := keepWriting(t, tpcb, joiner)() + stop()
	c.Converge(t)
	c.EqualSchemas(t)
	c.WantRows(t, `SELECT count(*), sum(delta) = ALL (SELECT sum(abalance) FROM pgbench_accounts UNION ALL SELECT sum(tbalance) FROM pgbench_tellers
		UNION ALL SELECT sum(bbalance) FROM pgbench_branches) FROM pgbench_history`, fmt.Sprint(written, "|t"))
	if commits := joiner.Int(t, "SELECT count(*) FROM (SELECT FROM pgbench_accounts GROUP BY xmin::text HAVING count(*) > 10000) parts"); commits != 2 {
		t.Errorf("the accounts came in %d parts, want 2", commits)
	}
}

// The donor has not seen b's changes when the rows are copied, so they reach the
// joiner after the copy although some are older than what it holds.
func TestCopiedRowsKeepTheirVersions(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, Args: []string{"--max-sync-workers=1"}, Schema: holdFunction + `
		CREATE TABLE first (id int CHECK (held()));
		INSERT INTO first SELECT generate_series(1, 1000);
		CREATE TABLE t (id text PRIMARY KEY, v text);
		INSERT INTO t VALUES ('donor later', ''), ('donor earlier', ''), ('deleted later', ''), ('deleted earlier', ''), ('settled', '');
		CREATE TABLE twins (v text); INSERT INTO twins VALUES ('equal')`})
	a, b := c.Nodes[0], c.Nodes[1]
	joiner := c.AddNode(t, testcluster.NodeOptions{Args: []string{"--max-sync-workers=1"}})
	joiner.Exec(t, "CREATE ROLE hold")
	result := inBackground(t, joiner, "join", a.Address)
	awaitSyncState(t, joiner, "public.first", "DATASYNC")
	awaitSyncState(t, joiner, "public.t", "INIT")

	a.Pause(t, b)
	a.Exec(t, "UPDATE t SET v = 'a' WHERE id = 'donor earlier'; DELETE FROM t WHERE id = 'deleted earlier'")
	b.Pause(t, a)
	b.Exec(t, "INSERT INTO t SELECT unnest('{donor later,donor earlier,deleted later,deleted earlier,settled}'::text[]), 'b' ON CONFLICT (id) DO UPDATE SET v = 'b'")
	b.Exec(t, "TRUNCATE twins")
	a.Exec(t, "UPDATE t SET v = 'a' WHERE id = 'donor later'; DELETE FROM t WHERE id = 'deleted later'; INSERT INTO twins VALUES ('equal')")
	joiner.Exec(t, "DROP ROLE hold")

	awaitSyncState(t, joiner, "public.t", "SYNCDONE")
	want := []string{"deleted earlier|b", "donor earlier|b", "donor later|a", "settled|b"}
	joiner.WantRows(t, "SELECT * FROM t ORDER BY id", want...)
	awaitSyncState(t, joiner, "public.twins", "SYNCDONE")
	a.Resume(t)
	b.Resume(t)
	testpg.Must(t, result().Err())
	wantText(t, result().Stderr, "public.first: DATASYNC", "public.t: READY")
	c.Wait(t)
	c.WantRows(t, "SELECT * FROM t ORDER BY id", want...)
	c.WantRows(t, "TABLE twins", "equal")
}

func TestEqualRowsKeepTheirVersionsAcrossTheCopysParts(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Schema: `
		CREATE TABLE bag (v text); ALTER TABLE bag ALTER v SET STORAGE EXTERNAL; INSERT INTO bag VALUES (repeat('x', 40000000))`})
	a, b, third := c.ABC()
	joiner := c.AddNode(t, testcluster.NodeOptions{})
	a.Pause(t, b)
	result := inBackground(t, joiner, "join", a.Address)
	awaitStatusText(t, joiner, "waiting for a to apply what b wrote")
	hold := joiner.Connect(t)
	testpg.Exec(t, hold, "BEGIN; SELECT FROM mm.sync_tables FOR UPDATE")
	a.Resume(t)
	awaitStatusText(t, joiner, "copying tables")

	a.Pause(t)
	const insert = "INSERT INTO bag SELECT 'equal' FROM generate_series(1, 200)"
	b.Exec(t, insert)
	third.Exec(t, "TRUNCATE bag")
	b.Exec(t, insert)
	a.Resume(t, b) // both inserts become one batch, which fills more than a page
	a.AwaitRows(t, "SELECT count(*) FROM bag", "401")
	testpg.Exec(t, hold, "ROLLBACK")
	joiner.AwaitRows(t, "SELECT state FROM mm.sync_tables WHERE state IN ('INIT', 'DATASYNC')")
	a.Resume(t)
	testpg.Must(t, result().Err())
	c.Wait(t)
	c.WantRows(t, "SELECT count(*) FROM bag", "200")
}

// The donor has the older major version, where the machine has two.
func TestJoinWaitsOutAShortage(t *testing.T) {
	t.Parallel()
	older, newer := testcluster.Versions(t)
	c := testcluster.Start(t, testcluster.Options{
		Each: []testcluster.NodeOptions{{Postgres: localpg.Options{Install: older}}},
		Schema: `CREATE TABLE t (id serial PRIMARY KEY, at timestamptz NOT NULL DEFAULT now(), twice int GENERATED ALWAYS AS (id * 2) STORED);
			INSERT INTO t DEFAULT VALUES`,
	})
	a := c.Nodes[0]
	settings := pg.Settings{"max_replication_slots": "2", "max_connections": "40"}
	if newer.Major >= 18 {
		settings["max_active_replication_origins"] = "2"
	}
	b := c.AddNode(t, testcluster.NodeOptions{Postgres: localpg.Options{Install: newer, Settings: settings}})

	// Creating b's slot waits for this transaction, which leaves time to take every origin.
	open := a.Connect(t)
	testpg.Exec(t, open, "BEGIN; INSERT INTO t DEFAULT VALUES")
	var crowd []*pgx.Conn
	for conn, err := pgx.Connect(t.Context(), b.DSN.Reveal()); err == nil; conn, err = pgx.Connect(t.Context(), b.DSN.Reveal()) {
		crowd = append(crowd, conn)
	}
	refusals := func() int { return strings.Count(proc.Tail(b.Server.LogFile(), 100), "too many clients") }
	before := refusals()
	result := inBackground(t, b, "join", a.Address)
	testpg.Eventually(t, "the join to try twice for a connection", func() bool { return refusals() >= before+4 })
	for _, conn := range crowd {
		pg.Close(conn)
	}
	awaitStatusText(t, b, "creating a slot on a")
	other := b.Connect(t)
	testpg.Exec(t, other, `SELECT pg_replication_origin_create(o), pg_replication_origin_advance(o, '1/0') FROM unnest('{x,y}'::text[]) o`)
	testpg.Exec(t, open, "COMMIT")
	awaitStatusText(t, b, "a sync worker cannot start now")

	testpg.Exec(t, other, `SELECT pg_create_physical_replication_slot(o), pg_replication_origin_drop(o) FROM unnest('{x,y}'::text[]) o`)
	awaitStatusText(t, b, "all replication slots are in use")
	testpg.Exec(t, other, `SELECT pg_drop_replication_slot(o) FROM unnest('{x,y}'::text[]) o`)
	testpg.Must(t, result().Err())
	wantText(t, result().Stderr, "waiting for a free connection", "warning: a sync worker cannot start now", "max_replication_slots", "two nodes survives no failure")
	b.Exec(t, "INSERT INTO t DEFAULT VALUES")
	c.Converge(t)
	c.WantRows(t, "SELECT count(*) FROM t", "3")

	// The older node leads, and its peer cannot be elected without it.
	b.Ctl(t, "leave", "a", "--yes")
	wantPlainDatabase(t, a)
	a.WantRows(t, linkNames)
	b.WantRows(t, linkNames)
	b.Ctl(t, "status")
}
