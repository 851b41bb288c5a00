package apply

import (
	"testing"

	"pgmm/internal/catalog"
)

func FuzzStored(f *testing.F) {
	f.Add([]byte("731"), []byte(`("2026-01-31 14:00:00.5+00",2)`), []byte(`(1,"a b")`))
	f.Add([]byte("2"), []byte(`(,)`), []byte(`(1)`))
	f.Add([]byte("-1"), []byte(`(infinity,)`), []byte(`(`))
	table := &catalog.Table{Columns: make([]catalog.Column, 2)}
	f.Fuzz(func(t *testing.T, xmin, stamp, row []byte) {
		if s, err := parseStored(table, []int{0, 1}, [][]byte{[]byte("(0,1)"), xmin, stamp, row}); err == nil && len(s.row) != 2 {
			t.Errorf("read the row %q", s.row)
		}
	})
}
