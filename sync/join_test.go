package sync

import (
	"log/slog"
	"testing"

	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/schema"
	"pgmm/internal/testpg"
)

func TestACrashCannotTakeBackWhatTheDonorWasAwaitedFor(t *testing.T) {
	t.Parallel()
	// Nothing but the wait flushes this server's WAL.
	server := testpg.ServerWith(t, localpg.Options{Settings: pg.Settings{"wal_writer_delay": "10s", "wal_writer_flush_after": "1GB", "autovacuum": "off"}})
	donorDSN, local := testpg.DatabaseOn(t, server), testpg.Connect(t, testpg.Database(t))
	testpg.Must(t, schema.Install(t.Context(), local, schema.Identity{Cluster: "c", Node: 1}))
	donor := testpg.Connect(t, donorDSN)
	testpg.Exec(t, donor, `CREATE TABLE t (n int)`)
	testpg.Exec(t, donor, `SET synchronous_commit = off; INSERT INTO t VALUES (1)`)
	applied := testpg.Value[string](t, donor, `SELECT pg_current_wal_insert_lsn()::text`)

	j := &Join{Source: Source{Donor: donorDSN, Progress: NewProgress(slog.New(slog.DiscardHandler))}}
	testpg.Must(t, j.awaitDonor(t.Context(), local))
	testpg.WantRows(t, donor, `SELECT pg_current_wal_flush_lsn() >= '`+applied+`'`, "t")
}
