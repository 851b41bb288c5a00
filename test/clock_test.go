package test

import (
	"os"
	"testing"
	"time"

	"pgmm/internal/localpg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

func TestOneClockSecondsAhead(t *testing.T) {
	t.Parallel()
	const skew = 2 * time.Second
	ahead, err := localpg.SkewedClock(t.Context(), skew, os.Stderr)
	testpg.Must(t, err)
	c := testcluster.Start(t, testcluster.Options{
		Schema: "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT generate_series(1, 4), 'old'",
		Each:   []testcluster.NodeOptions{{}, {}, {Postgres: ahead}},
	})
	a, b, fast := c.ABC()
	if before := time.Now(); testpg.Value[time.Time](t, fast.DB, "SELECT clock_timestamp()").Sub(before) < skew {
		t.Fatal("libfaketime did not move the server's clock")
	}

	// Row 1 is a true race: the write that reads as later wins, though it was made first.
	a.Pause(t, fast)
	fast.Exec(t, "UPDATE t SET v = 'fast'")
	const stamp = "SELECT pg_xact_commit_timestamp(xmin) FROM t WHERE id = 1"
	fastStamp := testpg.Value[time.Time](t, fast.DB, stamp)
	a.Exec(t, "UPDATE t SET v = 'slow' WHERE id = 1")
	first := "1|fast"
	if testpg.Value[time.Time](t, a.DB, stamp).After(fastStamp) { // the machine stalled for longer than the skew
		first = "1|slow"
	}

	// Commit wait: a write made after seeing the fast node's beats it, whatever the clocks say.
	b.AwaitRows(t, "SELECT v FROM t WHERE id = 2", "fast")
	b.Exec(t, "UPDATE t SET v = 'after fast' WHERE id = 2; DELETE FROM t WHERE id = 3")
	a.Resume(t)
	c.Converge(t)
	c.WantRows(t, "SELECT * FROM t ORDER BY id", first, "2|after fast", "4|fast")
	c.WaitHealthy(t)
}

// The open transaction keeps the settled time below the write, and the slow node's clock is lower still.
func TestAnIncludeReachesANodeWithASlowClock(t *testing.T) {
	t.Parallel()
	ahead, err := localpg.SkewedClock(t.Context(), 8*time.Second, os.Stderr)
	testpg.Must(t, err)
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, Schema: "CREATE TABLE t (id int PRIMARY KEY)", Each: []testcluster.NodeOptions{{}, {Postgres: ahead}}})
	slow, fast := c.Nodes[0], c.Nodes[1]
	fast.Ctl(t, "table", "exclude", "t")
	open := fast.Connect(t)
	testpg.Exec(t, open, "BEGIN; SELECT pg_current_xact_id()")
	fast.Exec(t, "INSERT INTO t VALUES (1)")
	written := fast.Rows(t, "SELECT now()::text")[0]
	result := inBackground(t, fast, "table", "include", "t")
	slow.AwaitRows(t, "SELECT now() > '"+written+"'::timestamptz + interval '5 s'", "t")
	testpg.Exec(t, open, "COMMIT")
	testpg.Must(t, result().Err())
	c.WantRows(t, "TABLE t", "1")
}
