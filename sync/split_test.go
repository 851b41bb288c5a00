package sync

import (
	"fmt"
	"testing"
)

func TestSplitPages(t *testing.T) {
	for name, c := range map[string]struct {
		pages   uint32
		bytes   int64
		workers int
		want    string
	}{
		"empty":                 {0, 0, 4, "[{0 0}]"},
		"small":                 {2048, 2*partBytes - 1, 4, "[{0 0}]"},
		"one worker":            {1 << 20, 8 << 30, 1, "[{0 0}]"},
		"uneven":                {100, 3 * partBytes, 4, "[{0 33} {33 66} {66 0}]"},
		"few pages, much TOAST": {2, 100 * partBytes, 4, "[{0 1} {1 0}]"},
		"bounded by workers":    {8, 100 * partBytes, 2, "[{0 1} {1 2} {2 3} {3 4} {4 5} {5 6} {6 7} {7 0}]"},
	} {
		if got := fmt.Sprint(splitPages(c.pages, c.bytes, c.workers)); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
