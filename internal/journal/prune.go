package journal

import (
	"context"
	_ "embed"
	"time"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

//go:embed prune.sql
var pruneSQL string

// Prune removes the entries and tombstones that are settled and older than
// retention, and the cuts that their streams have passed. It keeps the position
// of each of peers, and returns how many rows it removed.
func Prune(ctx context.Context, db pg.DB, peers []ident.NodeID, retention time.Duration) (removed int64, err error) {
	err = db.QueryRow(ctx, pruneSQL, peers, retention).Scan(&removed)
	return removed, err
}
