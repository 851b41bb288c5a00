package pgoutput

import (
	"slices"
	"testing"

	"pgmm/internal/change"
)

func TestBarePositionIsKeptOutOfALargeBatch(t *testing.T) {
	for size, want := range map[int][]int{100: {3}, pressingBytes: {1, 2}} {
		q := newQueue()
		q.put(&change.Txn{CommittedAt: 1, Commit: 1, End: 2, Size: size}, nil)
		q.put(&change.Txn{Commit: 3, End: 3}, nil)
		q.put(&change.Txn{CommittedAt: 2, Commit: 3, End: 4, Size: 100}, nil)
		var got []int
		for !q.empty() {
			got = append(got, len(q.take()))
		}
		if !slices.Equal(got, want) {
			t.Errorf("behind %d bytes: batches of %v, want %v", size, got, want)
		}
	}
}
