package sync

import (
	"slices"
	"testing"
)

func TestSplitPages(t *testing.T) {
	for name, c := range map[string]struct {
		pages, bytes int64
		workers      int
		want         []pageRange
	}{
		"empty":                 {0, 0, 4, []pageRange{{}}},
		"small":                 {2048, 2*partBytes - 1, 4, []pageRange{{}}},
		"one worker":            {1 << 20, 8 << 30, 1, []pageRange{{}}},
		"uneven":                {100, 3 * partBytes, 4, []pageRange{{0, 33}, {33, 66}, {66, 0}}},
		"few pages, much TOAST": {2, 100 * partBytes, 4, []pageRange{{0, 1}, {1, 0}}},
		"bounded by workers": {8, 100 * partBytes, 2,
			[]pageRange{{0, 1}, {1, 2}, {2, 3}, {3, 4}, {4, 5}, {5, 6}, {6, 7}, {7, 0}}},
	} {
		if got := splitPages(c.pages, c.bytes, c.workers); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
