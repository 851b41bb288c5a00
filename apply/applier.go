package apply

import (
	"context"
	"errors"
	"fmt"
	"time"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/problem"
)

const (
	// thoroughChanges bounds a batch whose rows are all compared with each other.
	thoroughChanges = 1000
	// flushEvery is how long commits may stay unflushed, and so unconfirmed.
	flushEvery = time.Second
	// patience is how long a wait for a lock or the clock goes unreported.
	patience = 10 * time.Second
	// backlogBytes is the size of a batch from which another is likely to be waiting.
	backlogBytes = 1 << 20
	// largeLockWaits starts a large transaction with a long wait, as it is costly to redo.
	largeLockWaits = 5
)

// errAgain means that a large transaction was rolled back, and must be passed
// in again from its first part.
var errAgain = errors.New("a large transaction must start again")

// stuckError is a transaction that fails by itself.
type stuckError struct {
	txn *change.Txn
	err error
}

func (e *stuckError) Error() string { return e.err.Error() }
func (e *stuckError) Unwrap() error { return e.err }

// applier turns one author's transactions into local ones, of a size that
// commits. It outlives its sessions, to remember what failed.
type applier struct {
	session *Session
	author  ident.NodeID
	source  conflict.Source
	// waiting, if set, hears why nothing moves. committed hears of each commit,
	// and beforeCommit may add to it.
	waiting      func(*problem.Problem)
	committed    func(ctx context.Context, txns []*change.Txn, flushed bool) error
	beforeCommit func(context.Context, *Tx) error
	// skip is the transaction to set aside, if any.
	skip *skipRequest
	// draft, if set, serves the next attempt if it is of that batch.
	draft *draft

	most         int    // transactions in a batch; 0 is any number
	effort       effort // holds until the stream is past failedAt
	failedAt     ident.LSN
	failingSince time.Time
	flushedAt    time.Time
	contended    bool // as the last commit was
	large        *Tx  // open between the parts of a large transaction
	waker        waker
}

// apply commits whole transactions, or takes the next part of a large one.
func (a *applier) apply(ctx context.Context, txns []*change.Txn) error {
	for len(txns) > 0 {
		batch := txns[:a.batchSize(txns)]
		if err := a.holdBack(ctx, batch[0]); err != nil {
			return err
		}
		done, err := a.attempt(ctx, batch)
		if done != nil && a.committed != nil {
			if err := a.committed(ctx, batch, !done.lazy); err != nil {
				return err
			}
		}
		if err == nil {
			txns = txns[len(batch):]
			continue
		}
		if a.session.conn.IsClosed() || ctx.Err() != nil {
			return err
		}
		a.failedAt = batch[0].Commit
		retry := a.effort.raise(err)
		if len(batch) > 1 || !retry { // only a transaction that is alone, and may yet succeed, holds up writers
			a.effort.crowd.forget()
		}
		if len(batch) > 1 && (!retry || isLockWait(err)) {
			a.most, a.effort.races = len(batch)/2, 0
		} else if !retry {
			a.effort.races = 0
			return &stuckError{txn: batch[0], err: err}
		}
		if err := a.backOff(ctx, err); err != nil {
			return err
		}
		if batch[0].Part > 0 {
			return errAgain
		}
	}
	return nil
}

func (a *applier) batchSize(txns []*change.Txn) int {
	n, changes := 1, len(txns[0].Changes)
	alone := a.skip != nil || !txns[0].Whole() || standsAlone(txns[0])
	for !alone && n < len(txns) && n != a.most && txns[n].Whole() && !standsAlone(txns[n]) {
		if changes += len(txns[n].Changes); a.effort.care == thorough && changes > thoroughChanges {
			break
		}
		n++
	}
	return n
}

// backOff pauses after a failure that has lasted, since a worker's request for
// a lock holds up the applications that queue behind it.
func (a *applier) backOff(ctx context.Context, cause error) error {
	if a.failingSince.IsZero() {
		a.failingSince = time.Now()
	}
	failing := time.Since(a.failingSince)
	if failing > patience && a.waiting != nil && isLockWait(cause) {
		a.waiting(&problem.Problem{
			What: "local transactions hold rows or tables that the peer's changes need: " + cause.Error(),
			Fix:  "end the transaction that has been open longest: see pg_stat_activity. If slow ones keep overlapping, stop them for a moment",
		})
	}
	return sleep(ctx, min((failing-time.Second)/4, time.Second))
}

