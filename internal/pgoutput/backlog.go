package pgoutput

// A WAL sender makes a system call for each record that it reads and each
// message that it sends, which is most of its work. The SQL interface makes
// neither, but answers only when it has read all that was asked for. So a
// backlog is fetched in stretches, each while the one before it is applied.
//
// Fetching moves a slot on, so it uses a temporary copy, which ends with the
// connection. The slot itself moves only to what the caller has confirmed, and
// a crash at any point loses nothing. Whatever fails, a sender takes over.
//
// A stretch that ends inside a large transaction is fetched again, to a later
// end, from a new copy: the server would spill what the old has passed.

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// In bytes of WAL.
const (
	// leastBacklog is what it pays to fetch.
	leastBacklog = 32 << 20
	mostStretch  = 512 << 20
	// A stretch for a large transaction takes in all of a backlog up to mostAtOnce,
	// or up to mostOfFew if that has few transactions and the server has room.
	mostAtOnce = 2 << 30
	mostOfFew  = 8 << 30
	// Each fetch first reads again from the slot's restart point. From mostReread on,
	// as behind a long transaction, a sender does better.
	mostReread = 2 * mostStretch
	// With more than busyBytes for each transaction, WAL is of bulk changes, or what the peer has applied itself.
	busyBytes = 64 << 10
)

// sparseRatio is the WAL for each byte fetched from which it yields next to nothing, as inside a huge transaction.
const sparseRatio = 1000

// CopyOf names the temporary copy of a slot, which exists while its backlog is fetched.
func CopyOf(slot string) string { return slot + "_backlog" }

type backlog struct {
	*Stream
	conn  *pgx.Conn
	spool *spool

	advanced   ident.LSN
	advancedAt time.Time
	pingedAt   time.Time
	// located is what the server last said of the copy.
	located   whereabouts
	locatedAt time.Time
	// endsAtCommit means that no bare position follows the last transaction. Only
	// after one is the caller sure to confirm, which the hand-over needs.
	endsAtCommit bool
}

// rewind puts the copy back to a position that the slot has not passed.
func (b *backlog) rewind(ctx context.Context, to ident.LSN) error {
	ctx, cancel := context.WithTimeout(ctx, SilenceLimit)
	defer cancel()
	if _, err := b.conn.Exec(ctx, `SELECT pg_drop_replication_slot($1)`, CopyOf(b.Slot)); err != nil {
		return err
	}
	_, err := b.conn.Exec(ctx, `SELECT pg_replication_slot_advance(slot_name, $3::text::pg_lsn) FROM pg_copy_logical_replication_slot($1, $2, true)`,
		b.Slot, CopyOf(b.Slot), to.String())
	return err
}

// run keeps the copy until all is applied: by it the peer knows that we are not absent.
func (b *backlog) run() error {
	defer pg.Close(b.conn)
	applied := make(chan struct{})
	both, ctx := errgroup.WithContext(b.ctx)
	both.Go(func() error {
		err := b.fetchAll(ctx)
		if b.spool.end(); err != nil {
			return err
		}
		return b.advanceUntil(ctx, applied)
	})
	both.Go(func() error {
		defer close(applied)
		if err := b.spool.replay(ctx, b.decodeAndPut, b.passTo); err != nil {
			return err
		}
		if b.endsAtCommit {
			if err := b.putPosition(b.queued); err != nil {
				return err
			}
		}
		return b.awaitDrained(ctx)
	})
	b.decline(both.Wait())
	b.spool.discard()
	return ErrReopen
}

func (b *backlog) decodeAndPut(message []byte) error {
	b.endsAtCommit = false
	b.queue.setFlowing(true)
	return b.assembler.take(message, b.putOnce)
}

// putOnce leaves out what a stretch has for the second time, after a rewind.
func (b *backlog) putOnce(txn *change.Txn) error {
	if txn.Commit < b.queued {
		return nil
	}
	return b.put(txn)
}

// passTo moves the position to the end of a stretch.
func (b *backlog) passTo(end ident.LSN) error {
	if !b.assembler.between() {
		return errMalformed
	}
	b.assembler.discard()
	defer b.queue.setFlowing(false)
	if b.endsAtCommit = end == b.queued; end <= b.queued {
		return nil
	}
	return b.putPosition(end)
}

func (b *backlog) putPosition(end ident.LSN) error {
	return b.put(&change.Txn{Commit: end, End: end})
}

// fetchAll fetches up to where the WAL ended when it began, and on for as long as
// applications have written another backlog meanwhile.
func (b *backlog) fetchAll(ctx context.Context) error {
	var goal, last whereabouts
	var got extent
	var messages int64
	for reached, sparse := false, false; ; {
		for !b.spool.hasRoom(ctx, reportEvery) {
			if err := errors.Join(ctx.Err(), b.advance(ctx)); err != nil {
				return err
			}
		}
		if err := b.advance(ctx); err != nil {
			return err
		}
		at, err := b.locate(ctx)
		if err != nil || at.fetched-at.restart >= mostReread {
			return err
		}
		if reached && !at.busySince(goal) {
			b.fetched = true
			return nil
		}
		if reached || goal.flushed == 0 {
			goal = at
		}
		if sparse && at.insideHuge(last) {
			b.Rest() // a sender reads it only once
			return nil
		}
		last = at
		limit := at.aroundLarge(at.next(goal.flushed, messages, b.fit), got, goal.flushed)
		if got, err = b.fetchWithinReach(ctx, at, goal, limit); got.end == 0 {
			return err
		}
		messages, b.fit = messages+got.messages, cmp.Or(got.fit(), b.fit)
		reached, sparse = got.end >= goal.flushed || got.end == at.fetched, got.sparseFrom(at.fetched)
	}
}

// fetchWithinReach fetches the next stretch, and longer ones while that ends inside
// a large transaction. It returns one without an end if a sender is to go on.
func (b *backlog) fetchWithinReach(ctx context.Context, at, aim whereabouts, limit extent) (extent, error) {
	goal := aim.flushed
	got, err := b.fetch(ctx, at, limit, aim)
	if err != nil && ctx.Err() == nil {
		b.fit = limit.messages/shrinkage + 1
	}
	for tried := ident.LSN(0); err == nil && at.farther(got, goal) > tried; {
		if tried = at.farther(got, goal); !b.mayFill(ctx, tried-at.fetched) {
			break
		}
		if err = b.rewind(ctx, at.fetched); err == nil {
			got, err = b.fetch(ctx, at, extent{end: tried, messages: math.MaxInt32, large: true}, aim)
		}
	}
	if err != nil {
		return extent{}, err
	}
	if got.endsAmongPieces(goal) {
		b.Rest() // a sender reads it only once
		return extent{}, nil
	}
	return got, nil
}

func (source *Source) mayFill(ctx context.Context, bytes ident.LSN) bool {
	return bytes <= mostAtOnce || source.Room != nil && int64(bytes) <= source.Room(ctx) //nolint:gosec // at most mostOfFew
}
