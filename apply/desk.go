package apply

import (
	"slices"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/radix"
	"pgmm/internal/spare"
)

// desk is the memory in which a batch is drafted. Using it again spares the garbage
// collector half its rounds, each of which reads every row that is in memory.
type desk struct {
	steps  supply[conflict.Step]
	keys   supply[keyed]
	lists  supply[*keyed]
	rows   supply[change.Row]
	places supply[radix.Item]
	runs   supply[run]
}

var desks spare.Pool[desk]

// newDesk clears it, so that the drafter does that work and not the writer.
func newDesk() *desk {
	d := desks.Get()
	d.steps.reset()
	d.keys.reset()
	d.lists.reset()
	d.rows.reset()
	d.places.reset()
	d.runs.reset()
	return d
}

// rowsOf returns a row for each key.
func (d *desk) rowsOf(keys []*keyed, row func(*keyed) change.Row) []change.Row {
	rows := d.rows.take(len(keys))
	for i, k := range keys {
		rows[i] = row(k)
	}
	return rows
}

// supply hands out zeroed slices. It only allocates them, until it is reset for the first time.
type supply[T any] struct {
	keeps bool
	// The length of a slab is how much of it is handed out.
	slabs [][]T
}

// supplySlab lets the many short slices share a few slabs.
const supplySlab = 4 << 10

func (s *supply[T]) take(n int) []T {
	if !s.keeps {
		return make([]T, n)
	}
	i := slices.IndexFunc(s.slabs, func(slab []T) bool { return n <= cap(slab)-len(slab) })
	if i < 0 {
		i, s.slabs = len(s.slabs), append(s.slabs, make([]T, 0, max(n+n/8, supplySlab)))
	}
	start := len(s.slabs[i])
	s.slabs[i] = s.slabs[i][:start+n]
	return s.slabs[i][start : start+n : start+n]
}

// reset takes all back, and keeps the slabs that were needed.
func (s *supply[T]) reset() {
	s.keeps, s.slabs = true, slices.DeleteFunc(s.slabs, func(slab []T) bool { return len(slab) == 0 })
	for i, slab := range s.slabs {
		clear(slab)
		s.slabs[i] = slab[:0]
	}
}
