//go:build ops

package ops

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"pgmm/internal/localpg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// TestRollingMajorUpgrade follows docs/runbook.md.
func TestRollingMajorUpgrade(t *testing.T) {
	older, newer := testcluster.Versions(t)
	if older.Major == newer.Major {
		t.Fatalf("this needs two major versions: set %s", localpg.OtherBinVariable)
	}
	on := func(install localpg.Install) testcluster.NodeOptions {
		return testcluster.NodeOptions{Postgres: localpg.Options{Install: install}}
	}
	c := testcluster.Start(t, testcluster.Options{Each: []testcluster.NodeOptions{on(older), on(older), on(older)}, Schema: `
		CREATE TABLE orders (id serial PRIMARY KEY, at timestamptz DEFAULT now(), twice int GENERATED ALWAYS AS (id * 2) STORED);
		CREATE TABLE events (note text);
		CREATE TABLE latest (id int PRIMARY KEY, at timestamptz);
		INSERT INTO latest SELECT generate_series(0, 999)`})

	var committed atomic.Int64
	write := func(n *testcluster.Node) (stop func()) {
		ctx, cancel := context.WithCancel(t.Context())
		var writer sync.WaitGroup
		writer.Go(func() {
			for ctx.Err() == nil {
				if _, err := n.DB.Exec(t.Context(), `INSERT INTO orders DEFAULT VALUES; INSERT INTO events VALUES ('x');
					UPDATE latest SET at = now() WHERE id = lastval() % 1000; SELECT pg_sleep(0.005)`); err != nil {
					t.Errorf("a write on %s: %v", n.Name, err)
					return
				}
				committed.Add(1)
			}
		})
		return func() { cancel(); writer.Wait() }
	}
	stops := map[*testcluster.Node]func(){}
	defer func() {
		for _, stop := range stops {
			stop()
		}
	}()
	for _, n := range c.Nodes {
		stops[n] = write(n)
	}

	for _, old := range c.Nodes[:3] {
		fresh := c.AddNode(t, on(newer))
		fresh.Join(t, old)
		stops[fresh] = write(fresh)
		fresh.Ctl(t, "verify")
		stops[old]()
		fresh.Ctl(t, "leave", old.Name, "--yes")
		c.Forget(old)
		old.Stop(t)
		testpg.Must(t, old.Server.Stop())
	}
	for _, stop := range stops {
		stop()
	}
	c.Converge(t)
	c.WaitHealthy(t)
	c.WantRows(t, "SELECT current_setting('server_version_num')::int / 10000, count(*), (SELECT count(*) FROM events) FROM orders",
		fmt.Sprintf("%d|%d|%[2]d", newer.Major, committed.Load()))
}

// TestRestoreFromADump follows docs/runbook.md.
func TestRestoreFromADump(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, Schema: "CREATE TABLE t (id serial PRIMARY KEY, v text)"})
	a, b := c.Nodes[0], c.Nodes[1]
	a.Exec(t, "INSERT INTO t (v) VALUES ('a')")
	b.Exec(t, "INSERT INTO t (v) VALUES ('b')")
	c.Wait(t)
	run(t, c.Dir, a.Server.Program("pg_dump"), "-Fc", "-f", "backup", a.PrintableDSN())

	restored := c.AddDatabase(t, testcluster.NodeOptions{})
	run(t, c.Dir, a.Server.Program("pg_restore"), "--exit-on-error", "-d", restored.PrintableDSN(), "backup")
	restored.Ctl(t, "uninstall", "--dsn", restored.PrintableDSN(), "--yes")
	restored.WantRows(t, "SELECT nspname FROM pg_namespace WHERE nspname ~ '^mm'")
	restored.Exec(t, "INSERT INTO t (v) VALUES ('plain'); DELETE FROM t WHERE v = 'a'")
	restored.Start(t)
	restored.Ctl(t, "init")
	restored.WantRows(t, "SELECT v FROM t ORDER BY id", "b", "plain")
}
