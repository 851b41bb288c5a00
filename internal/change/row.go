package change

import (
	"bytes"
	"errors"
	"slices"
)

// Row holds each column's value as PostgreSQL's text. A nil value is NULL, and
// a nil Row is no row.
type Row [][]byte

// SameValue reports whether two values have the same text, or are both NULL.
func SameValue(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

// Equal reports whether two rows have the same text.
func (r Row) Equal(other Row) bool {
	return (r == nil) == (other == nil) && slices.EqualFunc(r, other, SameValue)
}

// SameIn reports whether two rows have the same text in the given columns.
func (r Row) SameIn(other Row, columns []int) bool {
	for _, c := range columns {
		if !SameValue(r[c], other[c]) {
			return false
		}
	}
	return true
}

// AppendLiteral appends the given columns exactly as PostgreSQL prints ROW(...).
func (r Row) AppendLiteral(dst []byte, columns []int) []byte {
	dst = append(dst, '(')
	for i, c := range columns {
		if i > 0 {
			dst = append(dst, ',')
		}
		value := r[c]
		if value == nil || !needsQuotes(value) {
			dst = append(dst, value...)
			continue
		}
		dst = append(dst, '"')
		for _, b := range value {
			if b == '"' || b == '\\' {
				dst = append(dst, b)
			}
			dst = append(dst, b)
		}
		dst = append(dst, '"')
	}
	return append(dst, ')')
}

func needsQuotes(value []byte) bool {
	for _, b := range value {
		switch b {
		case '"', '\\', '(', ')', ',', ' ', '\t', '\n', '\r', '\v', '\f':
			return true
		}
	}
	return len(value) == 0
}

var errLiteral = errors.New("malformed row literal")

// ParseLiteral reads what PostgreSQL prints for ROW(...) into the given
// columns of a new row, which has width columns.
func ParseLiteral(text []byte, columns []int, width int) (Row, error) {
	if len(text) < 2 || text[0] != '(' || text[len(text)-1] != ')' {
		return nil, errLiteral
	}
	row, values, rest := make(Row, width), make([]byte, 0, len(text)), text[1:len(text)-1]
	for i, c := range columns {
		if i > 0 {
			if len(rest) == 0 {
				return nil, errLiteral
			}
			rest = rest[1:]
		}
		start, quoted, n := len(values), false, 0
		for ; n < len(rest) && (quoted || rest[n] != ','); n++ {
			switch b := rest[n]; {
			case n+1 < len(rest) && (b == '\\' || b == '"' && quoted && rest[n+1] == '"'):
				n++
				values = append(values, rest[n])
			case b == '"':
				quoted = !quoted
			default:
				values = append(values, b)
			}
		}
		if quoted {
			return nil, errLiteral
		}
		if n > 0 {
			row[c] = values[start:len(values):len(values)]
		}
		rest = rest[n:]
	}
	if len(rest) > 0 {
		return nil, errLiteral
	}
	return row, nil
}

// Named returns the given columns by name, for people and for JSON.
func (r Row) Named(names []string, columns []int) map[string]*string {
	if r == nil {
		return nil
	}
	named := make(map[string]*string, len(columns))
	for _, c := range columns {
		named[names[c]] = nil
		if r[c] != nil {
			named[names[c]] = new(string(r[c]))
		}
	}
	return named
}
