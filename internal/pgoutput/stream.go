// Package pgoutput reads a replication slot as transactions.
//
// One goroutine reads and decodes: from a WAL sender or, while far behind, by
// fetching the backlog with SQL. To change over, a stream ends with ErrReopen,
// so that its caller checks the slot and the server again.
//
// The server hears only of positions passed to Confirm. Even an idle server's
// progress comes as an empty transaction, for the caller to make durable first:
// a slot that is ahead of the caller's own record therefore always means a gap.
package pgoutput

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

const drainPoll = 10 * time.Millisecond

// Source is a slot, of which one Stream may be open at a time.
type Source struct {
	DSN  pg.DSN
	Slot string
	// Publications is a list with commas.
	Publications string
	// SpoolDir takes backlogs and the pieces of large transactions, in files without names.
	// If it is empty, all transactions are streamed, and whole.
	SpoolDir string
	// Declined hears why that is so for a while.
	Declined func(error)
	// Room, if set, returns how many bytes of temporary files the server can spare, for a fetch that may take over 2 GB.
	Room func(context.Context) int64

	// Before restUntil no backlog is fetched, and before wholeUntil no pieces are asked for.
	restUntil, wholeUntil time.Time
	// fetched is set from the end of a backlog until a sender has been tried.
	fetched bool
	// fit is how many messages make a stretch, as the last fetch has shown.
	fit      int64
	patience patience
}

// Stream is an open slot.
type Stream struct {
	*Source
	queue  *queue
	ctx    context.Context //nolint:containedctx // its cause is why the stream ended
	cancel context.CancelCauseFunc
	done   sync.WaitGroup

	confirmed atomic.Uint64
	report    chan struct{}
	heard     atomic.Int64
	drained   atomic.Bool

	// Only the reading goroutine uses these.
	assembler *assembler
	inquiry   inquiry
	queued    ident.LSN
}

// ErrReopen ends a stream that is better read the other way.
var ErrReopen = errors.New("the stream is to be opened again")

// A feed queues transactions until it fails.
type feed func() error

// Open starts reading from a position on. It reads until ctx ends or Close is called.
// It takes over conn, which is from Connect.
func (source *Source) Open(ctx context.Context, conn *pgx.Conn, from ident.LSN) (*Stream, error) {
	s := &Stream{Source: source, queue: newQueue(), report: make(chan struct{}, 1), queued: from}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	s.inquiry.dsn = source.DSN
	s.assembler = newAssembler(source.SpoolDir, func(p *pieces, at ident.Timestamp) (fate, error) { return s.inquiry.ask(s.ctx, p, at) })
	s.noteContact()
	read, err := s.claim(conn, !source.fetched && source.mayFetch())
	if source.fetched = false; read == nil {
		if pg.Close(conn); err == nil {
			read, err = s.openSender()
		}
	}
	if err != nil {
		s.cancel(err)
		return nil, err
	}
	s.done.Go(func() {
		open.Add(1)
		defer open.Add(-1)
		defer s.assembler.discard()
		defer s.inquiry.close()
		s.cancel(read())
	})
	return s, nil
}

// filtersEchoes reports whether a server can leave out what has an origin.
func filtersEchoes(major int) bool { return major >= 16 }

// options are the plugin's, as names and values in turn.
func (source *Source) options(major int) []string {
	options := []string{"proto_version", "2", "publication_names", source.Publications}
	if source.SpoolDir != "" && time.Now().After(source.wholeUntil) {
		options = append(options, "streaming", "on")
	}
	if filtersEchoes(major) {
		options = append(options, "origin", "none")
	}
	return options
}

// Next waits for whole transactions, or for one part of a large one. They are valid until its next call.
func (s *Stream) Next() ([]*change.Txn, error) {
	for {
		ended := context.Cause(s.ctx)
		s.drained.Store(false)
		s.queue.gather(s.ctx, longestGather)
		if batch := s.queue.take(); len(batch) > 0 {
			return batch, nil
		} else if ended != nil {
			return nil, ended
		}
		s.drained.Store(true)
		select {
		case <-s.queue.added:
		case <-s.ctx.Done():
		}
	}
}

// Peek waits until what Next will return is certain, as it is behind a backlog.
// It returns nil once ctx has ended, and must have returned before Next is called.
func (s *Stream) Peek(ctx context.Context) []*change.Txn {
	for {
		if batch := s.queue.peek(); batch != nil {
			return batch
		}
		select {
		case <-s.queue.filled:
		case <-ctx.Done():
			return nil
		}
	}
}

// Linger lets transactions gather for a while, unless many wait or one is urgent.
func (s *Stream) Linger(d time.Duration, urgent func(*change.Txn) bool) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	for !s.queue.pressing(urgent) {
		select {
		case <-s.queue.added:
		case <-timer.C:
			return
		case <-s.ctx.Done():
			return
		}
	}
}

// Confirm lets the server forget all before a position.
func (s *Stream) Confirm(position ident.LSN) {
	s.confirmed.Store(uint64(position))
	signal(s.report)
}

// Heard returns when the server last sent anything.
func (s *Stream) Heard() time.Time { return time.Unix(0, s.heard.Load()) }

// Drained reports whether the caller has dealt with all that has arrived, and waits for more.
func (s *Stream) Drained() bool { return s.drained.Load() }

// Close ends the stream.
func (s *Stream) Close() {
	s.cancel(net.ErrClosed)
	s.done.Wait()
}

func (s *Stream) noteContact() { s.heard.Store(time.Now().UnixNano()) }

// put queues a transaction, and then waits for room for the next.
func (s *Stream) put(txn *change.Txn) error {
	s.queued = max(s.queued, txn.End)
	ends := s.assembler.left
	if s.assembler.left = nil; !s.queue.put(txn, ends) {
		return nil
	}
	return s.queue.waitForRoom(s.ctx)
}

// awaitDrained returns once the caller has dealt with all that was queued.
func (s *Stream) awaitDrained(ctx context.Context) error {
	for !s.queue.empty() || !s.drained.Load() {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(drainPoll):
		}
	}
	return nil
}
