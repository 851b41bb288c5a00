// Package radix sorts by 64-bit ranks in a few passes, where comparing would take many.
package radix

import (
	"cmp"
	"slices"

	"pgmm/internal/spare"
)

// few is the number of items up to which comparing is faster.
const few = 200

// Item stands for the thing at an index.
type Item struct {
	Rank  uint64
	Index int
}

func byRank(a, b Item) int { return cmp.Compare(a.Rank, b.Rank) }

// Sort orders items by rank, and equal ranks by tie, if given, which compares
// the things at two indexes. Items that are still equal keep their order.
func Sort(items []Item, tie func(a, b int) int) {
	switch {
	case slices.IsSortedFunc(items, byRank):
	case len(items) <= few:
		slices.SortStableFunc(items, byRank)
	default:
		sortBytewise(items)
	}
	if tie == nil {
		return
	}
	for start, end := 0, 1; start < len(items); start, end = end, end+1 {
		for end < len(items) && items[end].Rank == items[start].Rank {
			end++
		}
		if end-start > 1 {
			slices.SortStableFunc(items[start:end], func(a, b Item) int { return tie(a.Index, b.Index) })
		}
	}
}

var spares spare.Pool[[]Item]

// sortBytewise makes a pass for each byte in which ranks differ, the lowest first.
func sortBytewise(items []Item) {
	var differing uint64
	for _, item := range items {
		differing |= item.Rank ^ items[0].Rank
	}
	room := spares.Get()
	defer spares.Put(room)
	*room = slices.Grow((*room)[:0], len(items))
	from, to := items, (*room)[:len(items)]
	for shift := 0; shift < 64; shift += 8 {
		if differing>>shift&0xff == 0 {
			continue
		}
		var next [256]int
		for _, item := range from {
			next[item.Rank>>shift&0xff]++
		}
		start := 0
		for digit, count := range next {
			next[digit], start = start, start+count
		}
		for _, item := range from {
			digit := item.Rank >> shift & 0xff
			to[next[digit]] = item
			next[digit]++
		}
		from, to = to, from
	}
	copy(items, from)
}
