package test

import (
	"errors"
	"fmt"
	"testing"

	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

func TestLeave(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 4, OneServer: true, Schema: `
		CREATE TABLE t (id int PRIMARY KEY, v text);
		CREATE TABLE ledger (n bigserial);
		CREATE TABLE total (id int PRIMARY KEY, n int NOT NULL);
		INSERT INTO total VALUES (1, 86)`})
	a, b, third, fourth := c.Nodes[0], c.Nodes[1], c.Nodes[2], c.Nodes[3]
	a.Ctl(t, "table", "counter", "total", "n")

	t.Run("the founder, which leads, delivers its last writes and keeps a plain database", func(t *testing.T) {
		b.Pause(t, a)
		// A crashed sync worker's origin, which a backend still holds.
		leftover, holder := a.Rows(t, "SELECT 'mm_' || cluster_id || '_1_to_2_sync_9' FROM mm.identity")[0], b.Connect(t)
		testpg.Exec(t, holder, "SELECT pg_replication_origin_create($1), pg_replication_origin_session_setup($1)", leftover)
		stop := keepWriting(t, "INSERT INTO ledger VALUES ($1)", a)
		result := inBackground(t, a, "leave", "a", "--yes")
		a.AwaitRows(t, "SELECT count(*) FROM mm.closed", "1")
		wantRefusedWrite(t, a, "INSERT INTO t VALUES (0)", "is leaving")
		written := stop()
		b.Resume(t, a)
		testpg.Must(t, result().Err())
		c.WantRows(t, "SELECT count(*) FROM ledger", fmt.Sprint(written))
		c.Forget(a)

		wantPlainDatabase(t, a)
		a.Exec(t, "INSERT INTO ledger DEFAULT VALUES; ALTER TABLE t ADD note text")
		wantText(t, result().Stderr, leftover+" cannot be dropped now")
		testpg.Must(t, holder.Close(t.Context()))
		a.AwaitRows(t, "SELECT * FROM ("+linkNames+") l(name) WHERE name ~ ' 1_to|to_1'")
		wantText(t, a.CtlFails(t, "status"), "is in no cluster")
		c.WaitHealthy(t)
	})

	t.Run("a dead node's changes are relayed from the survivor that has them", func(t *testing.T) {
		b.Pause(t, fourth)
		fourth.Exec(t, "TRUNCATE ledger")
		fourth.Exec(t, "INSERT INTO ledger VALUES (1), (1), (2); INSERT INTO t VALUES (1, 'd'), (2, 'd'); UPDATE total SET n = n + 10")
		fourth.Exec(t, "DELETE FROM ledger WHERE n = 2")
		b.Exec(t, "INSERT INTO t VALUES (2, 'b'); UPDATE total SET n = n + 5")
		third.AwaitRows(t, "SELECT n FROM ledger", "1", "1")
		third.Pause(t, fourth)
		fourth.Exec(t, "INSERT INTO t VALUES (3, 'never delivered')")
		fourth.Kill(t)

		wantText(t, b.CtlFails(t, "leave", "d", "--yes"), "mmctl leave d --force")
		result := b.Try(t, "leave", "d", "--force", "--yes")
		testpg.Must(t, result.Err())
		wantText(t, result.Stderr, "two nodes survives no failure")
		c.Forget(fourth)
		c.WantRows(t, "SELECT n FROM ledger", "1", "1")
		c.Wait(t)
		c.WantRows(t, "SELECT * FROM t ORDER BY id", "1|d", "2|b")
		c.WantRows(t, "SELECT n FROM total", "101")
		b.WantRows(t, linkNames, "origin 2_to_3", "origin 3_to_2", "slot 2_to_3", "slot 3_to_2")
		wantRefusedWrite(t, fourth, "INSERT INTO t VALUES (4)", "was removed")
		c.WaitHealthy(t)
	})

	t.Run("a removed node that comes back is told how to rejoin", func(t *testing.T) {
		fourth.Start(t)
		awaitStatusText(t, fourth, "run `mmctl leave d` on this node")
		wantText(t, fourth.CtlFails(t, "join", b.Address), "may hold writes that reached no other node")
		fourth.Ctl(t, "leave", "d", "--yes")
		wantPlainDatabase(t, fourth)
		fourth.WantRows(t, "SELECT v FROM t WHERE id = 3", "never delivered")
		fourth.Exec(t, "DROP TABLE t, ledger, total")
		fourth.Join(t, third)
		c.Nodes = append(c.Nodes, fourth)
		fourth.Exec(t, "INSERT INTO t VALUES (3, 'again')")
		c.Converge(t)
	})
}

