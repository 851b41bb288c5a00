// Package pgbinary turns what PostgreSQL prints into its binary format, which a
// server reads faster. pgx can do that too, but takes longer than the server saves.
//
// An Encoder takes only the plain spellings that a session from package pg prints. If it
// takes a text, the server gets from the result just what it would have got from the text.
package pgbinary

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math"
	"slices"
	"strconv"
	"strings"
)

// An Encoder appends a value. If it declines, what it returns is of no use.
type Encoder func(dst, text []byte) (_ []byte, ok bool)

var encoders = map[string]Encoder{
	"bool": boolean, "int2": integer(2), "int4": integer(4), "int8": integer(8),
	"float4": float(4), "float8": float(8), "numeric": numeric,
	"date": date, "timestamp": timestamp, "timestamptz": timestampInUTC,
	"text": Verbatim, "varchar": Verbatim, "bpchar": Verbatim, "json": Verbatim, "jsonb": jsonb,
	"uuid": uuid, "bytea": bytea,
}

// For returns the encoder of a type whose name is qualified, or nil.
func For(sqlType string) Encoder {
	name, builtIn := strings.CutPrefix(sqlType, "pg_catalog.")
	if !builtIn {
		return nil
	}
	return encoders[strings.Trim(name, `"`)] // which names are keywords depends on the version
}

// Verbatim encodes strings, and the labels of enums.
func Verbatim(dst, text []byte) ([]byte, bool) { return append(dst, text...), true }

func jsonb(dst, text []byte) ([]byte, bool) {
	const version = 1
	return append(append(dst, version), text...), true
}

func boolean(dst, text []byte) ([]byte, bool) {
	if string(text) == "t" {
		return append(dst, 1), true
	}
	return append(dst, 0), string(text) == "f"
}

// appendInt appends the last so many bytes of a number.
func appendInt(dst []byte, n int64, size int) []byte {
	var whole [8]byte
	binary.BigEndian.PutUint64(whole[:], uint64(n)) //nolint:gosec // two's complement
	return append(dst, whole[8-size:]...)
}

func integer(size int) Encoder {
	return func(dst, text []byte) ([]byte, bool) {
		n, err := strconv.ParseInt(string(text), 10, 8*size)
		return appendInt(dst, n, size), err == nil
	}
}

func float(size int) Encoder {
	return func(dst, text []byte) ([]byte, bool) {
		f, err := strconv.ParseFloat(string(text), 8*size)
		// Unlike the server, Go takes what is too small for zero, knows other notations, and has a NaN of its own.
		if err != nil || f == 0 && string(text) != "0" || slices.ContainsFunc(text, isNotDecimal) {
			return dst, false
		}
		if size == 4 {
			return binary.BigEndian.AppendUint32(dst, math.Float32bits(float32(f))), true
		}
		return binary.BigEndian.AppendUint64(dst, math.Float64bits(f)), true
	}
}

func isNotDecimal(char byte) bool { return char > '9' && char != 'e' }

func bytea(dst, text []byte) ([]byte, bool) {
	digits, ok := bytes.CutPrefix(text, []byte(`\x`))
	dst, err := hex.AppendDecode(dst, digits)
	return dst, ok && err == nil
}

func uuid(dst, text []byte) (_ []byte, ok bool) {
	if len(text) != 36 {
		return dst, false
	}
	for i, digits := range [...]int{8, 4, 4, 4, 12} {
		if i > 0 {
			if text, ok = bytes.CutPrefix(text, []byte("-")); !ok {
				return dst, false
			}
		}
		var err error
		if dst, err = hex.AppendDecode(dst, text[:digits]); err != nil {
			return dst, false
		}
		text = text[digits:]
	}
	return dst, true
}
