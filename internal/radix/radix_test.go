package radix

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSortAgreesWithAStableSort(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	tie := func(a, b int) int { return a%3 - b%3 }
	for _, count := range []int{0, 1, 2, few, few + 1, 5000} {
		for _, mask := range []uint64{0, 0x0f, 0x0300_0000_0001_0000, 0xff00_ff00_ff, 1<<64 - 1} {
			items := make([]Item, count)
			for i := range items {
				items[i] = Item{Rank: random.Uint64() & mask, Index: i}
			}
			plain, tied := slices.Clone(items), slices.Clone(items)
			Sort(plain, nil)
			Sort(tied, tie)
			if slices.SortStableFunc(items, byRank); !slices.Equal(plain, items) {
				t.Errorf("%d items with the mask %x are out of order", count, mask)
			}
			slices.SortStableFunc(items, func(a, b Item) int { return cmp.Or(byRank(a, b), tie(a.Index, b.Index)) })
			if !slices.Equal(tied, items) {
				t.Errorf("%d items with the mask %x have their ties out of order", count, mask)
			}
		}
	}
}
