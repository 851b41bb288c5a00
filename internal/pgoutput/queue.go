package pgoutput

import (
	"context"
	"slices"
	"sync"

	"pgmm/internal/change"
)

const (
	// batchBytes bounds what one call of take returns, and queueBytes what is read ahead.
	batchBytes = 8 << 20
	queueBytes = 12 << 20
	txnBytes   = 96
	// From these sizes on, a larger batch would save little.
	pressingTxns  = 256
	pressingBytes = 1 << 20
)

// queue lets reading run ahead of writing. Whatever gathers while the writer is
// busy is its next batch, so batches are small at rest and large under load.
type queue struct {
	mu           sync.Mutex
	txns         []*change.Txn
	bytes        int
	added, taken chan struct{}
}

func newQueue() *queue {
	return &queue{added: make(chan struct{}, 1), taken: make(chan struct{}, 1)}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// put adds a transaction and reports whether the queue is now full.
func (q *queue) put(txn *change.Txn) (full bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.txns = append(q.txns, txn)
	q.bytes += txn.Size + txnBytes
	signal(q.added)
	return q.bytes >= queueBytes
}

func (q *queue) waitForRoom(ctx context.Context) error {
	for {
		q.mu.Lock()
		full := q.bytes >= queueBytes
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

// take returns whole transactions, or one part of a large one, or nothing.
func (q *queue) take() []*change.Txn {
	q.mu.Lock()
	defer q.mu.Unlock()
	n, size := 0, 0
	for n < len(q.txns) && (n == 0 || size < batchBytes && q.txns[0].Whole() && q.txns[n].Whole()) {
		size += q.txns[n].Size + txnBytes
		n++
	}
	batch := append([]*change.Txn(nil), q.txns[:n]...)
	clear(q.txns[:n])
	q.txns, q.bytes = q.txns[n:], q.bytes-size
	signal(q.taken)
	return batch
}
