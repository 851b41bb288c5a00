package change

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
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

// AppendSortKey appends bytes that order rows by the text of the given columns, none of which may be
// NULL. Shorter text comes first, so that natural numbers keep their order. No such key begins with another.
func (r Row) AppendSortKey(dst []byte, columns []int) []byte {
	for _, c := range columns {
		if length := len(r[c]); length < math.MaxUint8 {
			dst = append(dst, byte(length))
		} else {
			dst = binary.BigEndian.AppendUint64(append(dst, math.MaxUint8), uint64(length))
		}
		dst = append(dst, r[c]...)
	}
	return dst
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
		dst = append(appendDoubled(append(dst, '"'), value), '"')
	}
	return append(dst, ')')
}

// appendDoubled doubles quotes and backslashes.
func appendDoubled(dst, value []byte) []byte {
	if bytes.IndexByte(value, '"') < 0 && bytes.IndexByte(value, '\\') < 0 {
		return append(dst, value...)
	}
	for _, b := range value {
		if b == '"' || b == '\\' {
			dst = append(dst, b)
		}
		dst = append(dst, b)
	}
	return dst
}

var special = [256]bool{'"': true, '\\': true, '(': true, ')': true, ',': true, ' ': true, '\t': true, '\n': true, '\r': true, '\v': true, '\f': true}

func needsQuotes(value []byte) bool {
	for _, b := range value {
		if special[b] {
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
