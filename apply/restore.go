package apply

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/conflictlog"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

// Restore writes a row under its key, or deletes the key if row is nil, as a new
// change of this node. As in apply, users' triggers do not fire, so the row is
// written as it is. Counters keep their sums, and so do columns added since.
func Restore(ctx context.Context, local pg.DSN, name ident.Table, key, row conflictlog.Values) error {
	conn, err := pg.Connect(ctx, local, "restore", pg.Settings{"session_replication_role": "replica"})
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	reader, err := NewReader(ctx, conn)
	if err != nil {
		return err
	}
	tx, err := (&Session{Reader: reader}).Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	t, err := tx.openOne(ctx, name)
	if err != nil {
		return err
	}
	if err := tx.restoreRow(ctx, t, key, row); err != nil {
		return inTable(name, err)
	}
	// With no origin the commit is the row's version, so there is nothing to journal.
	_, err = conn.Exec(ctx, "COMMIT")
	return err
}

// checkNames refuses values that may belong to a column which has another name now.
func checkNames(columns []string, values conflictlog.Values) error {
	gone := slices.DeleteFunc(slices.Sorted(maps.Keys(values)), func(name string) bool { return slices.Contains(columns, name) })
	added := slices.IndexFunc(columns, func(name string) bool { _, has := values[name]; return !has })
	if len(gone) == 0 || added < 0 {
		return nil
	}
	return &problem.Problem{
		What: fmt.Sprintf("the logged row has a column %s, which may since have become %s", ident.Quote(gone[0]), ident.Quote(columns[added])),
		Fix:  "write the row by hand; `mmctl conflicts` shows it",
	}
}

func (tx *Tx) restoreRow(ctx context.Context, t *table, key, values conflictlog.Values) error {
	if err := checkNames(t.ColumnNames(), values); err != nil {
		return err
	}
	if t.KeyKind == catalog.NoKey {
		if values == nil {
			return &problem.Problem{What: "the loser was a delete that found no row, so there is nothing to restore"}
		}
		return tx.insertValues(ctx, t.Table, values)
	}
	for _, column := range t.KeyColumns {
		if key[column] == nil {
			return fmt.Errorf("its key is now (%s), which the conflict does not name", column)
		}
	}
	holdings, err := tx.readHoldings(ctx, t, []change.Row{rowOf(t.Table, key, nil)}, lockForWrite)
	if err != nil {
		return err
	}
	h := holdings[0]
	switch {
	case values == nil:
		return tx.remove(ctx, t.Table, h.rows)
	case h.Copies == 0:
		return tx.insertValues(ctx, t.Table, values)
	}
	h.key.found, h.key.outcome.Row = h.rows[0], rowOf(t.Table, values, h.Row)
	if t.canUpdate(h.Row, h.key.outcome.Row, false) {
		return tx.update(ctx, t, []*keyed{h.key})
	}
	if err := tx.remove(ctx, t.Table, h.rows); err != nil {
		return err
	}
	return tx.insert(ctx, t.Table, []change.Row{h.key.outcome.Row})
}

// insertValues leaves the columns that values lacks to their defaults.
func (tx *Tx) insertValues(ctx context.Context, t *catalog.Table, values conflictlog.Values) error {
	named := *t
	named.Columns = slices.DeleteFunc(slices.Clone(t.Columns), func(c catalog.Column) bool { _, has := values[c.Name]; return !has })
	named.All = t.All[:len(named.Columns)]
	if len(named.Columns) < len(t.Columns) { // a default may be a user's code
		named.Direct = false
		if _, err := tx.conn.Exec(ctx, `SELECT mm_private.runner($1)`, t.Owner); err != nil {
			return err
		}
	}
	return tx.insert(ctx, &named, []change.Row{rowOf(&named, values, nil)})
}

// rowOf takes counters, and the columns that values lacks, from current if there is one.
func rowOf(t *catalog.Table, values conflictlog.Values, current change.Row) change.Row {
	row := make(change.Row, len(t.Columns))
	for i, column := range t.Columns {
		if value, has := values[column.Name]; current != nil && (!has || column.Counter) {
			row[i] = current[i]
		} else if value != nil {
			row[i] = append([]byte{}, *value...)
		}
	}
	return row
}
