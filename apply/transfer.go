package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
)

// transferRows bounds the versions in one journal part, and the tombstones moved at a time.
const transferRows = 50000

// Versioned is a row, or with Deleted a tombstone, which has just its key.
type Versioned struct {
	Row     change.Row
	Deleted bool
	Version conflict.Version
	// written is set by RowsAsWritten, and exact if the version is its author's.
	written, exact bool
}

// Rows passes on a table's rows in some pages, with the columns of t. Settled
// rows get the version that Settled returns: no change below it is still to come.
func (r *Reader) Rows(ctx context.Context, t *catalog.Table, pages Pages, each func([]Versioned) error) error {
	settled, err := r.Settled(ctx)
	if err != nil {
		return err
	}
	return r.scan(ctx, t, pages, t.All, 0, func(rows []*stored) error {
		return each(mapped(rows, func(s *stored) Versioned { return Versioned{Row: s.row, Version: greater(s.version, settled)} }))
	})
}

// RowsAsWritten is Rows for a table that did not replicate, of which nothing is settled.
func (r *Reader) RowsAsWritten(ctx context.Context, t *catalog.Table, each func([]Versioned) error) error {
	return r.scan(ctx, t, Pages{}, t.All, 0, func(rows []*stored) error {
		return each(mapped(rows, func(s *stored) Versioned {
			return Versioned{Row: s.row, Version: s.version, written: true, exact: s.certainty() == Exact}
		}))
	})
}

// Tombstones passes on those of a table with a key, and returns its last truncation.
func (r *Reader) Tombstones(ctx context.Context, t *catalog.Table, each func([]Versioned) error) (truncated conflict.Version, err error) {
	var batch []Versioned
	rows, _ := r.conn.Query(ctx, tombstonesSQL+` WHERE rel = $1`, t.OID)
	err = eachTombstone(rows, func(key []byte, version conflict.Version) error {
		if key == nil {
			truncated = greater(truncated, version)
			return nil
		}
		// A key of another shape is from before a schema change, which nothing raced with.
		if row, err := change.ParseLiteral(key, t.Key, len(t.Columns)); err == nil {
			batch = append(batch, Versioned{Row: row, Deleted: true, Version: version})
		}
		if len(batch) < transferRows {
			return nil
		}
		full := batch
		batch = nil
		return each(full)
	})
	if err == nil && len(batch) > 0 {
		err = each(batch)
	}
	return truncated, err
}

// CopyVersions gives the rows that this transaction copies from some pages of
// the donor's table t the versions that they have there.
func (tx *Tx) CopyVersions(ctx context.Context, donor *Reader, t *catalog.Table, pages Pages) error {
	local, err := tx.openOne(ctx, t.Name)
	if err != nil {
		return err
	}
	if tx.entry.Default, err = donor.Settled(ctx); err != nil {
		return err
	}
	tx.cover(max(tx.entry.Default.At, 1))
	return donor.scanWith(ctx, cmp.Or(donor.Twins, new(journal.Twins)), t, pages, t.Key, max(tx.entry.Default.At, 1), func(rows []*stored) error {
		for _, s := range rows {
			tx.cover(greater(s.version, tx.entry.Default).At)
			tx.scratch = s.row.AppendLiteral(tx.scratch[:0], t.Key)
			id := journal.IDOf(local.OID, tx.scratch)
			tx.versions.Add(id, greater(s.version, tx.entry.Default))
			if t.KeyKind == catalog.NoKey { // for the equal rows that are settled
				tx.versions.Add(id, tx.entry.Default)
			}
		}
		if tx.versions.Len() < transferRows {
			return nil
		}
		return tx.appendPart(ctx, nil)
	})
}

// CopyTombstones replaces a table's tombstones and misses with the donor's.
func (tx *Tx) CopyTombstones(ctx context.Context, donor *Reader, t *catalog.Table) error {
	local, err := tx.openOne(ctx, t.Name)
	if err != nil {
		return err
	}
	if _, err := tx.conn.Exec(ctx, `WITH misses AS (DELETE FROM mm.misses WHERE rel = $1) DELETE FROM mm.tombstones WHERE rel = $1`, local.OID); err != nil {
		return err
	}
	// An enum's hash differs between nodes, so such keys are filed where every lookup looks.
	rows, _ := donor.conn.Query(ctx, `
		SELECT $2::oid, CASE WHEN $3 THEN 0 ELSE hash END, `+tombstoneColumns+`, unswept FROM mm.tombstones WHERE rel = $1`,
		t.OID, local.OID, t.KeyKind == catalog.HashedKey)
	if err := tx.copyIn(ctx, rows, "tombstones", "rel", "hash", "key", "tails", "committed_at", "node_id", "unswept"); err != nil {
		return err
	}
	if t.KeyKind == catalog.NoKey {
		rows, _ = donor.conn.Query(ctx, `SELECT $2::oid, row_hash, row_text, committed_at, node_id FROM mm.misses WHERE rel = $1`, t.OID, local.OID)
		return tx.copyIn(ctx, rows, "misses", "rel", "row_hash", "row_text", "committed_at", "node_id")
	}
	return nil
}

func (tx *Tx) copyIn(ctx context.Context, rows pgx.Rows, table string, columns ...string) error {
	defer rows.Close()
	if !rows.Next() {
		return rows.Err()
	}
	first := true
	_, err := tx.conn.CopyFrom(ctx, pgx.Identifier{"mm", table}, columns, pgx.CopyFromFunc(func() ([]any, error) {
		if !first && !rows.Next() {
			return nil, rows.Err()
		}
		first = false
		return rows.Values()
	}))
	return err
}

