package journal

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// Cut is how much of one node's stream a copied table already holds: the
// transactions whose commit record starts before LSN and, if there is a
// Snapshot, that are visible in it.
type Cut struct {
	Node ident.NodeID
	LSN  ident.LSN
	// Snapshot is the text of a pg_snapshot taken on Node, or "".
	Snapshot string
}

// SaveCuts records a table's cuts. Do it in the commit that completes the copy.
// Pruning removes each once its stream has passed it.
func SaveCuts(ctx context.Context, db pg.DB, table ident.Table, cuts []Cut) error {
	for _, cut := range cuts {
		if _, err := db.Exec(ctx, `
			INSERT INTO mm.cuts VALUES ($1::text::regclass, $2, $3::text::pg_lsn, nullif($4, '')::pg_snapshot)
			ON CONFLICT (rel, node_id) DO UPDATE SET lsn = excluded.lsn, snapshot = excluded.snapshot`,
			table.SQL(), cut.Node, cut.LSN.String(), cut.Snapshot); err != nil {
			return err
		}
	}
	return nil
}

// ReadCut returns a test for whether a table's copy holds a transaction of node.
func ReadCut(ctx context.Context, db pg.DB, table uint32, node ident.NodeID) (holds func(*change.Txn) bool, err error) {
	var cut Cut
	rows, _ := db.Query(ctx, `SELECT lsn::text, coalesce(snapshot::text, '') FROM mm.cuts WHERE rel = $1::oid AND node_id = $2`, table, node)
	if _, err := pgx.ForEachRow(rows, []any{&cut.LSN, &cut.Snapshot}, func() error { return nil }); err != nil {
		return nil, err
	}
	return cut.test()
}

func (c Cut) test() (func(*change.Txn) bool, error) {
	if c.Snapshot == "" {
		return func(txn *change.Txn) bool { return txn.Commit < c.LSN }, nil
	}
	var xids []XID // xmin, xmax, then those in progress
	for field := range strings.FieldsFuncSeq(c.Snapshot, func(r rune) bool { return r == ':' || r == ',' }) {
		xid, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("read a cut's snapshot: %w", err)
		}
		xids = append(xids, XID(xid))
	}
	if len(xids) < 2 {
		return nil, fmt.Errorf("a cut has the malformed snapshot %q", c.Snapshot)
	}
	xmax, running := xids[1], xids[2:]
	return func(txn *change.Txn) bool {
		xid := xmax.Near(txn.XID)
		return txn.Commit < c.LSN && xid < xmax && !slices.Contains(running, xid)
	}, nil
}
