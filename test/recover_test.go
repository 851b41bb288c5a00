package test

import (
	"slices"
	"strings"
	"testing"

	"pgmm/internal/admin"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// missedMajority runs meanwhile while the mmnode of a is away, and then loses all other nodes.
func missedMajority(t *testing.T, c *testcluster.Cluster, meanwhile func()) {
	t.Helper()
	a := c.Nodes[0]
	a.Kill(t)
	meanwhile()
	for _, lost := range c.Nodes[1:] {
		lost.Kill(t)
		c.Forget(lost)
	}
	a.Start(t)
}

func TestDDLGoesOnAfterARecoveryThatMissedSome(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: "CREATE TABLE t (id int PRIMARY KEY)"})
	a, b, third := c.ABC()
	missedMajority(t, c, func() {
		b.Exec(t, "ALTER TABLE t ADD first int")
		third.Exec(t, "ALTER TABLE t ADD second int")
	})
	a.AwaitRows(t, "SELECT count(*) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0", "3")
	wantText(t, a.Ctl(t, "recover", "--yes"), "Removed b, c")
	a.Session(t, "SET statement_timeout = '30s'; ALTER TABLE t ADD third int")
	d := c.AddNode(t, testcluster.NodeOptions{})
	d.Join(t, a)
	d.Session(t, "SET statement_timeout = '30s'; ALTER TABLE t ADD fourth int")
	a.Exec(t, "INSERT INTO t VALUES (1)")
	c.Converge(t)
	c.WantRows(t, "SELECT id, first, second, third, fourth FROM t", "1|NULL|NULL|NULL|NULL")
}

func TestARangeThatALostNodeUsedIsNotUsedAgain(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: "CREATE TABLE t (id smallserial PRIMARY KEY)"})
	a, b, _ := c.ABC()
	intoNextRange := func(node *testcluster.Node) {
		last := node.Int(t, `SELECT range_max FROM mm.sequences`)
		node.Exec(t, `SELECT setval('t_id_seq', $1)`, last-1)
		testpg.Eventually(t, "the next range", func() bool { return node.Int(t, `SELECT range_max FROM mm.sequences`) > last })
		node.Exec(t, `INSERT INTO t SELECT FROM generate_series(1, 100)`)
	}
	missedMajority(t, c, func() { intoNextRange(b) })
	a.AwaitRows(t, `SELECT count(*) FROM t`, "100")
	a.Ctl(t, "recover", "--yes")
	intoNextRange(a)
	a.WantRows(t, `SELECT count(*) FROM t`, "200")
}

func TestARecoveredNodeThatWasRemovedTakesWrites(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: "CREATE TABLE t (id int PRIMARY KEY)"})
	a, b, _ := c.ABC()
	missedMajority(t, c, func() { b.Ctl(t, "leave", a.Name, "--force", "--yes") })
	a.WantRows(t, `SELECT count(*) FROM mm.closed`, "1")
	wantText(t, a.Try(t, "recover", "--yes").Stderr, `the lost nodes had removed node "a"`)
	a.Exec(t, `INSERT INTO t VALUES (1)`)
}

// On a shared server the lost node would drop the survivors' slots too.
func TestAnotherSurvivorThatWasRemovedTakesWrites(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Schema: "CREATE TABLE t (id int PRIMARY KEY)"})
	a, b, third := c.ABC()
	witnesses := []*testcluster.Node{joinWitness(t, c, "w1", a), joinWitness(t, c, "w2", a)}
	a.Kill(t)
	b.Kill(t)
	third.Ctl(t, "leave", b.Name, "--force", "--yes")
	b.WantRows(t, `SELECT count(*) FROM mm.closed`, "1")
	for _, lost := range append(witnesses, third) {
		lost.Kill(t)
		c.Forget(lost)
	}
	a.Start(t)
	b.Start(t)
	a.Ctl(t, "recover", "--yes")
	b.AwaitRows(t, `SELECT count(*) FROM mm.closed`, "0")
	wantText(t, a.Ctl(t, "status"), `the lost nodes had removed node "b"`)
	b.Exec(t, `INSERT INTO t VALUES (1)`)
	c.Converge(t)
	c.WantRows(t, `TABLE t`, "1")
}

