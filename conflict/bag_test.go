package conflict_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

// Equal rows are inserted and deleted on several nodes. The naive count plays
// all steps in version order, and never goes below 0.
func TestBagsAgreeOrSayThatTheyMayNot(t *testing.T) {
	t.Parallel()
	eachSeed(t, func(seed uint64) error {
		bags, want := simulateBags(rand.New(rand.NewPCG(seed, 0)))
		doubt := slices.ContainsFunc(bags, func(b conflict.Bag) bool { return len(b.Misses) > 0 && len(b.Rows) > 0 })
		for i, b := range bags {
			if len(b.Rows) < want || len(b.Rows) != len(bags[0].Rows) && !doubt {
				return fmt.Errorf("node %d has %d rows, node 1 has %d and the model %d; doubt: %t", i+1, len(b.Rows), len(bags[0].Rows), want, doubt)
			}
		}
		return nil
	})
}

func simulateBags(r *rand.Rand) (bags []conflict.Bag, want int) {
	count := 2 + r.IntN(4)
	bags = make([]conflict.Bag, count)
	streams, positions := make([][]conflict.Step, count), map[[2]int]int{}
	deliver := func(from, to int) bool {
		next := positions[[2]int{from, to}]
		if from == to || next == len(streams[from]) {
			return false
		}
		positions[[2]int{from, to}]++
		bags[to].Apply(&streams[from][next])
		return true
	}
	for now := range ident.Timestamp(40) {
		n := r.IntN(count)
		b, step := &bags[n], conflict.Step{Version: conflict.Version{At: now + 1, Node: ident.NodeID(n + 1)}} //nolint:gosec // at most 5
		switch roll := r.IntN(8); {
		case roll == 0:
			step.New, b.Rows = change.Row{}, append(b.Rows, conflict.Copy{Version: step.Version})
			want++
		case roll < 3 && len(b.Rows) > 0:
			taken := r.IntN(len(b.Rows))
			step.Old, b.Rows = change.Row{}, slices.Delete(b.Rows, taken, taken+1)
			want = max(0, want-1)
		default:
			deliver(r.IntN(count), n)
			continue
		}
		streams[n] = append(streams[n], step)
	}
	for from := range count {
		for to := range count {
			for more := true; more; {
				more = deliver(from, to)
			}
		}
	}
	return bags, want
}