func TestALeaveThatForceOvertakesEnds(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: "CREATE TABLE t (id int PRIMARY KEY)"})
	a, b, leaver := c.ABC()
	b.Pause(t, leaver)
	leaver.Exec(t, "INSERT INTO t VALUES (1)")
	a.AwaitRows(t, "TABLE t", "1")
	result := inBackground(t, a, "leave", leaver.Name, "--yes")
	leaver.AwaitRows(t, "SELECT count(*) FROM mm.closed", "1")
	a.Ctl(t, "leave", leaver.Name, "--force", "--yes")
	c.Forget(leaver)
	wantText(t, result().Stderr, `node "c" was removed from the cluster`)
	c.WantRows(t, "TABLE t", "1")
}

func TestALeaveWaitsForARelayThatOnlyItCanFeed(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: "CREATE TABLE t (id int PRIMARY KEY)"})
	stayer, leaver, dead := c.ABC()
	stayer.Pause(t, dead)
	stayer.Session(t, "SET mm.local_ddl = on; ALTER TABLE t ADD CONSTRAINT closed CHECK (false)")
	dead.Exec(t, "INSERT INTO t VALUES (1)")
	leaver.AwaitRows(t, "TABLE t", "1")
	dead.Kill(t)
	c.Forget(dead)
	forced := inBackground(t, stayer, "leave", dead.Name, "--force", "--yes")
	awaitStatusText(t, stayer, `violates check constraint "closed"`)

	planned := inBackground(t, stayer, "leave", leaver.Name, "--yes")
	leaver.AwaitRows(t, "SELECT count(*) FROM mm.closed", "1")
	// Heartbeats that follow its last write show that it has had time to go.
	for range 3 {
		written := leaver.Rows(t, `SELECT pg_current_wal_lsn()::text`)[0]
		stayer.AwaitRows(t, `SELECT max(position) > '`+written+`' FROM mm.journal WHERE peer = 2`, "t")
	}
	stayer.Session(t, "SET mm.local_ddl = on; ALTER TABLE t DROP CONSTRAINT closed")
	testpg.Must(t, errors.Join(forced().Err(), planned().Err()))
	c.Forget(leaver)
	stayer.WantRows(t, "TABLE t", "1")
}

func joinWitness(t *testing.T, c *testcluster.Cluster, name string, through *testcluster.Node) *testcluster.Node {
	t.Helper()
	w := c.AddDatabase(t, testcluster.NodeOptions{Name: name, Server: through.Server, Args: []string{"--witness"}, Env: []string{"MM_DSN="}})
	c.Forget(w)
	w.Start(t)
	w.Join(t, through)
	return w
}

// removedUnawares removes a witness while it is away, and brings it back before it can hear of that.
func removedUnawares(t *testing.T, meanwhile func(*testcluster.Cluster)) (member, witness *testcluster.Node) {
	t.Helper()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true})
	a, b := c.Nodes[0], c.Nodes[1]
	w := joinWitness(t, c, "w", a)
	w.Kill(t)
	a.Ctl(t, "leave", w.Name, "--force", "--yes")
	meanwhile(c)
	a.Kill(t)
	b.Kill(t)
	for _, node := range []*testcluster.Node{w, a, b} { // so its first question goes unanswered
		node.Start(t)
	}
	return a, w
}

