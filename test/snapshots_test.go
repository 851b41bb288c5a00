package test

import (
	"testing"

	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// An old snapshot keeps dead row versions, so that updates find no room in their page.
func TestWaitingSessionsHoldNoSnapshotUnderLoad(t *testing.T) {
	t.Parallel()
	for name, load := range map[string]string{
		"many transactions": `DO $$ BEGIN FOR i IN 1..100 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$`,
		"much WAL":          `SELECT pg_logical_emit_message(false, 'load', repeat('x', 2000000))`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := testcluster.Start(t, testcluster.Options{Nodes: 1}).Nodes[0]
			conn := a.Connect(t)
			for _, purpose := range []string{"mailbox", "wal"} {
				if purpose == "wal" { // not before, as its transactions are a load too
					defer pg.WakeWALWriter(t.Context(), a.DSN, 0)()
				}
				inARow := 0
				testpg.Eventually(t, purpose+" waits without a snapshot", func() bool {
					testpg.Exec(t, conn, load)
					const free = `SELECT coalesce(bool_and(backend_xmin IS NULL), false) FROM pg_stat_activity WHERE application_name = 'pgmm ' || $1`
					if inARow++; !testpg.Value[bool](t, conn, free, purpose) {
						inARow = 0
					}
					return inARow == 5
				})
			}
			// Such a wait cannot be cancelled, and must end by itself.
			a.Exec(t, "CREATE TABLE t ()")
		})
	}
}
