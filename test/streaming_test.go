package test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"pgmm/internal/admin"
	"pgmm/internal/localpg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

func TestStreaming(t *testing.T) {
	t.Parallel()
	older, newer := testcluster.Versions(t)
	c := testcluster.Start(t, testcluster.Options{
		Schema: `
			CREATE TABLE events (author text);
			CREATE TABLE large (id int PRIMARY KEY, v text);
			CREATE TABLE seats (id int PRIMARY KEY, seat int UNIQUE);
			CREATE TABLE prices (id int PRIMARY KEY, price int);
			CREATE TABLE churn (id int PRIMARY KEY, n int);
			CREATE UNLOGGED TABLE scratch (n int)`,
		Args: []string{"--journal-retention", "1s"},
		Each: []testcluster.NodeOptions{{Postgres: localpg.Options{Install: older}}, {Postgres: localpg.Options{Install: newer}}, {}},
	})
	a, b, third := c.ABC()

	t.Run("no change is sent on", func(t *testing.T) {
		for _, node := range c.Nodes {
			node.Exec(t, "INSERT INTO events VALUES ($1)", node.Name)
		}
		c.Wait(t)
		c.Wait(t) // time for an echo to travel
		c.WantRows(t, "TABLE events ORDER BY 1", "a", "b", "c")

		// Nor does a change reach a node by way of a third.
		third.Pause(t, a)
		a.Exec(t, "INSERT INTO events VALUES ('direct')")
		b.AwaitRows(t, "TABLE events INTERSECT SELECT 'direct'", "direct")
		b.Exec(t, "INSERT INTO events VALUES ('later')")
		third.AwaitRows(t, "SELECT * FROM events WHERE author IN ('direct', 'later')", "later")
		third.Resume(t)
		c.Converge(t)
	})

	t.Run("unlogged and temporary rows stay where they are", func(t *testing.T) {
		a.Session(t, "INSERT INTO scratch VALUES (1); CREATE TEMP TABLE mine AS SELECT 1")
		c.Wait(t)
		b.WantRows(t, "TABLE scratch")
	})

	t.Run("a large transaction appears whole, and once, across a kill", func(t *testing.T) {
		const rows = 100_000
		b.Pause(t, a)
		a.Exec(t, "INSERT INTO large SELECT id, repeat('x', 100) FROM generate_series(1, $1) id", rows)
		a.Exec(t, "INSERT INTO events VALUES ('after large')")
		b.Resume(t)
		testpg.Eventually(t, "b to begin writing", func() bool { return b.Int(t, "SELECT pg_relation_size('large')") > 0 })
		b.Kill(t)
		b.Start(t)
		testpg.Eventually(t, "the rows", func() bool {
			count := b.Int(t, "SELECT count(*) FROM large")
			if count != 0 && count != rows {
				t.Fatalf("a reader saw %d of the transaction's %d rows", count, rows)
			}
			return count == rows
		})
		c.Converge(t)
		third.Exec(t, "TRUNCATE large")
	})

	t.Run("a swap that spans a large transaction is no conflict", func(t *testing.T) {
		const rows = 20_000
		a.Exec(t, "INSERT INTO seats SELECT id, id FROM generate_series(1, $1) id", rows)
		c.Wait(t)
		b.Exec(t, fmt.Sprintf("UPDATE seats SET seat = -seat; UPDATE seats SET seat = %d + seat", rows+1))
		c.Wait(t)
		c.WantRows(t, fmt.Sprintf("SELECT count(*) FROM seats WHERE id + seat = %d", rows+1), fmt.Sprint(rows))
		c.WantRows(t, "SELECT count(*) FROM mm.conflicts WHERE table_name = 'seats'", "0")
		a.Exec(t, "TRUNCATE seats")
	})

	t.Run("links come back after their backends are ended", func(t *testing.T) {
		for _, node := range c.Nodes {
			if node.Int(t, "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name LIKE 'pgmm %'") == 0 {
				t.Fatalf("node %s has no backend of ours", node.Name)
			}
			node.Exec(t, "INSERT INTO events VALUES ('reconnected')")
		}
		c.WaitHealthy(t)
		c.Wait(t)
		c.WantRows(t, "SELECT count(*) FROM events WHERE author = 'reconnected'", "3")
	})

	t.Run("a change that cannot apply stops its link alone, and is retried", func(t *testing.T) {
		b.Session(t, "SET mm.local_ddl = on; ALTER TABLE prices ADD CONSTRAINT only_on_b CHECK (price > 0)")
		a.Exec(t, "INSERT INTO prices VALUES (1, 1)")
		a.Exec(t, "INSERT INTO prices VALUES (2, 2), (4242, -1)")
		a.Exec(t, "INSERT INTO prices VALUES (3, 3)")
		testpg.Eventually(t, "the link to stall", func() bool { return b.LinkFrom(t, a).State == admin.LinkStalled })
		wantText(t, third.CtlFails(t, "status"), "prices", "4242", "only_on_b", "mmctl", "skip")
		third.Exec(t, "INSERT INTO prices VALUES (5, 5)")
		b.AwaitRows(t, "SELECT id FROM prices ORDER BY 1", "1", "5")
		third.AwaitRows(t, "SELECT count(*) FROM prices", "5")

		b.Session(t, "SET mm.local_ddl = on; ALTER TABLE prices DROP CONSTRAINT only_on_b")
		c.WaitHealthy(t)
		c.Converge(t)
	})

	t.Run("a row that is always busy gets its turn", func(t *testing.T) {
		a.Exec(t, "INSERT INTO prices VALUES (100, 0)")
		c.Wait(t)
		var clients errgroup.Group
		var arrived atomic.Bool
		defer func() {
			arrived.Store(true)
			testpg.Must(t, clients.Wait())
		}()
		for range 3 {
			clients.Go(func() (err error) {
				for !arrived.Load() && err == nil {
					_, err = b.DB.Exec(t.Context(), "SELECT FROM prices WHERE id = 100 FOR UPDATE; SELECT pg_sleep(0.05)")
				}
				return err
			})
		}
		b.AwaitRows(t, "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event_type = 'Lock'", "t")
		a.Exec(t, "UPDATE prices SET price = 1 WHERE id = 100")
		b.AwaitRows(t, "SELECT price FROM prices WHERE id = 100", "1")
	})

	t.Run("a delete meets an insert that was still open", func(t *testing.T) {
		// The insert commits later, so it wins, though the delete could not see it.
		open := b.Connect(t)
		testpg.Exec(t, open, "BEGIN; INSERT INTO prices VALUES (200, 1)")
		a.Exec(t, "INSERT INTO prices VALUES (200, 2); DELETE FROM prices WHERE id = 200; INSERT INTO events VALUES ('deleted 200')")
		b.AwaitRows(t, "TABLE events INTERSECT SELECT 'deleted 200'", "deleted 200")
		testpg.Exec(t, open, "COMMIT")
		c.Wait(t)
		c.WantRows(t, "SELECT price FROM prices WHERE id = 200", "1")
	})

	t.Run("journal and tombstones stay bounded under steady load", func(t *testing.T) {
		const churn = "DELETE FROM churn WHERE n = %[1]d; INSERT INTO churn SELECT %[2]d * 100 + i, %[1]d FROM generate_series(1, 10) i"
		written := 0
		write := func() {
			for i, node := range c.Nodes {
				written++
				node.Exec(t, fmt.Sprintf(churn, i, written))
			}
		}
		// Bounded means that all that is there now goes, while the writes go on.
		for range 2 {
			write()
			write()
			c.Wait(t)
			for _, node := range c.Nodes {
				if node.Int(t, "SELECT count(*) FROM mm.journal") == 0 {
					t.Fatalf("node %s keeps no journal", node.Name)
				}
			}
			var marks []string
			for _, node := range c.Nodes {
				marks = append(marks, node.Rows(t, "SELECT pg_current_xact_id()")[0])
			}
			for i, node := range c.Nodes {
				testpg.Eventually(t, "node "+node.Name+" to prune", func() bool {
					write()
					return node.Int(t, `SELECT (SELECT count(*) FROM mm.journal WHERE xid < $1::text::xid8)
						+ (SELECT count(*) FROM mm.tombstones WHERE age(xmin) > age($1::text::xid8::xid))`, marks[i]) == 0
				})
			}
		}
		c.Converge(t)
	})
}