func TestNodesThatARecoveryGaveUpStayClosed(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: "CREATE TABLE t (id int PRIMARY KEY)"})
	a := c.Nodes[0]
	missedMajority(t, c, func() {})
	a.Ctl(t, "recover", "--yes")
	cutOff := c.AddNode(t, testcluster.NodeOptions{})
	cutOff.Join(t, a)
	witness := joinWitness(t, c, "w", a)
	c.WaitHealthy(t)
	cutOff.Kill(t)
	witness.Kill(t)
	a.Ctl(t, "recover", "--yes")
	a.Kill(t)
	c.Forget(a)

	cutOff.Start(t)
	witness.Start(t)
	awaitStatusText(t, cutOff, `node "a" gave up node "d" in a recovery`)
	wantRefusedWrite(t, cutOff, "INSERT INTO t VALUES (1)", "given up in a recovery on node a")

	cutOff.Ctl(t, "leave", a.Name, "--force", "--yes")
	cutOff.AwaitRows(t, `SELECT count(*) FROM mm.closed`, "0")
	cutOff.Exec(t, "INSERT INTO t VALUES (1)")
}

func TestARangeThatWaitsForARelayIsReported(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: "CREATE TABLE t (id smallserial PRIMARY KEY)"})
	a := c.Nodes[0]
	missedMajority(t, c, func() {})
	a.Ctl(t, "recover", "--yes")
	away, gone := c.AddNode(t, testcluster.NodeOptions{Server: a.Server}), c.AddNode(t, testcluster.NodeOptions{Server: a.Server})
	away.Join(t, a)
	gone.Join(t, a)
	joinWitness(t, c, "w1", a)
	joinWitness(t, c, "w2", a)
	away.Kill(t)
	gone.Kill(t)
	c.Forget(gone)
	a.Ctl(t, "leave", gone.Name, "--force", "--yes")
	last := a.Int(t, `SELECT range_max FROM mm.sequences`)
	a.Exec(t, `SELECT setval('t_id_seq', $1)`, last)
	testpg.Eventually(t, "status warns", func() bool { return strings.Contains(a.Try(t, "status").Stdout, "new ranges wait") })
	away.Start(t)
	testpg.Eventually(t, "the next range", func() bool { return a.Int(t, `SELECT range_max FROM mm.sequences`) > last })
}

// A joiner's slot and a fence are put there as the lost nodes would have, just before their end.
func TestWhatTheLostLeftInADatabaseIsClearedAway(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: "CREATE TABLE t (id int PRIMARY KEY)"})
	a := c.Nodes[0]
	missedMajority(t, c, func() {
		a.Exec(t, `SELECT pg_create_logical_replication_slot(format('mm_%s_1_to_4', cluster_id), 'pgoutput') FROM mm.identity`)
		a.Exec(t, `SELECT mm_private.put_backstop(9, epoch + 1, NULL, ARRAY['t'::regclass::oid]) FROM mm.epoch`)
	})
	a.Ctl(t, "recover", "--yes")
	a.AwaitRows(t, `SELECT (SELECT count(*) FROM pg_replication_slots), count(*) FROM mm.held`, "0|0")
	a.Exec(t, `INSERT INTO t VALUES (1)`)
}

// Raft knows only the last of the two authors. The second survivor finds that the first has gone on.
func TestDDLGoesOnAfterTwoAuthorsAreLostWithTheirs(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 4, OneServer: true})
	survivors, lost := slices.Clone(c.Nodes[:2]), slices.Clone(c.Nodes[2:])
	for _, n := range survivors {
		n.Pause(t, lost...)
	}
	for _, n := range lost {
		n.Exec(t, "CREATE TABLE of_"+n.Name+" ()")
	}
	lost[0].Session(t, "BEGIN; CREATE TABLE never (); ROLLBACK") // to get the turn, raft has to count both
	for _, n := range lost {
		n.Kill(t)
		c.Forget(n)
	}
	survivors[0].Ctl(t, "recover", "--yes")
	for _, n := range survivors {
		n.AwaitRows(t, "SELECT epoch >= 2 FROM mm.epoch", "t")
	}
	for _, n := range survivors {
		n.Exec(t, "CREATE TABLE of_"+n.Name+" ()")
	}
	c.Wait(t)
	c.WantRows(t, "SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1", "of_a", "of_b")
	if log := testcluster.JSON[[]admin.DDLEntry](t, survivors[1], "ddl", "log"); len(log) != 2 {
		t.Errorf("the log has %+v", log)
	}
}
