package apply

import (
	"context"
	"fmt"
	"strings"

	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

// insert adds rows, and fails on any that a constraint forbids.
func (tx *Tx) insert(ctx context.Context, t *catalog.Table, rows []change.Row) error {
	if len(rows) == 0 {
		return nil
	}
	if copies(t, rows) {
		return tx.copyRows(ctx, t, rows)
	}
	p := tx.newParams(len(rows))
	return tx.run(ctx, t, statement{sql: insertSQL(t, p, rows)}, p, nil)
}

func insertSQL(t *catalog.Table, p *params, rows []change.Row) string {
	values := strings.Join(mapped(t.All, func(c int) string { return p.typed(t, rows, c, t.Columns[c].Type) }), ", ")
	return fmt.Sprintf("INSERT INTO %s OVERRIDING SYSTEM VALUE SELECT %s FROM %s", withColumns(t), values, p.source())
}

func withColumns(t *catalog.Table) string {
	if len(t.Columns) == 0 {
		return t.Name.SQL()
	}
	return t.Name.SQL() + " (" + strings.Join(mapped(t.ColumnNames(), ident.Quote), ", ") + ")"
}

// update writes the outcomes of keys whose rows are locked.
func (tx *Tx) update(ctx context.Context, t *table, keys []*keyed) error {
	if len(keys) == 0 {
		return nil
	}
	p := tx.newParams(len(keys))
	sets := assignments(t, p, keys, func(k *keyed) change.Row { return k.found.row }, false)
	place := p.column(func(i int) []byte { return keys[i].found.place })
	sql := fmt.Sprintf("UPDATE ONLY %s t SET %s FROM %s WHERE t.ctid = %s::pg_catalog.tid", t.Name.SQL(), sets, p.source(), place)
	for _, k := range keys {
		tx.recordKey(t.Table, k)
	}
	return tx.run(ctx, t.Table, statement{sql: sql}, p, nil)
}

// remove deletes rows that were read before. It fails with errRaced if one was
// not locked and has changed since.
func (tx *Tx) remove(ctx context.Context, t *catalog.Table, rows []*stored) error {
	if len(rows) == 0 {
		return nil
	}
	p := tx.newParams(len(rows))
	place := p.column(func(i int) []byte { return rows[i].place })
	xmin := p.column(func(i int) []byte { return fmt.Append(nil, rows[i].xmin) })
	sql := fmt.Sprintf(`DELETE FROM ONLY %s t USING %s WHERE t.ctid = %s::pg_catalog.tid AND t.xmin = %s::pg_catalog.xid
		RETURNING ''::pg_catalog.text`, t.Name.SQL(), p.source(), place, xmin)
	removed := 0
	err := tx.run(ctx, t, statement{sql, 1}, p, func([][]byte) error {
		removed++
		return nil
	})
	if err == nil && removed != len(rows) {
		return errRaced
	}
	return err
}
