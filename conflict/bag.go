package conflict

import (
	"slices"

	"pgmm/internal/change"
)

// Bag is all that a node holds of one row value in a table without a key.
//
// A delete takes the latest equal row that its author can have seen. If there
// is none it is kept as a miss, which cancels such a row when it arrives. So
// each node has inserts - deletes + misses rows, and nodes can differ only if
// one is left with both a miss and an equal row once everything has arrived.
type Bag struct {
	Rows, Misses []Copy
	Truncated    Version
}

// Copy is one row or miss. Ref is the caller's name for it, and 0 for a new one.
type Copy struct {
	Version Version
	Ref     int64
}

// Apply adds the step's row if it has a New, and else removes one.
func (b *Bag) Apply(step *Step) {
	switch {
	case !step.Beats(b.Truncated):
		step.Judge(change.Lost)
	case step.New != nil:
		b.add(step)
	default:
		b.remove(step)
	}
}

func (b *Bag) add(step *Step) {
	if later := after(b.Misses, step.Version); later < len(b.Misses) {
		b.Misses = slices.Delete(b.Misses, later, later+1)
		return
	}
	b.Rows = slices.Insert(b.Rows, after(b.Rows, step.Version), Copy{Version: step.Version})
}

func (b *Bag) remove(step *Step) {
	taken := after(b.Rows, step.Version) - 1
	if taken < 0 {
		taken = slices.IndexFunc(b.Rows, func(row Copy) bool { return step.Beats(row.Version) })
	}
	if taken >= 0 {
		b.Rows = slices.Delete(b.Rows, taken, taken+1)
		return
	}
	step.Judge(change.Missed)
	b.Misses = slices.Insert(b.Misses, after(b.Misses, step.Version), Copy{Version: step.Version})
}

// Sort puts rows and misses in the order that Apply needs and keeps.
func (b *Bag) Sort() {
	for _, copies := range [][]Copy{b.Rows, b.Misses} {
		slices.SortStableFunc(copies, func(x, y Copy) int { return x.Version.Compare(y.Version) })
	}
}

// after returns the index of the first copy with a greater version.
func after(copies []Copy, version Version) int {
	i, _ := slices.BinarySearchFunc(copies, version, func(c Copy, v Version) int {
		if v.Less(c.Version) {
			return 1
		}
		return -1
	})
	return i
}
