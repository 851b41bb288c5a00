package journal

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// Landmark is the last commit in a peer's stream before a position.
type Landmark struct {
	XID uint32
	At  ident.Timestamp
	End ident.LSN
}

// KeepsLandmarks is false while the revision of the schema that brings them is postponed.
func KeepsLandmarks(ctx context.Context, db pg.DB) (keeps bool, err error) {
	err = db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'mm.journal'::regclass AND attname = 'landmark_xid')`).Scan(&keeps)
	return keeps, err
}

// LastLandmark returns that of a peer's position, or zero.
func LastLandmark(ctx context.Context, db pg.DB, peer ident.NodeID) (Landmark, error) {
	var mark Landmark
	var at time.Time
	err := db.QueryRow(ctx, `
		SELECT landmark_xid, landmark_at, landmark_end::text FROM mm.journal
		WHERE peer = $1 AND position = (SELECT max(position) FROM mm.journal WHERE peer = $1) AND landmark_xid IS NOT NULL LIMIT 1`,
		peer).Scan(&mark.XID, &at, &mark.End)
	if errors.Is(err, pgx.ErrNoRows) {
		return Landmark{}, nil
	}
	mark.At = ident.TimestampOf(at)
	return mark, err
}
