package sync

import (
	"fmt"

	"pgmm/apply"
)

const (
	// partBytes is the least that is worth a worker and a commit of its own.
	partBytes = 16 << 20
	// partsPerWorker evens out workers that get parts of unequal cost.
	partsPerWorker = 4
)

// noPages is an empty range; the zero value is the whole table.
var noPages = apply.Pages{From: 1, To: 1}

// splitPages divides a table among workers. Its size includes TOAST, its pages do not.
func splitPages(pages uint32, bytes int64, workers int) []apply.Pages {
	count := min(bytes/partBytes, int64(workers)*partsPerWorker, int64(pages))
	if workers == 1 || count < 2 {
		return []apply.Pages{{}}
	}
	parts := make([]apply.Pages, count)
	for i := int64(1); i < count; i++ {
		parts[i].From = uint32(int64(pages) * i / count) //nolint:gosec // less than pages
		parts[i-1].To = parts[i].From
	}
	return parts
}

// pageFilter is a condition that holds for the rows in some pages.
func pageFilter(p apply.Pages) string {
	switch {
	case p == apply.Pages{}:
		return "true"
	case p.To == 0:
		return fmt.Sprintf("ctid >= '(%d,0)'", p.From)
	}
	return fmt.Sprintf("ctid >= '(%d,0)' AND ctid < '(%d,0)'", p.From, p.To)
}
