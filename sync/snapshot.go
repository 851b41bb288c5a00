package sync

import (
	"context"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
)

// beginRead starts a transaction on the donor that reads one table. The lock
// comes before the snapshot, since TRUNCATE and rewrites ignore snapshots. Given
// another transaction's snapshot it does not wait for the lock: a waiter may
// already be queued behind that transaction.
func beginRead(ctx context.Context, donor *pgx.Conn, table ident.Table, snapshot string) (pgx.Tx, error) {
	read, err := donor.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly})
	if err != nil {
		return nil, err
	}
	lock := `LOCK TABLE ONLY ` + table.SQL() + ` IN ACCESS SHARE MODE`
	if snapshot != "" {
		lock += ` NOWAIT; SET TRANSACTION SNAPSHOT ` + pg.Literal(snapshot)
	}
	if _, err := read.Exec(ctx, lock); err != nil {
		_ = read.Rollback(ctx) // if that fails too, it closes the connection
		return nil, err
	}
	return read, nil
}

// readCuts returns how much of each node's stream a snapshot holds, the donor's first.
func readCuts(ctx context.Context, read pgx.Tx, donor ident.NodeID) ([]journal.Cut, error) {
	own := journal.Cut{Node: donor}
	if err := read.QueryRow(ctx, `SELECT pg_current_snapshot()::text, pg_current_wal_insert_lsn()::text`).Scan(&own.Snapshot, &own.LSN); err != nil {
		return nil, err
	}
	positions, err := journal.Positions(ctx, read)
	cuts := []journal.Cut{own}
	for node, position := range positions {
		cuts = append(cuts, journal.Cut{Node: node, LSN: position})
	}
	return cuts, err
}

// flush returns once the donor's WAL is on disk up to position. A snapshot can
// see asynchronous commits, which a crash of the donor would otherwise take back
// from every node but this one.
func flush(ctx context.Context, donor pg.DB, position ident.LSN) error {
	// Only a transaction that wrote WAL waits for a flush as it commits.
	_, err := donor.Exec(ctx, `SELECT pg_logical_emit_message(true, 'pgmm', 'flush') WHERE pg_current_wal_flush_lsn() < $1::text::pg_lsn`, position.String())
	return err
}
