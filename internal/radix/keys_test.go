package radix

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestSortByKeysRanksOnlyEqualKeysAlike(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	for _, count := range []int{0, 1, 2, few, 5000} {
		keys := make([][]byte, count)
		for i := range keys {
			// Mostly zeros, which is also what a short key is padded with.
			keys[i] = make([]byte, 1+random.IntN(4*rankBytes))
			keys[i][random.IntN(len(keys[i]))] = byte(random.UintN(3)) //nolint:gosec // under 3
			keys[i][0] = byte(len(keys[i]))                            //nolint:gosec // at most 32
		}
		items, seen := make([]Item, count), map[int]bool{}
		SortByKeys(items, func(dst []byte, i int) []byte { return append(dst, keys[i]...) })
		for i, item := range items {
			if seen[item.Index] = true; i == 0 {
				continue
			}
			last := items[i-1]
			switch order := bytes.Compare(keys[last.Index], keys[item.Index]); {
			case order < 0 && last.Rank < item.Rank:
			case order == 0 && last.Rank == item.Rank && last.Index < item.Index:
			default:
				t.Fatalf("%x as %+v comes before %x as %+v", keys[last.Index], last, keys[item.Index], item)
			}
		}
		if len(seen) != count {
			t.Errorf("%d of %d indexes are left", len(seen), count)
		}
	}
}