func TestLeaveOnARemovedNodeSparesItsNamesake(t *testing.T) {
	t.Parallel()
	a, old := removedUnawares(t, func(c *testcluster.Cluster) {
		namesake := c.AddDatabase(t, testcluster.NodeOptions{Server: c.Nodes[0].Server, Args: []string{"--witness", "--name=w"}, Env: []string{"MM_DSN="}})
		c.Forget(namesake)
		namesake.Start(t)
		namesake.Join(t, c.Nodes[0])
	})
	old.Try(t, "leave", "w", "--yes") // by now it may have left by itself
	if nodes := a.Status(t).Nodes; len(nodes) != 3 {
		t.Errorf("the cluster has %+v", nodes)
	}
}

func TestJoinOnANodeThatHasNotHeardOfItsRemoval(t *testing.T) {
	t.Parallel()
	a, w := removedUnawares(t, func(*testcluster.Cluster) {})
	w.Join(t, a)
	if nodes := a.Status(t).Nodes; len(nodes) != 3 {
		t.Errorf("after the join the cluster has %+v", nodes)
	}
}

func TestRecoverOnANodeThatMissedAJoin(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true})
	a, b := c.Nodes[0], c.Nodes[1]
	joinWitness(t, c, "w1", a)
	b.Kill(t)
	w2 := joinWitness(t, c, "w2", a)
	a.Kill(t)
	w2.Kill(t)
	c.Forget(a)
	b.Start(t)
	wantText(t, b.Ctl(t, "recover", "--yes"), "Removed a, w2", "goes on with b, w1")
	c.WaitHealthy(t)
}

func TestWitnessAndRecover(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: "CREATE TABLE t (id int PRIMARY KEY)"})
	a, b, third := c.ABC()
	var witnesses []*testcluster.Node
	for _, name := range []string{"w1", "w2"} {
		witnesses = append(witnesses, joinWitness(t, c, name, b))
	}
	w1, w2 := witnesses[0], witnesses[1]
	wantText(t, w1.Ctl(t, "status"), "witness")
	wantText(t, w1.CtlFails(t, "ddl", "-c", "DROP TABLE t"), "is a witness, and has no database")
	wantText(t, w1.CtlFails(t, "table", "counter", "t", "id"), "is a witness, and has no database")
	a.Exec(t, "INSERT INTO t VALUES (1)")
	w1.Ctl(t, "wait")
	c.WantRows(t, "TABLE t", "1")
	behindTheBack(t, b, "DELETE FROM t")
	a.CtlFails(t, "verify")
	wantText(t, w1.Ctl(t, "status"), "table public.t differs")
	a.Ctl(t, "repair", "--yes")
	wantText(t, a.CtlFails(t, "recover", "--yes"), "a majority of the cluster is running")

	// Three of five are lost, one of them with a write that only c has.
	b.Pause(t, a)
	a.Exec(t, "INSERT INTO t VALUES (2)")
	third.AwaitRows(t, "SELECT count(*) FROM t", "2")
	for _, lost := range []*testcluster.Node{a, w1, w2} {
		lost.Kill(t)
	}
	c.Forget(a)
	wantText(t, b.Ctl(t, "recover", "--yes"), "Removed a, w1, w2", "goes on with b, c")
	c.WantRows(t, "SELECT count(*) FROM t", "2")
	c.WaitHealthy(t)

	// The old majority comes back, and learns that it is removed.
	for _, lost := range []*testcluster.Node{a, w1, w2} {
		lost.Start(t)
	}
	awaitStatusText(t, a, `node "a" was removed`)
	awaitStatusText(t, w1, `node "w1" is in no cluster`)
	third.Stop(t)
	third.Start(t)

	// With a witness, two nodes can remove one of them.
	w1.Join(t, b)
	w1.Kill(t)
	wantText(t, third.CtlFails(t, "leave", "b", "--yes"), "would have no majority", "node w1")
	w1.Start(t)
	b.Kill(t)
	c.Forget(b)
	w1.Ctl(t, "leave", "b", "--force", "--yes")
	c.WaitHealthy(t)
	wantText(t, third.CtlFails(t, "leave", "c", "--yes"), "last active member with a database")
	third.Ctl(t, "leave", "w1", "--yes")
	wantText(t, w1.CtlFails(t, "status"), "is in no cluster")
}
