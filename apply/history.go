package apply

// A position says nothing of which history it lies in: a server that is put back
// from a snapshot writes other WAL at the same ones. So each journal entry of a
// stream names a landmark, the last commit before its position. A link resumes
// only if the peer has that commit, and reads the WAL from there to the position
// again, which must hold no other. Nothing is noted, so a crash forgets nothing.

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
)

// xidLasts is too little WAL for an xid to wrap around in. Beyond the position, the slot prevents that.
const xidLasts = 4 << 30

// passOver moves the entry's position behind txns.
func (tx *Tx) passOver(ctx context.Context, txns ...*change.Txn) (err error) {
	last := txns[len(txns)-1]
	tx.entry.Peer, tx.entry.Position = tx.author, max(last.Commit, last.End)
	if !tx.keepsLandmarks || last.End == 0 {
		return nil
	}
	for _, txn := range slices.Backward(txns) {
		if txn.XID != 0 && txn.CommittedAt != 0 {
			tx.entry.Landmark = journal.Landmark{XID: txn.XID, At: txn.CommittedAt, End: txn.End}
			return nil
		}
	}
	tx.entry.Landmark, err = journal.LastLandmark(ctx, tx.conn, tx.author)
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
	if s.committedAt.Valid {
		return ident.TimestampOf(s.committedAt.Time) != mark.At, nil
	}
	// A commit can have lost its timestamp, and an old one its status too.
	var status pgtype.Text
	err := peer.QueryRow(ctx, `SELECT pg_xact_status($1::xid8)`, uint64(journal.XID(s.recent).Near(mark.XID))).Scan(&status)
	switch {
	case pg.Code(err) == pg.InvalidParameter: // it is in the future
		return true, nil
	case status.String == "in progress":
		return false, fmt.Errorf("transaction %d, the last that was applied from the peer, is still in progress there", mark.XID)
	}
	return status.String == "aborted", err
}

// resumption is where a stream is opened, and from where on it is applied.
type resumption struct{ read, applied ident.LSN }

// news returns the transactions from the applied position on. One with changes before that is of another history.
func (r resumption) news(cfg Config, txns []*change.Txn) ([]*change.Txn, error) {
	for ; len(txns) > 0 && txns[0].Commit < r.applied; txns = txns[1:] {
		if len(txns[0].Changes) > 0 {
			return nil, gap(cfg, fmt.Sprintf("has a new commit at %s, before %s that this node has applied: that database was restored", txns[0].Commit, r.applied))
		}
	}
	return txns, nil
}
