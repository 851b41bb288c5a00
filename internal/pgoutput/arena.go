package pgoutput

import (
	"pgmm/internal/change"
	"pgmm/internal/spare"
)

const (
	// arenaBytes is the size of the transactions after which an arena is left.
	arenaBytes = 1 << 20

	lanes       = 8
	slabBytes   = 64 << 10
	slabValues  = 1 << 10
	slabChanges = 1 << 10
)

// arena holds the rows of consecutive transactions. Once they are applied it is
// used again, which spares the garbage collector most of its work.
type arena struct {
	lanes [lanes]lane
	// changes ends with those of the open transaction, from open on.
	changes []change.Change
	open    int
	size    int
}

// lane keeps a table's rows close together, as they are read table by table.
type lane struct {
	bytes  slabs[byte]
	values slabs[[]byte]
}

var arenas spare.Pool[arena]

// newArena clears it, so that the reader does that work and not the writer.
func newArena() *arena {
	a := arenas.Get()
	a.reset()
	return a
}

// add appends a change to the open transaction.
func (a *arena) add(c change.Change) {
	if len(a.changes) == cap(a.changes) {
		a.changes, a.open = append(make([]change.Change, 0, max(slabChanges, 2*cap(a.changes))), a.changes[a.open:]...), 0
	}
	a.changes = append(a.changes, c)
}

// takeChanges returns those of the open transaction, and ends it.
func (a *arena) takeChanges() []change.Change {
	start := a.open
	a.open = len(a.changes)
	return a.changes[start:a.open:a.open]
}

// keep returns a copy of a value, which is not nil even if it is empty.
func (l *lane) keep(value []byte) []byte {
	kept := l.bytes.cut(len(value), slabBytes)
	copy(kept, value)
	return kept
}

// newRow returns a row of NULLs.
func (l *lane) newRow(width int) change.Row { return l.values.cut(width, slabValues) }

// recycle may be called once nothing reads the arena's transactions any more.
func (a *arena) recycle() { arenas.Put(a) }

func (a *arena) reset() {
	for i := range a.lanes {
		l := &a.lanes[i]
		l.bytes.reset()
		l.values.reset()
		for _, slab := range l.values.all {
			clear(slab)
		}
	}
	clear(a.changes)
	a.changes, a.open, a.size = a.changes[:0], 0, 0
}

// slabs cuts short slices from a few long ones.
type slabs[T any] struct {
	all  [][]T
	used int
	rest []T
}

func (s *slabs[T]) cut(n, length int) []T {
	if n >= len(s.rest) {
		if n > length/4 {
			return make([]T, n)
		}
		if s.used == len(s.all) {
			s.all = append(s.all, make([]T, length))
		}
		s.rest = s.all[s.used]
		s.used++
	}
	piece := s.rest[:n:n]
	s.rest = s.rest[n:]
	return piece
}

// reset keeps only the slabs that were needed last time.
func (s *slabs[T]) reset() {
	clear(s.all[s.used:])
	s.all, s.used, s.rest = s.all[:s.used], 0, nil
}
