package test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgmm/internal/admin"
	"pgmm/internal/devcluster"
	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// Helpers for the tests of join, leave and resync.

// inBackground starts mmctl, and returns a function that waits for its result.
func inBackground(t *testing.T, node *testcluster.Node, args ...string) func() devcluster.Result {
	done := make(chan devcluster.Result, 1)
	go func() { done <- node.Try(t, args...) }()
	return sync.OnceValue(func() devcluster.Result { return <-done })
}

// awaitSyncState polls a node's status until it shows a table in a state.
func awaitSyncState(t *testing.T, node *testcluster.Node, table, state string) {
	t.Helper()
	testpg.EventuallyNil(t, table+" to be "+state, func() error {
		status := node.Status(t)
		if slices.ContainsFunc(status.Tables, func(s admin.TableSync) bool { return s.Name == table && s.State == state }) {
			return nil
		}
		return fmt.Errorf("status has %+v and warns %+v", status.Tables, status.Warnings)
	})
}

func awaitStatusText(t *testing.T, node *testcluster.Node, text string) {
	t.Helper()
	testpg.EventuallyNil(t, "status to say "+text, func() error {
		if out := node.Try(t, "status"); !strings.Contains(out.Stdout+out.Stderr, text) {
			return fmt.Errorf("it says:\n%s%s", out.Stdout, out.Stderr)
		}
		return nil
	})
}

// keepWriting runs a statement on each node again and again, with $1 a number
// that no other run has. Stop returns how many runs were acknowledged.
func keepWriting(t *testing.T, sql string, nodes ...*testcluster.Node) (stop func() int) {
	ctx, cancel := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	var next, acknowledged atomic.Int64
	for _, node := range nodes {
		writers.Go(func() {
			for pace := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-pace {
				if _, err := node.DB.Exec(context.WithoutCancel(ctx), sql, next.Add(1)); err == nil {
					acknowledged.Add(1)
				} else if code := pg.Code(err); code != "40001" && code != "25006" { // a fence, or a node that takes no writes
					t.Errorf("node %s: %s: %v", node.Name, sql, err)
					return
				}
			}
		})
	}
	stop = sync.OnceValue(func() int {
		cancel()
		writers.Wait()
		return int(acknowledged.Load())
	})
	t.Cleanup(func() { stop() })
	testpg.Eventually(t, "the writers to get going", func() bool { return acknowledged.Load() > 10 })
	return stop
}

// wantRefusedWrite wants a statement to fail with a text.
func wantRefusedWrite(t *testing.T, node *testcluster.Node, sql, text string) {
	t.Helper()
	if _, err := node.DB.Exec(t.Context(), sql); err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("node %s: %s: got %v, want an error with %q", node.Name, sql, err, text)
	}
}

// linkNames lists a server's slots and origins, without their cluster's prefix.
const linkNames = `
	SELECT 'slot ' || substr(slot_name, 21) FROM pg_replication_slots
	UNION ALL SELECT 'origin ' || substr(roname, 21) FROM pg_replication_origin ORDER BY 1`

// wantPlainDatabase wants nothing of ours in a node's database.
func wantPlainDatabase(t *testing.T, node *testcluster.Node) {
	t.Helper()
	node.WantRows(t, `
		SELECT nspname FROM pg_namespace WHERE nspname ~ '^mm'
		UNION ALL SELECT tgname FROM pg_trigger WHERE tgname ~ '^mm'
		UNION ALL SELECT evtname FROM pg_event_trigger WHERE evtname ~ '^mm'
		UNION ALL SELECT pubname FROM pg_publication WHERE pubname ~ '^mm'
		UNION ALL SELECT slot_name FROM pg_replication_slots WHERE database = current_database()
		UNION ALL SELECT relname FROM pg_class WHERE relreplident = 'f'`)
}
