package change_test

import (
	"bytes"
	"strings"
	"testing"

	"pgmm/internal/change"
	"pgmm/internal/testpg"
)

func TestLiteralsAreSpelledAsPostgreSQLDoes(t *testing.T) {
	conn := testpg.Connect(t, testpg.Database(t))
	values := []string{"", "NULL", `a"b\c`, "grüße\u00a0à\u2003х\u0085"}
	for b := rune(1); b < 128; b++ {
		values = append(values, string(b))
	}
	for _, value := range values {
		want := testpg.Value[string](t, conn, `SELECT ROW($1::text, NULL, $1::text)::text`, value)
		if got := (change.Row{[]byte(value), nil}).AppendLiteral(nil, []int{0, 1, 0}); string(got) != want {
			t.Errorf("%q: got %q, want %q", value, got, want)
		}
	}
}

func TestSortKeysAscendAndNoneBeginsWithAnother(t *testing.T) {
	values := []string{"", "\x00", "9", "\x00\x00", "10"}
	for _, length := range []int{254, 255, 256, 511, 1 << 16} {
		values = append(values, strings.Repeat("\x00", length), strings.Repeat("\xff", length))
	}
	var last []byte
	for i, first := range values {
		for j, second := range values {
			key := change.Row{[]byte(second), []byte(first)}.AppendSortKey(nil, []int{1, 0})
			if last != nil && (bytes.Compare(last, key) >= 0 || bytes.HasPrefix(key, last)) {
				t.Errorf("the key of values %d and %d is %.20x, after %.20x", i, j, key, last)
			}
			last = key
		}
	}
}

func FuzzLiteral(f *testing.F) {
	for _, seed := range []string{"", "()", `("a""b",)`, `(",`, `("\`, `(a,b,c)`, `("",\))`} {
		f.Add([]byte(seed))
	}
	columns := []int{0, 1}
	f.Fuzz(func(t *testing.T, text []byte) {
		rows := []change.Row{{append([]byte{}, text...), nil}}
		if parsed, err := change.ParseLiteral(text, columns, 2); err == nil {
			rows = append(rows, parsed)
		}
		for _, row := range rows {
			if again, err := change.ParseLiteral(row.AppendLiteral(nil, columns), columns, 2); err != nil || !again.Equal(row) {
				t.Fatalf("%q came back as %q, %v", row, again, err)
			}
		}
	})
}
