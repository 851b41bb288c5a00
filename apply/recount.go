package apply

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

// Equal rows of a table without a key cannot be told apart, so when deletes race
// with each other or with a truncation, nodes can give a delete different rows,
// or none. A node that sees the signs notes the row in mm.doubts. Under a fence,
// every node then keeps as many of it as the node that has fewest.

// noteRemovals records remote deletes as the trigger does local ones, for truncateBag.
func (tx *Tx) noteRemovals(ctx context.Context, t *table, piles []*pile) error {
	if len(piles) == 0 {
		return nil
	}
	whole, positions := make(change.Row, len(t.Columns)+len(t.Generated)), t.positions()
	_, err := tx.conn.Exec(ctx, `
		INSERT INTO mm.tombstones (rel, hash, key, committed_at, node_id) SELECT $1, $2, unnest($3::text[]), unnest($4::timestamptz[]), $5`,
		t.OID, hashOfBagDelete, mapped(piles, func(p *pile) string {
			for c, column := range t.Columns {
				whole[column.Position] = p.row[c]
			}
			return string(whole.AppendLiteral(nil, positions))
		}), mapped(piles, func(p *pile) time.Time { return p.lastRemoval.At.Time() }), tx.author)
	return err
}

// positions lists the Position of every column.
func (t *table) positions() []int {
	positions := make([]int, len(t.Columns)+len(t.Generated))
	for i := range positions {
		positions[i] = i
	}
	return positions
}

// truncateBag forgets the misses that a truncation makes void. A later delete
// may have taken an earlier row here, and take a later one where the truncation came first.
func (tx *Tx) truncateBag(ctx context.Context, t *table, version conflict.Version) error {
	if _, err := tx.conn.Exec(ctx, `DELETE FROM mm.misses WHERE rel = $1 AND (committed_at, node_id) <= ($2, $3)`,
		t.OID, version.At.Time(), version.Node); err != nil {
		return err
	}
	var piles []*pile
	if err := tx.eachRemovalAfter(ctx, t, version.At, func(literal string) { piles = append(piles, &pile{literal: literal}) }); err != nil {
		return err
	}
	return tx.doubt(ctx, t, piles)
}

// eachRemovalAfter passes on, as a pile's literal, each row that was deleted after a time, here or elsewhere.
func (tx *Tx) eachRemovalAfter(ctx context.Context, t *table, at ident.Timestamp, each func(literal string)) error {
	var text []byte
	rows, _ := tx.conn.Query(ctx, `
		SELECT DISTINCT key FROM mm.tombstones WHERE rel = $1 AND hash = $2 AND coalesce(committed_at, pg_xact_commit_timestamp(xmin)) > $3`,
		t.OID, hashOfBagDelete, at.Time())
	_, err := pgx.ForEachRow(rows, []any{&text}, func() error {
		if row := t.parseRemoval(text); row != nil {
			each(string(row.AppendLiteral(nil, t.Key)))
		}
		return nil
	})
	return err
}

// parseRemoval reads a deleted row, which may lack the columns added since. It returns
// nil for one of any other shape: a fence lies behind that, so nothing can race with it.
func (t *table) parseRemoval(text []byte) change.Row {
	positions := t.positions()
	for width := len(positions); width > 0; width-- {
		whole, err := change.ParseLiteral(text, positions[:width], width)
		if err != nil {
			continue
		}
		row := make(change.Row, len(t.Columns))
		for i, column := range t.Columns {
			switch {
			case column.Position < width:
				row[i] = whole[column.Position]
			case !column.Added:
				return nil
			case column.Missing != nil:
				row[i] = append([]byte{}, *column.Missing...)
			}
		}
		return row
	}
	return nil
}

