package sync

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strings"

	"pgmm/internal/catalog"
)

// paddedColumns says which of the source's columns are of the same character(n) on the target.
func paddedColumns(source, target *catalog.Table) []bool {
	padded := make([]bool, len(source.Columns))
	for i, column := range source.Columns {
		padded[i] = strings.HasPrefix(column.FullType, "character(") && strings.HasSuffix(column.FullType, ")") &&
			slices.ContainsFunc(target.Columns, func(c catalog.Column) bool { return c.Name == column.Name && c.FullType == column.FullType })
	}
	return padded
}

// unpadding drops the trailing spaces of character(n) values from the rows of a
// binary COPY, which it gets one at a time. The target adds them again in far
// less time than it takes to count them.
func unpadding(to io.Writer, padded []bool) io.Writer {
	if !slices.Contains(padded, true) {
		return to
	}
	return &unpadder{to: to, padded: padded}
}

type unpadder struct {
	to     io.Writer
	padded []bool
	row    []byte
}

func (u *unpadder) Write(message []byte) (int, error) {
	out := message
	if row, ok := appendUnpadded(u.row[:0], message, u.padded); ok {
		u.row, out = row, row
	}
	_, err := u.to.Write(out)
	return len(message), err
}

// appendUnpadded fails for all but exactly one row: the first, which comes with
// the header, and the trailer pass as they are.
func appendUnpadded(dst, row []byte, padded []bool) (_ []byte, ok bool) {
	const countBytes, lengthBytes, null = 2, 4, 1<<32 - 1
	if len(row) < countBytes || int(binary.BigEndian.Uint16(row)) != len(padded) {
		return nil, false
	}
	copied, at := 0, countBytes
	for _, trim := range padded {
		if len(row)-at < lengthBytes {
			return nil, false
		}
		length, start := binary.BigEndian.Uint32(row[at:]), at
		if at += lengthBytes; length == null {
			continue
		} else if int64(length) > int64(len(row)-at) {
			return nil, false
		}
		if at += int(length); trim {
			value := trimSpaces(row[start+lengthBytes : at])
			dst = binary.BigEndian.AppendUint32(append(dst, row[copied:start]...), uint32(len(value))) //nolint:gosec // at most length
			dst, copied = append(dst, value...), at
		}
	}
	return append(dst, row[copied:]...), at == len(row)
}

func trimSpaces(value []byte) []byte {
	const eight = "        "
	for len(value) >= len(eight) && string(value[len(value)-len(eight):]) == eight {
		value = value[:len(value)-len(eight)]
	}
	return bytes.TrimRight(value, " ")
}
