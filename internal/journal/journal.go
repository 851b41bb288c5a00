// Package journal reads and writes mm.journal, the node's event log, and what
// belongs to it: origins, cuts, heartbeats and pruning.
//
// A worker adds an entry in the commit that writes its rows, so a crash keeps
// both or neither. The entry says where the peer's stream resumes, which exact
// version each row has, and what the changes were, for relay and for people.
package journal

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"pgmm/conflict"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

// format is the first byte of the versions and of the events of an entry.
const format = 1

// XID is a transaction id with its epoch, which never wraps around.
type XID uint64

// Near returns the full id of a 32-bit one that is within 2^31 of x.
func (x XID) Near(short uint32) XID {
	return x + XID(int64(int32(short-uint32(x)))) //nolint:gosec // wraps as PostgreSQL's own xid arithmetic does
}

// Part is one row of the journal. The parts of an entry share their transaction.
type Part struct {
	Number int
	// Peer and Position are zero for what did not come from a stream.
	Peer     ident.NodeID
	Position ident.LSN
	// Landmark may be set only if the journal keeps them.
	Landmark Landmark
	// First and Last bound the versions in the whole entry so far.
	First, Last ident.Timestamp
	// Default is the version of the rows that no part lists.
	Default  conflict.Version
	Versions []byte
	Events   []byte
}

const (
	appendColumns = `INSERT INTO mm.journal (xid, part, peer, position, first_at, last_at, default_at, default_node, versions, events`
	appendValues  = `) VALUES (pg_current_xact_id(), $1, nullif($2, 0), nullif($3::pg_lsn, '0/0'), $4, $5, $6, $7, $8, $9`

	appendSQL         = appendColumns + appendValues + `)`
	appendLandmarkSQL = appendColumns + `, landmark_xid, landmark_at, landmark_end` + appendValues + `, $10, $11, $12)`
)

// Append adds a part to the entry of the current transaction. It bypasses pgx's encoding, which would copy the megabytes.
func Append(ctx context.Context, conn *pgx.Conn, p Part) error {
	sql, values := appendSQL, [][]byte{
		fmt.Append(nil, p.Number), fmt.Appendf(nil, "%d", p.Peer), fmt.Append(nil, p.Position), fmt.Append(nil, p.First), fmt.Append(nil, p.Last),
		fmt.Append(nil, p.Default.At), fmt.Appendf(nil, "%d", p.Default.Node), p.Versions, p.Events,
	}
	if mark := p.Landmark; mark.XID != 0 {
		sql, values = appendLandmarkSQL, append(values, fmt.Append(nil, mark.XID), fmt.Append(nil, mark.At), fmt.Append(nil, mark.End))
	}
	statement, err := conn.Prepare(ctx, sql, sql)
	if err != nil {
		return err
	}
	formats := make([]int16, len(values))
	formats[7], formats[8] = pgx.BinaryFormatCode, pgx.BinaryFormatCode
	_, err = conn.PgConn().ExecPrepared(ctx, statement.Name, values, formats, nil).Close()
	return err
}

// Gap is the reason that is given for a link whose position its peer cannot go on from.
const Gap = "changes may be missing, so the link stays stopped"

// Positions returns how far each peer's stream has been applied: every
// transaction whose commit record starts before that position, and no other.
func Positions(ctx context.Context, db pg.DB) (map[ident.NodeID]ident.LSN, error) {
	positions := map[ident.NodeID]ident.LSN{}
	var peer ident.NodeID
	var position ident.LSN
	rows, _ := db.Query(ctx, `
		WITH RECURSIVE peers(id) AS (
			SELECT min(peer) FROM mm.journal
			UNION ALL SELECT (SELECT min(peer) FROM mm.journal WHERE peer > id) FROM peers WHERE id IS NOT NULL)
		SELECT id, (SELECT max(position) FROM mm.journal WHERE peer = id)::text FROM peers WHERE id IS NOT NULL`)
	_, err := pgx.ForEachRow(rows, []any{&peer, &position}, func() error {
		positions[peer] = position
		return nil
	})
	return positions, err
}

// LastCommit returns the greatest commit time in a peer's latest entries, or zero if they hold only positions.
func LastCommit(ctx context.Context, db pg.DB, peer ident.NodeID) (time.Time, error) {
	var last pgtype.Timestamptz
	err := db.QueryRow(ctx, `
		SELECT max(default_at) FROM (SELECT default_at FROM mm.journal WHERE peer = $1 AND position IS NOT NULL ORDER BY position DESC LIMIT 1000) latest
		WHERE default_at > '2001-01-01'`, peer).Scan(&last)
	return last.Time, err
}

// payload checks the format byte of stored bytes and returns what follows it.
func payload(stored []byte) ([]byte, error) {
	if len(stored) == 0 {
		return nil, errCorrupt
	}
	if stored[0] != format {
		return nil, &problem.Problem{
			What: fmt.Sprintf("a journal entry has format %d, and this mmnode knows format %d", stored[0], format),
			Fix:  "run the newer mmnode that wrote it",
		}
	}
	return stored[1:], nil
}
