package sync

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"pgmm/apply"
	"pgmm/internal/admin"
	"pgmm/internal/change"
)

// Disputed rows are read whole, so many at a time and up to about so many bytes from one node.
const (
	disputedRows  = 2000
	disputedBytes = 32 << 20
)

// disputedRow is a key, and what each node holds under it. Rows have the comparand's columns.
type disputedRow struct {
	key  change.Row
	held []apply.Held
}

// inspect reads the suspects' rows and versions, and passes on in batches those that still differ.
func (c *comparer) inspect(ctx context.Context, table comparand, suspects []suspect, each func([]disputedRow) error) error {
	for some := range slices.Chunk(suspects, disputedRows) {
		found, err := onAll(c, func(_ int, conn *pgx.Conn) (map[int64]sizedKey, error) { return readKeys(ctx, conn, table, some) })
		if err != nil {
			return err
		}
		for _, keys := range batchKeys(some, found) {
			rows, err := c.readDisputed(ctx, table, keys)
			if err != nil {
				return err
			}
			if rows = table.distinct(slices.DeleteFunc(rows, disputedRow.agreed)); len(rows) == 0 {
				continue
			}
			if err := each(rows); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r disputedRow) agreed() bool {
	return !slices.ContainsFunc(r.held, func(h apply.Held) bool { return !h.SameRows(r.held[0]) })
}

// distinct keeps one of the keys that find the same row, such as 1.0 and 1.00.
func (c comparand) distinct(rows []disputedRow) []disputedRow {
	seen, key := map[string]bool{}, c.positions(c.keyColumns())
	return slices.DeleteFunc(rows, func(r disputedRow) bool {
		first := r.held[slices.IndexFunc(r.held, func(h apply.Held) bool { return h.Copies > 0 })]
		spelling := string(first.Row.AppendLiteral(nil, key))
		again := seen[spelling]
		seen[spelling] = true
		return again
	})
}

// sizedKey is a key and the size of its row.
type sizedKey struct {
	key   change.Row
	bytes int
}

func readKeys(ctx context.Context, conn *pgx.Conn, table comparand, suspects []suspect) (map[int64]sizedKey, error) {
	s, args := singleKeys(suspects), arguments{}
	s.table = table
	hash := hashOf(table.keyColumns())
	query := fmt.Sprintf(`SELECT DISTINCT ON (1) %s, ROW(%s)::text, octet_length(ROW(%s)::text) FROM ONLY %s t WHERE %s AND %s`,
		hash, columnList(table.keyColumns()), columnList(table.columns), table.name.SQL(), s.indexFilter(&args), s.filter(hash, &args))
	keys := map[int64]sizedKey{}
	var prefix int64
	var literal string
	var bytes int
	return keys, inSnapshot(ctx, conn, table.name, func(read snapshot) error {
		return read.each(ctx, query, args, []any{&prefix, &literal, &bytes}, func() error {
			key, err := change.ParseLiteral([]byte(literal), table.positions(table.keyColumns()), len(table.columns))
			keys[prefix] = sizedKey{key, bytes}
			return err
		})
	})
}

// batchKeys takes each suspect's key from a node that has its row.
func batchKeys(suspects []suspect, nodes []map[int64]sizedKey) (batches [][]change.Row) {
	bytes := disputedBytes
	for _, s := range suspects {
		var largest sizedKey
		for _, keys := range nodes {
			if keys[s.prefix].bytes > largest.bytes {
				largest = keys[s.prefix]
			}
		}
		if largest.key == nil {
			continue
		}
		if bytes += largest.bytes; bytes > disputedBytes {
			batches, bytes = append(batches, nil), largest.bytes
		}
		batches[len(batches)-1] = append(batches[len(batches)-1], largest.key)
	}
	return batches
}

func (c *comparer) readDisputed(ctx context.Context, table comparand, keys []change.Row) ([]disputedRow, error) {
	nodes, err := onAll(c, func(_ int, conn *pgx.Conn) ([]apply.Held, error) {
		return apply.Inspect(ctx, conn, table.name, table.columns, keys)
	})
	if err != nil {
		return nil, err
	}
	rows := make([]disputedRow, len(keys))
	for i, key := range keys {
		rows[i].key = key
		for _, held := range nodes {
			rows[i].held = append(rows[i].held, held[i])
		}
	}
	return rows, nil
}

func (c comparand) positions(columns []string) []int {
	positions := make([]int, len(columns))
	for i, column := range columns {
		positions[i] = slices.Index(c.columns, column)
	}
	return positions
}

func (c *comparer) describeRow(table comparand, row disputedRow) admin.RowDifference {
	named := func(values change.Row, columns []string) admin.Row {
		return admin.Row(values.Named(table.columns, table.positions(columns))).Shortened()
	}
	d := admin.RowDifference{Key: named(row.key, table.keyColumns()), Columns: []string{}}
	present := slices.DeleteFunc(slices.Clone(row.held), func(h apply.Held) bool { return h.Copies == 0 })
	for i, column := range table.columns {
		if slices.ContainsFunc(present, func(h apply.Held) bool { return !change.SameValue(h.Row[i], present[0].Row[i]) }) {
			d.Columns = append(d.Columns, column)
		}
	}
	shown := d.Columns
	if len(present) < len(row.held) && !table.isBag() {
		shown = table.columns
	}
	for i, h := range row.held {
		state := admin.RowState{Node: c.Replicas[i].Name, Copies: int64(h.Copies), Values: named(h.Row, shown)}
		if h.Certainty == apply.Exact {
			state.Version = &admin.RowVersion{Node: c.Names[h.Version.Node], CommittedAt: h.Version.At.Time()}
		}
		d.Nodes = append(d.Nodes, state)
	}
	return d
}
