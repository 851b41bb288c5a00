package sync

import (
	"bytes"
	"testing"
)

func TestUnpaddingTouchesOnlyPaddedColumnsOfWholeRows(t *testing.T) {
	const header, trailer, null = "PGCOPY\n\xff\r\n\x00\x00\x00\x00\x00\x00\x00\x00\x00", "\xff\xff", "\xff\xff\xff\xff"
	field := func(value string) string { return "\x00\x00\x00" + string(rune(len(value))) + value }
	row := func(a, b, c string) string { return "\x00\x03" + a + b + c }
	padded := row(field(" é          "), field("kept  "), field("   "))
	for message, want := range map[string]string{
		padded:                           row(field(" é"), field("kept  "), field("")),
		row(null, null, field("a b\t ")): row(null, null, field("a b\t")),
		header + padded:                  header + padded,
		trailer:                          trailer,
		padded[:len(padded)-1]:           padded[:len(padded)-1],
		padded + trailer:                 padded + trailer,
	} {
		var got bytes.Buffer
		if n, err := unpadding(&got, []bool{true, false, true}).Write([]byte(message)); err != nil || n != len(message) || got.String() != want {
			t.Errorf("%q became %q (%d, %v), want %q", message, got.String(), n, err, want)
		}
	}
}
