package journal

// While a table is being included, a node has stale rows and yet applies its peers' changes. The
// eviction of such a row would take the key's last write along on every node. A doubt with the
// earliest date keeps that from happening, and is not one to verify or to hand on.

import (
	"context"

	"pgmm/internal/pg"
)

// IncludeDoubtSQL is that date.
const IncludeDoubtSQL = `'2000-01-01 00:00:00+00'::timestamptz`

// EndIncludeDoubts has those tables verified, as a row may have been evicted on one node alone.
func EndIncludeDoubts(ctx context.Context, db pg.DB) error {
	_, err := db.Exec(ctx, `UPDATE mm.doubts SET since = clock_timestamp() WHERE since = `+IncludeDoubtSQL)
	return err
}

// ForgetIncludeDoubts is for the node that has gathered all rows. Its evictions must reach those that copy from it.
func ForgetIncludeDoubts(ctx context.Context, db pg.DB) error {
	_, err := db.Exec(ctx, `DELETE FROM mm.doubts WHERE since = `+IncludeDoubtSQL)
	return err
}
