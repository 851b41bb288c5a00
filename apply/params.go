package apply

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/spare"
)

// params builds a statement's only parameter: in binary, an array that holds a
// text array for each column. Values stay text until the statement casts them,
// which can run a domain's checks, so that happens with the owner's rights.
type params struct {
	encoded []byte
	rows    int
	arrays  int
	selects []string
}

const (
	arrayHeader       = 5 * 4
	arrayLengthOffset = 3 * 4
	// keptParamBytes bounds the buffer that is kept for the next statement.
	keptParamBytes  = 16 << 20
	smallParamBytes = 16 << 10
)

func appendInt32(b []byte, n int) []byte {
	return binary.BigEndian.AppendUint32(b, uint32(n)) //nolint:gosec // the wire's int32
}

func appendArrayHeader(b []byte, elementType uint32, length int) []byte {
	b = appendInt32(appendInt32(b, 1), 1) // one dimension, which may hold NULLs
	return appendInt32(appendInt32(binary.BigEndian.AppendUint32(b, elementType), length), 1)
}

// newParams starts a parameter for so many rows. It is valid until the next call.
func (r *Reader) newParams(rows int) *params {
	return r.params.start(r.columnType, rows)
}

func (p *params) start(columnType uint32, rows int) *params {
	if cap(p.encoded) > keptParamBytes {
		p.encoded = nil
	}
	*p = params{encoded: appendArrayHeader(p.encoded[:0], columnType, 0), rows: rows}
	return p
}

var spareParams spare.Pool[params]

// borrowParams starts a parameter that is valid until it is given back, if ever.
func borrowParams(columnType uint32, rows int) *params {
	return spareParams.Get().start(columnType, rows)
}

// giveBack keeps no buffer that was far too large, or each of many tables would end up with the largest that any has needed.
func (p *params) giveBack() {
	if cap(p.encoded) > 4*len(p.encoded)+smallParamBytes {
		p.encoded = nil
	}
	spareParams.Put(p)
}

// array adds n values and returns the SQL for them as a text[].
func (p *params) array(n int, value func(i int) []byte) string {
	start := len(p.encoded)
	b := appendArrayHeader(appendInt32(p.encoded, 0), pgtype.TextOID, n)
	for i := range n {
		if v := value(i); v == nil {
			b = appendInt32(b, -1)
		} else {
			if cap(b)-len(b) < 4+len(v) && len(b) < keptParamBytes/4 {
				b = slices.Grow(b, len(b)) // append's own steps would leave four times the size as garbage
			}
			b = append(appendInt32(b, len(v)), v...)
		}
	}
	p.arrays++
	appendInt32(b[:start], len(b)-start-4)
	appendInt32(b[:arrayLengthOffset], p.arrays)
	p.encoded = b
	return fmt.Sprintf("($1[%d])", p.arrays)
}

// scalar adds one value and returns the SQL for it, which is evaluated once.
func (p *params) scalar(value any, sqlType string) string {
	text := fmt.Append(nil, value)
	return fmt.Sprintf("(SELECT %s[1]::pg_catalog.%s)", p.array(1, func(int) []byte { return text }), sqlType)
}

// column adds a value for each row and returns its name in source.
func (p *params) column(value func(row int) []byte) string { return p.unnest(p.array(p.rows, value)) }

// unnest makes a column of an array that has a value for each row.
func (p *params) unnest(array string) string {
	p.selects = append(p.selects, fmt.Sprintf("pg_catalog.unnest(%s) AS c%d", array, len(p.selects)))
	return fmt.Sprintf("s.c%d", len(p.selects)-1)
}

// typed adds one column of t's rows and returns the SQL for it, cast to sqlType.
func (p *params) typed(t *catalog.Table, rows []change.Row, column int, sqlType string) string {
	return t.Columns[column].FromText(p.column(func(i int) []byte { return rows[i][column] }), sqlType)
}

// literals adds some columns of rows as one row literal each.
func (p *params) literals(rows []change.Row, columns []int) string {
	var scratch []byte
	return p.column(func(i int) []byte {
		scratch = rows[i].AppendLiteral(scratch[:0], columns)
		return scratch
	})
}

// source returns the SQL for the rows as a table s, numbered from 0 in s.i.
// Call it after the last column.
func (p *params) source() string {
	return p.sourceWith(fmt.Sprintf("pg_catalog.generate_series(0, %s) AS i", p.scalar(p.rows-1, "int4")))
}

func (p *params) sourceWith(more ...string) string {
	return "(SELECT " + strings.Join(append(p.selects, more...), ", ") + ") s"
}

// rowText returns the SQL that prints some columns of t as AppendLiteral does.
func rowText(t *catalog.Table, columns []int) string {
	return "ROW(" + columnList(t, columns) + `)::pg_catalog.text COLLATE pg_catalog."C"`
}

func columnList(t *catalog.Table, columns []int) string {
	return strings.Join(mapped(columns, func(c int) string { return "t." + ident.Quote(t.Columns[c].Name) }), ", ")
}
