package pgoutput

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"pgmm/internal/change"
)

const (
	leastBatchBytes = 3 << 20
	sharedBytes     = 12 << 20
	txnBytes        = 96
	// From these sizes on, a larger batch would save little.
	pressingTxns  = 256
	pressingBytes = 1 << 20
	// longestGather is about what decoding a batch takes on a busy machine.
	longestGather = 60 * time.Millisecond
)

// open counts the process's streams, which share its memory.
var open atomic.Int64

// batchBytes bounds what one call of take returns.
func batchBytes() int {
	return max(leastBatchBytes, sharedBytes/max(1, int(open.Load())))
}

// queueBytes is what is read ahead: a batch, and enough to go on with when that is taken.
func queueBytes() int { return batchBytes() + arenaBytes }

// queue lets reading run ahead of writing. Whatever gathers while the writer is
// busy is its next batch, so batches are small at rest and large under load.
type queue struct {
	mu    sync.Mutex
	txns  []*change.Txn
	bytes int
	// ends has the arenas that are free once these transactions are done with.
	ends map[*change.Txn]*arena
	// lent has those that are free once the last batch is.
	lent                 []*arena
	added, filled, taken chan struct{}
	// flowing is set while more is sure to be put at once, as within a fetched stretch.
	flowing atomic.Bool
}

func newQueue() *queue {
	return &queue{ends: map[*change.Txn]*arena{}, added: make(chan struct{}, 1), filled: make(chan struct{}, 1), taken: make(chan struct{}, 1)}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// put adds a transaction, with the arena that it ends if any, and reports whether the queue is now full.
func (q *queue) put(txn *change.Txn, ends *arena) (full bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.txns = append(q.txns, txn)
	q.bytes += txn.Size + txnBytes
	if ends != nil {
		q.ends[txn] = ends
	}
	if signal(q.added); q.bytes >= batchBytes() || !txn.Whole() || txn.CommittedAt == 0 {
		signal(q.filled)
	}
	return q.bytes >= queueBytes()
}

func (q *queue) waitForRoom(ctx context.Context) error {
	for {
		q.mu.Lock()
		full := q.bytes >= queueBytes()
		q.mu.Unlock()
		if !full {
			return nil
		}
		select {
		case <-q.taken:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (q *queue) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.txns) == 0
}

func (q *queue) pressing(urgent func(*change.Txn) bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.txns) >= pressingTxns || q.bytes >= pressingBytes || slices.ContainsFunc(q.txns, urgent)
}

// first measures the first batch: whole transactions, or one part of a large one.
// It is complete if nothing that is put later would belong to it.
func (q *queue) first() (n, size int, complete bool) {
	for most := batchBytes(); n < len(q.txns) && !complete; n++ {
		txn := q.txns[n]
		// A bare position is flushed, which a large batch need not wait for.
		if n > 0 && !txn.Whole() || txn.CommittedAt == 0 && size >= pressingBytes {
			return n, size, true
		}
		size += txn.Size + txnBytes
		complete = size >= most || !txn.Whole()
	}
	return n, size, complete
}

func (q *queue) setFlowing(flowing bool) {
	if q.flowing.Load() == flowing { // it is called for each message
		return
	}
	if q.flowing.Store(flowing); !flowing {
		signal(q.filled)
	}
}

func (q *queue) growing() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	_, _, complete := q.first()
	return !complete && q.flowing.Load()
}

// gather waits a while for a growing batch, as a small one costs twice as much for each row.
func (q *queue) gather(ctx context.Context, patience time.Duration) {
	if !q.flowing.Load() {
		return
	}
	for timeout := time.After(patience); q.growing(); {
		select {
		case <-q.filled:
		case <-timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}

// peek returns what take will, if that is certain.
func (q *queue) peek() []*change.Txn {
	q.mu.Lock()
	defer q.mu.Unlock()
	if n, _, complete := q.first(); complete {
		return slices.Clone(q.txns[:n])
	}
	return nil
}

// take returns the first batch, or nothing. The rows of the one before are then overwritten.
func (q *queue) take() []*change.Txn {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, done := range q.lent {
		done.recycle()
	}
	q.lent = nil
	n, size, _ := q.first()
	batch := slices.Clone(q.txns[:n])
	for _, txn := range batch {
		if ends := q.ends[txn]; ends != nil {
			q.lent = append(q.lent, ends)
			delete(q.ends, txn)
		}
	}
	clear(q.txns[:n])
	q.txns, q.bytes = q.txns[n:], q.bytes-size
	signal(q.taken)
	return batch
}