// attempt returns the local transaction once it has committed.
func (a *applier) attempt(ctx context.Context, batch []*change.Txn) (committed *Tx, err error) {
	tx, last := a.large, batch[len(batch)-1]
	d := a.draft.of(batch)
	if a.large, a.draft = nil, nil; tx == nil {
		if last.Part > 0 {
			return nil, fmt.Errorf("part %d of a transaction came without those before it", last.Part)
		}
		if tx, err = a.begin(ctx, batch); err != nil {
			return nil, err
		}
	}
	// An attempt after a failure may do nothing but wait for a lock.
	if last.Part > 0 || a.failingSince.IsZero() && change.SizeOf(batch) >= backlogBytes {
		defer a.waker.hold(ctx, a.session.dsn)()
	}
	defer func() {
		if a.large == nil {
			tx.Rollback(ctx)
		}
	}()
	if a.skip != nil && last.Commit == a.skip.commit && last.CommittedAt != 0 {
		err = tx.setAside(ctx, last, a.skip.reason)
	} else {
		err = tx.apply(ctx, batch, d)
	}
	if err != nil {
		return nil, err
	}
	if last.End == 0 {
		a.large = tx
		return nil, nil
	}
	if err := a.commit(ctx, tx, batch); err != nil {
		return nil, err
	}
	return tx, nil
}

func (a *applier) commit(ctx context.Context, tx *Tx, batch []*change.Txn) error {
	if a.beforeCommit != nil {
		if err := a.beforeCommit(ctx, tx); err != nil {
			return err
		}
	}
	// Someone may be waiting for a barrier, a skip or a bare position.
	tx.lazy = a.committed != nil && a.skip == nil && time.Since(a.flushedAt) < flushEvery &&
		batch[len(batch)-1].CommittedAt != 0 && !hasMessage(batch, kindBarrier)
	if err := tx.Commit(ctx); err != nil {
		return err
	}
	if a.contended = tx.contended; !tx.lazy {
		a.flushedAt = time.Now()
	}
	if a.most = 2 * a.most; a.most > 1<<20 {
		a.most = 0
	}
	if batch[len(batch)-1].End > a.failedAt {
		a.effort, a.failingSince = effort{}, time.Time{}
	}
	return nil
}

// begin waits until the local clock has passed the batch, so that whatever is
// written here after it has a greater version.
func (a *applier) begin(ctx context.Context, batch []*change.Txn) (*Tx, error) {
	var latest ident.Timestamp
	for _, txn := range batch {
		latest = max(latest, txn.CommittedAt)
	}
	e := a.effort
	if !batch[0].Whole() {
		e.lockWaits += largeLockWaits
	}
	for {
		tx, err := a.session.begin(ctx, e)
		if err != nil {
			return nil, err
		}
		ahead := latest.Time().Sub(tx.began.Time())
		if ahead < 0 {
			tx.author, tx.source = a.author, a.source
			return tx, nil
		}
		tx.Rollback(ctx)
		if ahead > patience && a.waiting != nil {
			a.waiting(&problem.Problem{
				What: fmt.Sprintf("the peer's changes are stamped %s ahead of this server's clock", ahead.Round(time.Second)),
				Why:  "they are applied only once that time has come here",
				Fix:  "synchronize the servers' clocks",
			})
		}
		if err := sleep(ctx, min(ahead, time.Second)); err != nil {
			return nil, err
		}
	}
}

// abandon rolls back a large transaction whose other parts will not come.
func (a *applier) abandon(ctx context.Context) {
	if a.large != nil {
		a.large.Rollback(ctx)
		a.large = nil
	}
	a.waker.close()
}

// replay applies what feed passes on, and has it start again when that is needed.
func (a *applier) replay(ctx context.Context, feed func(apply func([]*change.Txn) error) error) error {
	defer a.abandon(ctx)
	for {
		err := feed(func(txns []*change.Txn) error { return a.apply(ctx, txns) })
		if err == nil && a.large != nil {
			return errors.New("the last part of a large transaction is missing")
		}
		if !errors.Is(err, errAgain) {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
