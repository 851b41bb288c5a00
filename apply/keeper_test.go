package apply_test

import (
	"testing"
	"time"

	"pgmm/internal/journal"
	"pgmm/internal/testpg"
)

// Reading all tombstones every few seconds would take a whole core once there are many.
func TestManyTombstonesAreScannedSeldom(t *testing.T) {
	r := newRig(t, 2, logs)
	r.start(0, 1)
	r.start(1, 0)
	app := r.nodes[0].app
	const bury = `INSERT INTO mm.tombstones (rel, hash, key, committed_at, node_id) VALUES (1, 0, '(due)', '2001-01-01', 2)`
	const due = `EXISTS (SELECT FROM mm.tombstones WHERE rel = 1)`
	lastScan := time.Now()
	r.exec(0, bury)
	r.awaitOnSource("a small table is pruned", `NOT `+due)

	r.exec(0, `INSERT INTO mm.tombstones (rel, hash, key, committed_at, node_id) SELECT 2, n, repeat('x', 1900), '2999-01-01', 2 FROM generate_series(1, 4 * 20480) n`)
	rest, err := journal.PruneRest(t.Context(), app)
	if testpg.Must(t, err); rest < 20*time.Second || rest > 21*time.Second {
		t.Fatalf("160 MB rest for %s, want 20 s", rest)
	}
	// This also ends a round that may have begun with the small table.
	r.exec(0, `INSERT INTO mm.cuts (rel, node_id, lsn) VALUES ('first', 2, '0/0')`)
	r.awaitOnSource("a cut is pruned meanwhile", `NOT EXISTS (SELECT FROM mm.cuts)`)
	r.exec(0, bury)
	r.awaitOnSource("a large table is pruned", `NOT `+due)
	if took := time.Since(lastScan); took < rest {
		t.Errorf("scanned twice in %s, want %s between", took, rest)
	}
}
