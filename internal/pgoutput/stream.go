// Package pgoutput reads a replication slot as transactions.
//
// One goroutine reads and decodes, and another reports to the server, so the
// connection stays alive however long the caller takes. The server hears only
// of positions passed to Confirm. Even an idle server's progress comes as an
// empty transaction, for the caller to make durable first: a slot that is ahead
// of the caller's own record therefore always means a gap.
package pgoutput

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

const (
	reportEvery = time.Second
	// A busy server answers only at half its timeout.
	senderTimeout = "20s"
	silenceLimit  = 25 * time.Second
	// idleEvery is how often WAL with nothing in it for us is confirmed.
	idleEvery = 3 * time.Second
	// behindBy is the age from which changes count as a backlog.
	behindBy = ident.Timestamp(100_000)
)

// Stream is an open slot.
type Stream struct {
	conn   net.Conn
	queue  *queue
	ctx    context.Context //nolint:containedctx // its cause is why the stream ended
	cancel context.CancelCauseFunc
	done   sync.WaitGroup

	confirmed atomic.Uint64
	report    chan struct{}
	heard     atomic.Int64
	behind    atomic.Bool
	drained   atomic.Bool
}

// Open starts reading the publications, a list with commas, from a position on.
// It reads until ctx ends or Close is called.
func Open(ctx context.Context, dsn pg.DSN, slot, publications string, from ident.LSN) (*Stream, error) {
	s := &Stream{queue: newQueue(), report: make(chan struct{}, 1)}
	conn, err := pg.ConnectReplication(ctx, dsn, "link", pg.Settings{"wal_sender_timeout": senderTimeout},
		func(conn net.Conn) net.Conn { return pace(conn, &s.behind) })
	if err != nil {
		return nil, err
	}
	arguments := []string{"proto_version '1'", "publication_names " + pg.Literal(publications)}
	if pg.MajorVersion(conn) >= 16 {
		arguments = append(arguments, "origin 'none'")
	}
	start, stop := context.WithTimeout(ctx, silenceLimit)
	defer stop()
	if err := pglogrepl.StartReplication(start, conn, ident.Quote(slot), from, pglogrepl.StartReplicationOptions{PluginArgs: arguments}); err != nil {
		pg.Close(conn)
		return nil, err
	}
	// A PgConn cannot write while it waits to read.
	raw, err := conn.Hijack()
	if err != nil {
		pg.Close(conn)
		return nil, err
	}
	s.conn = raw.Conn
	s.heard.Store(time.Now().UnixNano())
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	s.done.Go(func() { s.cancel(s.read(raw.Frontend, from)) })
	s.done.Go(func() {
		s.cancel(s.keepAlive())
		_ = s.conn.Close() // ends the read
	})
	return s, nil
}

// Next waits for whole transactions, or for one part of a large one.
func (s *Stream) Next() ([]*change.Txn, error) {
	for {
		if batch := s.queue.take(); len(batch) > 0 {
			s.drained.Store(false)
			return batch, nil
		}
		s.drained.Store(true)
		select {
		case <-s.queue.added:
		case <-s.ctx.Done():
			return nil, context.Cause(s.ctx)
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

// reader is the state of the reading goroutine.
type reader struct {
	*Stream
	decoder
	queued, idle ident.LSN
	lastSent     ident.Timestamp // by the server's clock, like the next two
	lastQueued   ident.Timestamp
	lastNoted    ident.Timestamp
}

func (s *Stream) read(frontend *pgproto3.Frontend, from ident.LSN) error {
	r := &reader{Stream: s, queued: from}
	r.noteContact()
	for {
		message, err := frontend.Receive()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("the peer's server has been silent for %s", silenceLimit)
		} else if err != nil {
			return err
		}
		switch message := message.(type) {
		case *pgproto3.CopyData:
			if err := r.receive(message.Data); err != nil {
				return err
			}
		case *pgproto3.ErrorResponse:
			return pgconn.ErrorResponseToPgError(message)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return errors.New("the peer's server is shutting down")
		}
	}
}

func (r *reader) noteContact() {
	now := time.Now()
	r.heard.Store(now.UnixNano())
	r.lastNoted = r.lastSent
	_ = r.conn.SetReadDeadline(now.Add(silenceLimit)) // fails only once closed, as the next read will
}

func (r *reader) receive(data []byte) error {
	c := cursor{rest: data}
	kind := c.uint8()
	if kind == pglogrepl.XLogDataByteID {
		c.take(8)
	}
	position := ident.LSN(c.uint64())
	r.lastSent = ident.Timestamp(c.uint64()) //nolint:gosec // signed on the wire
	if c.failed {
		return errMalformed
	}
	if since := r.lastSent - r.lastNoted; since < 0 || since > behindBy {
		r.noteContact()
	}
	if kind == pglogrepl.PrimaryKeepaliveMessageByteID {
		return r.keepalive(position, c.uint8() != 0)
	}
	txn, err := r.decode(c.rest)
	if r.txn != nil {
		r.behind.Store(r.lastSent-r.txn.CommittedAt > behindBy)
	}
	if txn == nil || err != nil {
		return err
	}
	return r.put(txn)
}

// keepalive handles the server's word that it has sent all before position. A
// server that asks for an answer may be waiting for it to shut down.
func (r *reader) keepalive(position ident.LSN, urgent bool) error {
	if urgent {
		signal(r.report)
	}
	if r.txn != nil {
		return nil
	}
	r.behind.Store(false)
	position = max(position, r.queued)
	due := urgent || r.lastSent-r.lastQueued > ident.Timestamp(idleEvery.Microseconds())
	if !due || position == r.idle || position <= ident.LSN(r.confirmed.Load()) {
		return nil
	}
	r.idle = position
	return r.put(&change.Txn{Commit: position, End: position})
}

func (r *reader) put(txn *change.Txn) error {
	r.queued, r.lastQueued = max(r.queued, txn.End), r.lastSent
	if !r.queue.put(txn) {
		return nil
	}
	defer r.noteContact()
	return r.queue.waitForRoom(r.ctx)
}

func (s *Stream) keepAlive() error {
	ticker := time.NewTicker(reportEvery)
	defer ticker.Stop()
	for {
		var wantAnswer byte
		select {
		case <-s.ctx.Done():
			return nil
		case <-s.report:
		case <-ticker.C:
			wantAnswer = 1
		}
		update := []byte{pglogrepl.StandbyStatusUpdateByteID}
		for range 3 { // written, flushed, applied
			update = binary.BigEndian.AppendUint64(update, s.confirmed.Load())
		}
		update = binary.BigEndian.AppendUint64(update, uint64(ident.TimestampOf(time.Now()))) //nolint:gosec // signed on the wire
		frame, err := (&pgproto3.CopyData{Data: append(update, wantAnswer)}).Encode(nil)
		if err != nil {
			return err
		}
		_ = s.conn.SetWriteDeadline(time.Now().Add(silenceLimit)) // fails only once closed, as the write will
		if _, err := s.conn.Write(frame); err != nil {
			return err
		}
	}
}
