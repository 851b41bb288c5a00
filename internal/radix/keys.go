package radix

import (
	"encoding/binary"

	"pgmm/internal/spare"
)

const rankBytes = 8

// keys lie together, so that sorting them stays within the processor's cache.
type keys struct {
	text   []byte
	bounds []int
}

var spareKeys spare.Pool[keys]

// SortByKeys fills items with their indexes, in the order of their keys, of which none may begin with another.
// Only those with equal keys get equal ranks, and they keep their order.
func SortByKeys(items []Item, appendKey func(dst []byte, index int) []byte) {
	k := spareKeys.Get()
	defer spareKeys.Put(k)
	k.text, k.bounds = k.text[:0], append(k.bounds[:0], 0)
	for i := range items {
		k.text = appendKey(k.text, i)
		items[i].Index, k.bounds = i, append(k.bounds, len(k.text))
	}
	var rank uint64
	k.sort(items, 0, &rank)
}

// sort takes items whose keys are equal in their first depth bytes, and ranks them from next on.
func (k *keys) sort(items []Item, depth int, next *uint64) {
	for i := range items {
		var chunk [rankBytes]byte
		copy(chunk[:], k.of(items[i])[depth:])
		items[i].Rank = binary.BigEndian.Uint64(chunk[:])
	}
	Sort(items, nil)
	for len(items) > 0 {
		n := 1
		for n < len(items) && items[n].Rank == items[0].Rank {
			n++
		}
		if n > 1 && len(k.of(items[0])) > depth+rankBytes {
			k.sort(items[:n], depth+rankBytes, next)
		} else {
			for i := range n {
				items[i].Rank = *next
			}
			*next++
		}
		items = items[n:]
	}
}

func (k *keys) of(item Item) []byte { return k.text[k.bounds[item.Index]:k.bounds[item.Index+1]] }
