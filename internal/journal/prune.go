package journal

import (
	"context"
	_ "embed"
	"time"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// scannedPerSecond keeps pruning to about a fiftieth of a core, however much is kept.
const scannedPerSecond = 8 << 20

//go:embed prune.sql
var pruneSQL string

// Prune removes the entries and tombstones that are settled and older than
// retention. It keeps the position of each of peers.
func Prune(ctx context.Context, db pg.DB, peers []ident.NodeID, retention time.Duration) error {
	_, err := db.Exec(ctx, `WITH suspects AS MATERIALIZED `+SetAsideSQL+`, `+pruneSQL, peers, retention)
	return err
}

// PruneRest returns how long to leave between calls of Prune, which reads all entries and tombstones.
func PruneRest(ctx context.Context, db pg.DB) (time.Duration, error) {
	var bytes float64
	err := db.QueryRow(ctx, `SELECT pg_relation_size('mm.journal') + pg_relation_size('mm.tombstones')`).Scan(&bytes)
	return time.Duration(bytes / scannedPerSecond * float64(time.Second)), err
}

// SpentCutSQL holds for a cut c, once passed, unless the retry of a transaction may yet need it.
const SpentCutSQL = `c.node_id NOT IN (SELECT peer FROM mm.skipped)`

// PruneCuts removes the cuts that the streams of peers have passed.
func PruneCuts(ctx context.Context, db pg.DB, peers []ident.NodeID) error {
	_, err := db.Exec(ctx, `
		DELETE FROM mm.cuts c WHERE node_id = ANY ($1::integer[]) AND lsn <= (SELECT max(position) FROM mm.journal WHERE peer = c.node_id)
		AND `+SpentCutSQL, peers)
	return err
}
