package journal

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// SaveHeartbeat records a node's heartbeat. Neither of its times goes back.
func SaveHeartbeat(ctx context.Context, db pg.DB, node ident.NodeID, beat conflict.Heartbeat) error {
	_, err := db.Exec(ctx, `
		INSERT INTO mm.heartbeats AS h VALUES ($1, $2, $3) ON CONFLICT (node_id) DO UPDATE
		SET passed_at = greatest(h.passed_at, $2), horizon = greatest(h.horizon, $3)`,
		node, beat.Passed.Time(), beat.Horizon.Time())
	return err
}

// Heartbeats returns the last heartbeat of each node, this one included.
func Heartbeats(ctx context.Context, db pg.DB) (map[ident.NodeID]conflict.Heartbeat, error) {
	beats := map[ident.NodeID]conflict.Heartbeat{}
	var node ident.NodeID
	var passed, horizon time.Time
	rows, _ := db.Query(ctx, `SELECT node_id, passed_at, horizon FROM mm.heartbeats`)
	_, err := pgx.ForEachRow(rows, []any{&node, &passed, &horizon}, func() error {
		beats[node] = conflict.Heartbeat{Passed: ident.TimestampOf(passed), Horizon: ident.TimestampOf(horizon)}
		return nil
	})
	return beats, err
}

// Settled returns the time before which every node has every change.
func Settled(ctx context.Context, db pg.DB) (ident.Timestamp, error) {
	var before time.Time
	err := db.QueryRow(ctx, `SELECT before FROM mm.settled`).Scan(&before)
	return ident.TimestampOf(before), err
}

// Settle moves that time on.
func Settle(ctx context.Context, db pg.DB, before ident.Timestamp) error {
	_, err := db.Exec(ctx, `UPDATE mm.settled SET before = $1 WHERE before < $1 AND NOT held`, before.Time())
	return err
}
