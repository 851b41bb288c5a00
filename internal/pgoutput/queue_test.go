package pgoutput

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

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

func TestABatchGathersWhileMoreIsFlowing(t *testing.T) {
	const soon, patience = time.Second, time.Minute
	for name, c := range map[string]struct {
		then   func(*queue)
		waited time.Duration
	}{
		"until it is full":    {func(q *queue) { q.put(&change.Txn{CommittedAt: 1, End: 3, Size: batchBytes()}, nil) }, soon},
		"until a part comes":  {func(q *queue) { q.put(&change.Txn{CommittedAt: 1}, nil) }, soon},
		"until the flow ends": {func(q *queue) { q.setFlowing(false) }, soon},
		"but not without end": {func(q *queue) { q.put(&change.Txn{CommittedAt: 1, End: 3}, nil) }, patience},
	} {
		synctest.Test(t, func(t *testing.T) {
			q, began := newQueue(), time.Now()
			q.put(&change.Txn{CommittedAt: 1, End: 2}, nil)
			q.gather(t.Context(), patience) // nothing is flowing yet
			q.setFlowing(true)
			time.AfterFunc(soon, func() { c.then(q) })
			if q.gather(t.Context(), patience); time.Since(began) != c.waited {
				t.Errorf("%s: waited %s, want %s", name, time.Since(began), c.waited)
			}
		})
	}
}
