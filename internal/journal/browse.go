package journal

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// Visitor is given one change. Its error ends the reading.
type Visitor func(author ident.NodeID, at ident.Timestamp, c *change.Change) error

// Backward visits every change that the journal holds, the last applied first.
// It holds no connection while visit runs.
func Backward(ctx context.Context, db pg.DB, visit Visitor) error {
	for xid, part := uint64(math.MaxInt64), 0; ; {
		var author ident.NodeID
		var stored []byte
		err := db.QueryRow(ctx, `
			SELECT xid, part, coalesce(peer, default_node), events FROM mm.journal
			WHERE (xid, part) < ($1::xid8, $2) AND events IS NOT NULL ORDER BY xid DESC, part DESC LIMIT 1`, xid, part).Scan(&xid, &part, &author, &stored)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil
		} else if err != nil {
			return err
		}
		txns, err := DecodeEvents(stored)
		if err != nil {
			return err
		}
		for _, txn := range slices.Backward(txns) {
			for _, c := range slices.Backward(txn.Changes) {
				if err := visit(author, txn.CommittedAt, &c); err != nil {
					return err
				}
			}
		}
	}
}

// ReadSkipped visits, in order, the changes of a transaction that was set aside.
// It reports whether there is one.
func ReadSkipped(ctx context.Context, db pg.DB, id XID, visit Visitor) (bool, error) {
	for part := 0; ; part++ {
		var author ident.NodeID
		var stored []byte
		err := db.QueryRow(ctx, `SELECT peer, events FROM mm.skipped WHERE xid = $1 AND part = $2`, uint64(id), part).Scan(&author, &stored)
		if errors.Is(err, pgx.ErrNoRows) {
			return part > 0, nil
		} else if err != nil {
			return false, err
		}
		txns, err := DecodeEvents(stored)
		if err != nil {
			return true, err
		}
		for _, txn := range txns {
			for _, c := range txn.Changes {
				if err := visit(author, txn.CommittedAt, &c); err != nil {
					return true, err
				}
			}
		}
	}
}
