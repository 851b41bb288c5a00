package apply

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

// Certainty says what a Held's version is worth.
type Certainty byte

const (
	// Unversioned is another tool's row or delete, a row that is missing without
	// a tombstone, or anything in a table without a key.
	Unversioned Certainty = iota
	// AtMost is a settled row, whose version is an upper bound.
	AtMost
	// Exact is the version that its author gave the row or the delete.
	Exact
)

// Held is what a node has under one key.
type Held struct {
	// Row is nil if there is none. Only a table without a key has more Copies than one.
	Row       change.Row
	Copies    int
	Version   conflict.Version
	Certainty Certainty
	// writers changes with every write.
	writers uint64
}

// Unwritten reports whether nothing was written under the key between two readings.
func (h Held) Unwritten(later Held) bool {
	// A tombstone may have been pruned, but none may have been added.
	return h.Copies == later.Copies && h.writers == later.writers && (h.Copies > 0 || !h.Version.Less(later.Version))
}

// SameRows reports whether two nodes hold the same.
func (h Held) SameRows(other Held) bool { return h.Copies == other.Copies && h.Row.Equal(other.Row) }

// Inspect reads, in one snapshot, what is held under some keys. The keys and the
// rows returned have the named columns, which are all that can be written.
func Inspect(ctx context.Context, conn *pgx.Conn, name ident.Table, columns []string, keys []change.Row) (held []Held, err error) {
	r, err := NewReader(ctx, conn)
	if err != nil {
		return nil, err
	}
	// The next Reader on this connection uses the same names.
	defer r.forgetPrepared(ctx) //nolint:errcheck // then the connection is lost, and its next use fails
	err = catalog.Read(ctx, conn, name, func(described *catalog.Table) error {
		tx, t := &Tx{Session: &Session{Reader: r}}, &table{Table: described, columnType: r.columnType, desk: &desk{}}
		if err := t.expectWhole(columns); err != nil {
			return err
		}
		found, err := tx.readHoldings(ctx, t, mapped(keys, t.reshape), "")
		held = mapped(found, func(h *holding) Held { return h.Held })
		for i, h := range held {
			if h.Row != nil {
				held[i].Row = mapped(columns, func(column string) []byte { return h.Row[slices.Index(t.ColumnNames(), column)] })
			}
		}
		return err
	})
	return held, err
}

// holding is a Held in the table's own columns, with what it takes to change it.
type holding struct {
	Held
	key  *keyed
	rows []*stored
}

// readHoldings takes a locking clause, or "".
func (tx *Tx) readHoldings(ctx context.Context, t *table, keys []change.Row, locking string) ([]*holding, error) {
	holdings := mapped(keys, func(key change.Row) *holding { return &holding{key: &keyed{steps: []conflict.Step{{Old: key}}}} })
	if err := tx.findHeldRows(ctx, t, holdings, locking); err != nil {
		return nil, err
	}
	var rows []*stored
	for _, h := range holdings {
		for _, s := range h.rows {
			h.Row, h.Copies, h.writers, rows = s.row, h.Copies+1, h.writers+uint64(s.xmin), append(rows, s)
		}
	}
	if t.KeyKind == catalog.NoKey {
		return holdings, nil
	}
	if err := tx.date(ctx, t.Table, rows); err != nil {
		return nil, err
	}
	if t.KeyKind != catalog.ExactKey {
		classes, err := tx.classify(ctx, t, keys)
		if err != nil {
			return nil, err
		}
		for i, class := range classes {
			holdings[i].key.hash = class.hash
		}
	}
	graves, err := tx.readTombstones(ctx, t, mapped(holdings, func(h *holding) *keyed { return h.key }))
	for _, h := range holdings {
		h.key.tombstone = graves.keys[h.key]
		if h.Copies > 0 {
			h.Version, h.Certainty = h.rows[0].version, h.rows[0].certainty()
		} else if buried := greater(graves.keys[h.key], graves.truncated); buried.At != 0 {
			h.Version, h.Certainty = buried, Exact
		}
	}
	return holdings, err
}

func (s *stored) certainty() Certainty {
	switch {
	case s.stamp.At == 0:
		return AtMost
	case s.version.At == 0:
		return Unversioned
	case s.version.Node == 0 || s.stamp.Origin != 0 && !s.journaled:
		return AtMost
	}
	return Exact
}

func (tx *Tx) findHeldRows(ctx context.Context, t *table, holdings []*holding, locking string) error {
	keys, p := mapped(holdings, func(h *holding) change.Row { return h.key.key() }), tx.newParams(len(holdings))
	if t.KeyKind != catalog.NoKey {
		sql := p.storedByKey(t.Table, keys, locking)
		return tx.readMatches(ctx, t.Table, sql, p, func(i int, row *stored) { holdings[i].rows = append(holdings[i].rows, row) })
	}
	byRow := map[string]*holding{}
	for i, key := range keys {
		byRow[string(key.AppendLiteral(nil, t.All))] = holdings[i]
	}
	literals := p.array(len(keys), func(i int) []byte { return keys[i].AppendLiteral(nil, t.All) })
	rows, err := tx.readStored(ctx, t.Table, t.All, fmt.Sprintf("SELECT %s FROM ONLY %s t WHERE (%s IN (SELECT pg_catalog.unnest(%s))) IS TRUE",
		storedSQL(t.Table, t.All), t.Name.SQL(), rowText(t.Table, t.All), literals), p)
	for _, row := range rows {
		if h := byRow[string(row.row.AppendLiteral(nil, t.All))]; h != nil {
			h.rows = append(h.rows, row)
		}
	}
	return err
}
