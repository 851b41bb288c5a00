package sync

import "fmt"

const (
	// partBytes is the least that is worth a worker and a commit of its own.
	partBytes = 16 << 20
	// partsPerWorker evens out workers that get parts of unequal cost.
	partsPerWorker = 4
)

// pageRange is the pages of a table from first up to end. An end of 0 is open:
// the table may have grown since it was measured.
type pageRange struct{ first, end int64 }

// splitPages divides a table among workers. Its size includes TOAST, its pages do not.
func splitPages(pages, bytes int64, workers int) []pageRange {
	count := min(bytes/partBytes, int64(workers)*partsPerWorker, pages)
	if workers == 1 || count < 2 {
		return []pageRange{{}}
	}
	ranges := make([]pageRange, count)
	for i := range count {
		ranges[i] = pageRange{pages * i / count, pages * (i + 1) / count}
	}
	ranges[count-1].end = 0
	return ranges
}

// filter is a condition that holds for the rows of the range.
func (r pageRange) filter() string {
	switch {
	case r == pageRange{}:
		return "true"
	case r.end == 0:
		return fmt.Sprintf("ctid >= '(%d,0)'", r.first)
	}
	return fmt.Sprintf("ctid >= '(%d,0)' AND ctid < '(%d,0)'", r.first, r.end)
}
