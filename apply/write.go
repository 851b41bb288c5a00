package apply

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

// copyFrom is the number of rows from which COPY beats INSERT.
const copyFrom = 50

// insert adds rows, and fails on any that a constraint forbids.
func (tx *Tx) insert(ctx context.Context, t *catalog.Table, rows []change.Row) error {
	if len(rows) == 0 {
		return nil
	}
	if copies(t, rows) {
		_, err := tx.conn.PgConn().CopyFrom(ctx, &copyText{rows: rows}, "COPY "+withColumns(t)+" FROM STDIN")
		return err
	}
	p := tx.newParams(len(rows))
	return tx.run(ctx, t, statement{sql: insertSQL(t, p, rows)}, p, nil)
}

func copies(t *catalog.Table, rows []change.Row) bool { return len(rows) >= copyFrom && t.Copyable() }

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

// copyText encodes rows as they are read, so that the server writes the first meanwhile.
type copyText struct {
	rows    []change.Row
	encoded bytes.Buffer
}

func (c *copyText) Read(p []byte) (int, error) {
	for ; len(c.rows) > 0 && c.encoded.Len() < len(p); c.rows = c.rows[1:] {
		c.encoded.Write(appendCopyText(c.encoded.AvailableBuffer(), c.rows[0]))
	}
	return c.encoded.Read(p)
}

var copyEscapes = [256]byte{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}

func appendCopyText(b []byte, row change.Row) []byte {
	for c, value := range row {
		if c > 0 {
			b = append(b, '\t')
		}
		if value == nil {
			b = append(b, `\N`...)
		}
		plain := 0
		for i, char := range value {
			if escape := copyEscapes[char]; escape != 0 {
				b, plain = append(append(b, value[plain:i]...), '\\', escape), i+1
			}
		}
		b = append(b, value[plain:]...)
	}
	return append(b, '\n')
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
