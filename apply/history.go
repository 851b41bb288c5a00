package apply

// A position says nothing of which history it lies in. So each journal entry of
// a stream names a landmark, and a link resumes only where the peer still has it.

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
)

// landmarkLasts is how long bare positions pass one on. Its xid cannot wrap around so soon.
const landmarkLasts = time.Hour

// passOver moves the entry's position behind txns, with the last commit among them as its landmark.
func (tx *Tx) passOver(ctx context.Context, txns ...*change.Txn) error {
	end := txns[len(txns)-1]
	tx.entry.Peer, tx.entry.Position = tx.author, max(end.Commit, end.End)
	if !tx.keepsLandmarks || end.End == 0 {
		return nil
	}
	for _, txn := range slices.Backward(txns) {
		if txn.XID != 0 && txn.CommittedAt != 0 {
			tx.entry.Landmark = journal.Landmark{XID: txn.XID, At: txn.CommittedAt}
			return nil
		}
	}
	last, err := journal.LastLandmark(ctx, tx.conn, tx.author)
	if tx.began.Time().Sub(last.At.Time()) < landmarkLasts {
		tx.entry.Landmark = last
	}
	return err
}

func lastLandmark(ctx context.Context, local *pgx.Conn, peer ident.NodeID) (journal.Landmark, error) {
	if keeps, err := journal.KeepsLandmarks(ctx, local); err != nil || !keeps {
		return journal.Landmark{}, err
	}
	return journal.LastLandmark(ctx, local, peer)
}

// sighting is what a peer's server says of a landmark's xid.
type sighting struct {
	committedAt pgtype.Timestamptz
	// recent is any xid of now, which gives the landmark's its epoch.
	recent uint64
}

// denies reports whether the peer's history certainly lacks the landmark.
func (s sighting) denies(ctx context.Context, peer *pgx.Conn, mark journal.Landmark) (bool, error) {
	if mark.XID == 0 || s.committedAt.Valid {
		return mark.XID != 0 && ident.TimestampOf(s.committedAt.Time) != mark.At, nil
	}
	// A commit can have lost its timestamp, and an old one its status too.
	var denied bool
	err := peer.QueryRow(ctx, `SELECT (pg_xact_status($1::xid8) <> 'committed') IS TRUE`, uint64(journal.XID(s.recent).Near(mark.XID))).Scan(&denied)
	if pg.Code(err) == pg.InvalidParameter { // it is in the future
		return true, nil
	}
	return denied, err
}
