package test

import (
	"fmt"
	"sync"
	"testing"

	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

const pgbenchClients = 2

// pgbenchEverywhere runs pgbench on all nodes at once, calls midRun when each
// has applied some of the others' work, and returns how many transactions were
// acknowledged. Only on the victim may pgbench fail.
func pgbenchEverywhere(t *testing.T, c *testcluster.Cluster, victim *testcluster.Node, midRun func(), args ...string) int {
	t.Helper()
	const history = "SELECT count(*) FROM pgbench_history"
	before := c.Nodes[0].Int(t, history)
	counts, errs := make([]int, len(c.Nodes)), make([]error, len(c.Nodes))
	var runs sync.WaitGroup
	defer runs.Wait()
	for i, node := range c.Nodes {
		runs.Go(func() {
			counts[i], errs[i] = node.Pgbench(t.Context(), append([]string{"-n", "--client", fmt.Sprint(pgbenchClients), "--rate=200", "--transactions=250"}, args...)...)
		})
	}
	for _, node := range c.Nodes {
		testpg.Eventually(t, "pgbench to get going", func() bool { return node.Int(t, history) > before+100 })
	}
	midRun()
	runs.Wait()
	total := 0
	for i, node := range c.Nodes {
		if node != victim {
			testpg.Must(t, errs[i])
		}
		total += counts[i]
	}
	return total
}

func TestPgbenchOnThreeNodes(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Prepare: func(c *testcluster.Cluster) {
		c.Nodes[0].LoadPgbench(t)
		c.Nodes[0].Exec(t, `ALTER TABLE pgbench_accounts ALTER abalance SET NOT NULL;
			ALTER TABLE pgbench_tellers ALTER tbalance SET NOT NULL;
			ALTER TABLE pgbench_branches ALTER bbalance SET NOT NULL`)
	}})
	a, b, third := c.ABC()

	// round runs pgbench -N through a fault. A client of a server that is killed
	// may have committed without hearing so.
	round := func(t *testing.T, victim *testcluster.Node, fault func(), mend func()) {
		t.Helper()
		const history = "SELECT count(*) FROM pgbench_history"
		before := a.Int(t, history)
		acknowledged := pgbenchEverywhere(t, c, victim, fault, "-N")
		mend()
		c.WaitHealthy(t)
		c.Converge(t)
		unsure := 0
		if victim != nil {
			unsure = pgbenchClients
		}
		if got := a.Int(t, history) - before; got < acknowledged || got > acknowledged+unsure {
			t.Errorf("pgbench_history grew by %d rows for %d transactions", got, acknowledged)
		}
	}
	t.Run("undisturbed", func(t *testing.T) {
		round(t, nil, func() {}, func() {})
		c.WantRows(t, "SELECT count(*) FROM pgbench_accounts", "100000")
	})
	t.Run("kill -9 of mmnodes", func(t *testing.T) {
		round(t, nil, func() {
			a.Kill(t)
			a.Start(t)
			b.Kill(t)
		}, func() { b.Start(t) })
	})
	t.Run("kill -9 of a PostgreSQL", func(t *testing.T) {
		round(t, third, func() {
			third.Server.Kill()
			third.StartPostgres(t)
		}, func() {})
	})
	t.Run("restart of everything", func(t *testing.T) {
		round(t, nil, func() {
			for _, node := range c.Nodes {
				node.Stop(t)
			}
		}, func() {
			for _, node := range c.Nodes {
				testpg.Must(t, node.Server.Stop())
			}
			// As after a reboot, an mmnode may be up before its database.
			a.Start(t)
			for _, node := range c.Nodes {
				node.StartPostgres(t)
				node.Start(t)
			}
		})
	})
	t.Run("TPC-B with counters keeps its books", func(t *testing.T) {
		a.Exec(t, "UPDATE pgbench_accounts SET abalance = 0 WHERE abalance <> 0; TRUNCATE pgbench_history")
		c.Wait(t)
		a.Ctl(t, "table", "counter", "pgbench_accounts", "abalance")
		a.Ctl(t, "table", "counter", "pgbench_tellers", "tbalance")
		a.Ctl(t, "table", "counter", "pgbench_branches", "bbalance")
		acknowledged := pgbenchEverywhere(t, c, nil, func() {
			b.Kill(t)
			b.Start(t)
		})
		c.Converge(t)
		sum := a.Int(t, "SELECT sum(delta) FROM pgbench_history")
		c.WantRows(t, `SELECT (SELECT count(*) FROM pgbench_history), (SELECT sum(abalance) FROM pgbench_accounts),
			(SELECT sum(tbalance) FROM pgbench_tellers), (SELECT sum(bbalance) FROM pgbench_branches)`,
			fmt.Sprintf("%d|%[2]d|%[2]d|%[2]d", acknowledged, sum))
	})
}
