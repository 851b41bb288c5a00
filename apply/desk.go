package apply

import (
	"sync"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/radix"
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

var desks = sync.Pool{New: func() any { return &desk{} }}

// newDesk clears it, so that the drafter does that work and not the writer.
func newDesk() *desk {
	d := desks.Get().(*desk) //nolint:forcetypeassert // it holds nothing else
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

// supply hands out zeroed slices. It allocates each, until it is reset for the first time.
type supply[T any] struct {
	stock       []T
	used, asked int
}

func (s *supply[T]) take(n int) []T {
	if s.asked += n; s.used+n > len(s.stock) {
		return make([]T, n)
	}
	s.used += n
	return s.stock[s.used-n : s.used : s.used]
}

// reset takes all back, and stocks what was asked for.
func (s *supply[T]) reset() {
	if s.asked > len(s.stock) {
		s.stock = make([]T, s.asked+s.asked/8)
	} else {
		clear(s.stock[:s.used])
	}
	s.used, s.asked = 0, 0
}