// Insert adds rows, which have the named columns, with the rights of the table's owner.
func (tx *Tx) Insert(ctx context.Context, name ident.Table, columns []string, rows []change.Row) error {
	t, err := tx.openOne(ctx, name)
	if err != nil {
		return err
	}
	if err := t.expect(&change.Relation{Table: name, Columns: columns}, false); err != nil {
		return inTable(name, err)
	}
	return inTable(name, tx.insert(ctx, t.Table, mapped(rows, t.reshape)))
}

// Clear removes all of a table's rows, whatever their versions. If unread, it
// may do so by TRUNCATE, which holds up readers and ignores their snapshots.
func (tx *Tx) Clear(ctx context.Context, name ident.Table, unread bool) error {
	t, err := tx.openOne(ctx, name)
	if err != nil {
		return err
	}
	sql := "DELETE FROM ONLY "
	if unread && !t.Referenced {
		sql = "TRUNCATE ONLY "
	}
	return inTable(name, tx.run(ctx, t.Table, statement{sql: sql + name.SQL()}, tx.newParams(0), nil))
}

// Merge writes another node's rows and tombstones, which have the named columns,
// to a table with a key, wherever the local version is not greater. It first
// waits for the local clock to pass them.
func (tx *Tx) Merge(ctx context.Context, name ident.Table, columns []string, rows []Versioned) error {
	if len(rows) == 0 {
		return nil
	}
	latest := slices.MaxFunc(rows, func(a, b Versioned) int { return a.Version.Compare(b.Version) }).Version.At
	if err := sleep(ctx, latest.Time().Sub(tx.began.Time())+time.Microsecond); err != nil {
		return err
	}
	t, err := tx.openOne(ctx, name)
	if err != nil {
		return err
	}
	if t.KeyKind == catalog.NoKey {
		return inTable(name, errors.New("rows cannot be merged by version without a key"))
	}
	if err := t.expect(&change.Relation{Table: name, Columns: columns}, false); err != nil {
		return inTable(name, err)
	}
	if rows[0].written {
		if rows, err = tx.weighWritten(ctx, t, rows); err != nil {
			return inTable(name, err)
		}
	}
	return inTable(name, tx.writeKeyed(ctx, t, mapped(rows, func(v Versioned) conflict.Step {
		if v.Deleted {
			return conflict.Step{Version: v.Version, Source: conflict.Buried, Old: t.reshape(v.Row)}
		}
		return conflict.Step{Version: v.Version, Source: conflict.Copied, New: t.reshape(v.Row)}
	})))
}

// weighWritten returns the rows that are to be merged. Versions may not tell which of two writes to an
// excluded table was the last: a rewrite makes them equal, and pruning leaves only an upper bound. The
// loser is then logged, and of equal versions the local row stays.
func (tx *Tx) weighWritten(ctx context.Context, t *table, rows []Versioned) (merged []Versioned, err error) {
	holdings, err := tx.readHoldings(ctx, t, mapped(rows, func(v Versioned) change.Row { return t.reshape(v.Row) }), lockForWrite)
	for i, h := range holdings {
		local, theirs := conflict.Side{Version: h.Version, Row: h.Row}, conflict.Side{Version: rows[i].Version, Row: t.reshape(rows[i].Row)}
		loss, sure := conflict.Loss{Kind: conflict.Resync, Winner: local, Loser: theirs}, h.Certainty == Exact
		if h.Copies == 0 || h.Version.Less(theirs.Version) {
			if loss.Winner, loss.Loser, sure = theirs, local, rows[i].exact; !sure {
				rows[i].Version.Node = 0 // so that it is still known for an upper bound
			}
			merged = append(merged, rows[i])
		} else {
			loss.Loser.Version.Node = tx.origin.Node // else several peers' rows of one version would be one entry
		}
		if h.Copies > 0 && (!sure || h.Version.At == theirs.Version.At) && !local.Row.Equal(theirs.Row) {
			tx.logLoss(t.Table, loss)
		}
	}
	return merged, err
}

// RemoveBefore deletes the rows in some pages whose version is less than the
// given one, as a truncation would, and logs each. After a Merge of all the
// donor's rows, its Settled removes the settled rows that the donor lacks.
func (tx *Tx) RemoveBefore(ctx context.Context, name ident.Table, pages Pages, version conflict.Version) error {
	t, err := tx.openOne(ctx, name)
	if err != nil {
		return err
	}
	if tx.versions.Len() > 0 {
		if err := tx.appendPart(ctx, nil); err != nil {
			return err
		}
	}
	err = tx.scan(ctx, t.Table, pages, t.All, 0, func(rows []*stored) error {
		rows = slices.DeleteFunc(rows, func(s *stored) bool { return !s.version.Less(version) })
		for _, s := range rows {
			tx.logLoss(t.Table, conflict.Loss{Kind: conflict.Resync, Winner: conflict.Side{Version: version}, Loser: conflict.Side{Version: s.version, Row: s.row}})
		}
		if err := tx.remove(ctx, t.Table, rows); err != nil {
			return err
		}
		return tx.sendConsequences(ctx)
	})
	if err != nil {
		return fmt.Errorf("table %s: %w", name, err)
	}
	return nil
}

// Truncate applies a truncation that another node has recorded.
func (tx *Tx) Truncate(ctx context.Context, name ident.Table, version conflict.Version) error {
	t, err := tx.openOne(ctx, name)
	if err != nil {
		return err
	}
	return inTable(name, tx.truncate(ctx, t, conflict.Step{Version: version, Source: conflict.Buried}))
}