// doubtMisses notes the rows of expired misses to which another node may have given a racing delete: one
// that is here, or one that is still on its way, which only a delete beyond the horizon can have taken.
func (tx *Tx) doubtMisses(ctx context.Context, t *table, piles []*pile) error {
	// A reg value's text depends on the search path, and on the object's still being there.
	if _, err := tx.conn.Exec(ctx, `INSERT INTO mm.doubts (rel) SELECT $1::oid WHERE `+catalog.NamesObjectsSQL, t.OID); err != nil {
		return err
	}
	var horizon time.Time
	if err := tx.conn.QueryRow(ctx, `SELECT `+ownHorizonSQL, tx.self).Scan(&horizon); err != nil {
		return err
	}
	if err := tx.findEqualRows(ctx, t.Table, piles); err != nil {
		return err
	}
	suspect := map[string]bool{}
	for _, p := range piles {
		suspect[p.literal] = suspect[p.literal] || len(p.found) > 0
	}
	if err := tx.eachRemovalAfter(ctx, t, ident.TimestampOf(horizon)-1, func(literal string) {
		if _, missed := suspect[literal]; missed {
			suspect[literal] = true
		}
	}); err != nil {
		return err
	}
	return tx.doubt(ctx, t, slices.DeleteFunc(piles, func(p *pile) bool { return !suspect[p.literal] }))
}

func (tx *Tx) doubt(ctx context.Context, t *table, piles []*pile) error {
	if len(piles) == 0 {
		return nil
	}
	_, err := tx.conn.Exec(ctx, `INSERT INTO mm.doubts (rel, row_text) SELECT DISTINCT $1::oid, unnest($2::text[])`,
		t.OID, mapped(piles, func(p *pile) string { return p.literal }))
	return err
}

// CountRows returns how many of each row, given as in mm.doubts, a table without a key has.
func (r *Reader) CountRows(ctx context.Context, t *catalog.Table, literals []string) (map[string]int, error) {
	p, counts := r.newParams(0), map[string]int{}
	sql := fmt.Sprintf(`SELECT row_text, pg_catalog.count(*)::pg_catalog.text FROM (SELECT %s AS row_text FROM ONLY %s t) r
		WHERE (row_text IN (SELECT pg_catalog.unnest(%s))) IS TRUE GROUP BY 1`,
		rowText(t, t.Key), t.Name.SQL(), p.array(len(literals), func(i int) []byte { return []byte(literals[i]) }))
	return counts, r.run(ctx, t, statement{sql, 2}, p, func(values [][]byte) error {
		var count int
		_, err := fmt.Sscan(string(values[1]), &count)
		counts[string(values[0])] = count
		return err
	})
}

// TrimRows deletes, and logs, the copies of each row beyond the number to keep.
func (tx *Tx) TrimRows(ctx context.Context, name ident.Table, keep map[string]int) error {
	t, err := tx.openOne(ctx, name)
	if err != nil {
		return err
	}
	for more := true; more && err == nil; { // only so many copies are read at a time
		more, err = tx.trimSome(ctx, t, keep)
	}
	return err
}

func (tx *Tx) trimSome(ctx context.Context, t *table, keep map[string]int) (found bool, err error) {
	var piles []*pile
	for literal, count := range keep {
		if row, err := change.ParseLiteral([]byte(literal), t.Key, len(t.Columns)); err == nil {
			piles = append(piles, &pile{row: row, literal: literal, removals: count})
		}
	}
	if err := tx.findEqualRows(ctx, t.Table, piles); err != nil {
		return false, err
	}
	var surplus []*stored
	for _, p := range piles {
		slices.SortFunc(p.found, func(a, b *stored) int { return b.version.Compare(a.version) })
		surplus = append(surplus, p.found[min(p.removals, len(p.found)):]...)
	}
	for _, s := range surplus {
		tx.logLoss(t.Table, conflict.Loss{Kind: conflict.KeylessMiss, Winner: conflict.Side{Version: conflict.Version{At: tx.began}}, Loser: conflict.Side{Version: s.version, Row: s.row}})
	}
	return len(surplus) > 0, tx.remove(ctx, t.Table, surplus)
}
