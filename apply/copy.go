package apply

import (
	"bytes"
	"context"
	"slices"

	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/pgbinary"
)

// copyFrom is the number of rows from which COPY beats INSERT.
const copyFrom = 50

// What stands around the rows of a binary COPY: its signature with no flags and no extension, and a count of -1.
const (
	binaryHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	binaryTrailer = "\xff\xff"
)

func copies(t *catalog.Table, rows []change.Row) bool { return len(rows) >= copyFrom && t.Copyable() }

// copyRows sends rows in binary, and from the first that has a value which cannot be encoded, as text.
func (tx *Tx) copyRows(ctx context.Context, t *catalog.Table, rows []change.Row) error {
	sql := "COPY " + withColumns(t) + " FROM STDIN"
	if encoders := mapped(t.Columns, encoderOf); !slices.ContainsFunc(encoders, func(e pgbinary.Encoder) bool { return e == nil }) {
		source := &copySource{rows: rows, trailer: binaryTrailer, encode: binaryRow(encoders).append}
		source.encoded.WriteString(binaryHeader)
		if _, err := tx.conn.PgConn().CopyFrom(ctx, source, sql+" (FORMAT binary)"); err != nil || len(source.rows) == 0 {
			return err
		}
		rows = source.rows
	}
	_, err := tx.conn.PgConn().CopyFrom(ctx, &copySource{rows: rows, encode: appendCopyText}, sql)
	return err
}

func encoderOf(c catalog.Column) pgbinary.Encoder {
	if c.Enum {
		return pgbinary.Verbatim
	}
	return pgbinary.For(c.BaseType)
}

// copySource encodes rows as they are read, so that the server writes the first meanwhile.
// It ends before a row that encode declines.
type copySource struct {
	rows    []change.Row
	encode  func([]byte, change.Row) (_ []byte, ok bool)
	trailer string
	encoded bytes.Buffer
	ended   bool
}

func (c *copySource) Read(p []byte) (int, error) {
	for !c.ended && c.encoded.Len() < len(p) {
		if c.ended = !c.addRow(); c.ended {
			c.encoded.WriteString(c.trailer)
		}
	}
	return c.encoded.Read(p)
}

func (c *copySource) addRow() bool {
	if len(c.rows) == 0 {
		return false
	}
	row, ok := c.encode(c.encoded.AvailableBuffer(), c.rows[0])
	if ok {
		c.encoded.Write(row)
		c.rows = c.rows[1:]
	}
	return ok
}

// binaryRow has an encoder for each column.
type binaryRow []pgbinary.Encoder

func (encoders binaryRow) append(b []byte, row change.Row) (_ []byte, ok bool) {
	b = append(b, byte(len(row)>>8), byte(len(row))) //nolint:gosec // a table has at most 1,600 columns
	for c, value := range row {
		start := len(b)
		if b = appendInt32(b, -1); value == nil {
			continue
		}
		if b, ok = encoders[c](b, value); !ok {
			return nil, false
		}
		appendInt32(b[:start], len(b)-start-4)
	}
	return b, true
}

var copyEscapes = [256]byte{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}

func appendCopyText(b []byte, row change.Row) ([]byte, bool) {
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
	return append(b, '\n'), true
}
