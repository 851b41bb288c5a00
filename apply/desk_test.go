package apply

import (
	"slices"
	"testing"
)

func TestSupplyHandsOutZeroedSlicesThatDoNotOverlap(t *testing.T) {
	var s supply[int]
	for _, sizes := range [][]int{{3, 0, 9000, 2, 5000}, {5000, 9000, 3}, {1}, {20000, 20000, 7}} {
		s.reset()
		taken := mapped(sizes, s.take)
		for i, slice := range taken {
			if len(slice) != sizes[i] || cap(slice) != sizes[i] || slices.ContainsFunc(slice, func(n int) bool { return n != 0 }) {
				t.Fatalf("of %v, slice %d is not %d zeros and no more", sizes, i, sizes[i])
			}
			for j := range slice {
				slice[j] = i + 1
			}
		}
	}
}

func TestSupplyKeepsOnlyWhatItWillUseAgain(t *testing.T) {
	var s supply[int]
	if s.take(10); len(s.slabs) > 0 {
		t.Error("one that is never reset keeps memory")
	}
	s.reset()
	first := &s.take(9000)[0]
	if s.reset(); &s.take(9500)[0] != first {
		t.Error("a slightly larger batch gets new memory")
	}
	s.reset()
	if s.reset(); len(s.slabs) > 0 {
		t.Error("memory is kept that the last batch did not need")
	}
}
