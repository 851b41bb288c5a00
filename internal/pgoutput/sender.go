package pgoutput

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"slices"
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
	// idleEvery is how often WAL with nothing in it for us is confirmed.
	idleEvery = 3 * time.Second
	// From behindBy on, changes are read in large pieces, and from farBehindBy on perhaps fetched.
	behindBy    = ident.Timestamp(100_000)
	farBehindBy = ident.Timestamp(5_000_000)
)

// sender is a connection to a WAL sender. A goroutine of its own reports to
// the server, so that it stays alive however long the caller takes.
type sender struct {
	*Stream
	conn     net.Conn
	frontend *pgproto3.Frontend
	behind   atomic.Bool
	// hijacked is set once the driver, which has deadlines of its own, has let go.
	hijacked atomic.Bool

	idle       ident.LSN
	lastSent   ident.Timestamp // by the server's clock, like the next two
	lastQueued ident.Timestamp
	// lastLook is when it began, or last looked for a backlog.
	lastLook ident.Timestamp
}

func (source *Source) connectSender(ctx context.Context, wrap func(net.Conn) net.Conn) (*pgconn.PgConn, error) {
	return pg.ConnectReplication(ctx, source.DSN, "link", pg.Settings{"wal_sender_timeout": senderTimeout}, wrap)
}

func (source *Source) pluginArguments(major int) (arguments []string) {
	for option := range slices.Chunk(source.options(major), 2) {
		arguments = append(arguments, option[0]+" "+pg.Literal(option[1]))
	}
	return arguments
}

func (s *Stream) openSender() (feed, error) {
	r := &sender{Stream: s}
	conn, err := s.connectSender(s.ctx, func(conn net.Conn) net.Conn { return watchedConn{pace(conn, &r.behind), r} })
	if err != nil {
		return nil, err
	}
	s.inquiry.echoes = !filtersEchoes(pg.MajorVersion(conn))
	options := pglogrepl.StartReplicationOptions{PluginArgs: s.pluginArguments(pg.MajorVersion(conn))}
	start, stop := context.WithTimeout(s.ctx, SilenceLimit)
	defer stop()
	if err := pglogrepl.StartReplication(start, conn, ident.Quote(s.Slot), s.queued, options); err != nil {
		pg.Close(conn)
		return nil, err
	}
	// A PgConn cannot write while it waits to read.
	raw, err := conn.Hijack()
	if err != nil {
		pg.Close(conn)
		return nil, err
	}
	r.conn, r.frontend = raw.Conn, raw.Frontend
	r.hijacked.Store(true)
	return r.run, nil
}

func (r *sender) run() error {
	r.done.Go(func() {
		r.cancel(r.keepAlive())
		_ = r.conn.Close() // ends the read
	})
	r.done.Go(func() { r.cancel(r.watchForShutdown()) })
	err := r.read()
	refused := r.assembler.current != nil && errors.As(err, new(*pgconn.PgError))
	if r.ctx.Err() != nil || errors.Is(err, ErrReopen) || !refused && !errors.Is(err, errPieces) {
		return err
	}
	r.wholeUntil = time.Now().Add(restAfterFailure)
	r.Declined(err)
	return ErrReopen
}

func (r *sender) read() error {
	for {
		message, err := r.frontend.Receive()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = silentFor(r.patience.after(r.queued))
			r.patience.ranOut(r.queued)
			return err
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
			return errShutdown
		}
	}
}

func (r *sender) extendDeadline() {
	r.noteContact()
	_ = r.conn.SetReadDeadline(time.Now().Add(r.patience.after(r.queued))) // fails only once closed, as the next read will
}

func (r *sender) receive(data []byte) error {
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
	if kind == pglogrepl.PrimaryKeepaliveMessageByteID {
		return r.keepalive(position, c.uint8() != 0)
	}
	err := r.assembler.take(c.rest, r.deliver)
	if open := r.assembler.txn; open != nil {
		r.behind.Store(r.lastSent-open.CommittedAt > behindBy)
	} else if r.assembler.current != nil {
		r.behind.Store(true)
	}
	return err
}

func (r *sender) deliver(txn *change.Txn) error {
	if err := r.put(txn); err != nil {
		return err
	}
	return r.lookForBacklog(txn)
}

// lookForBacklog gives a new sender time to make up for its own start.
func (r *sender) lookForBacklog(last *change.Txn) error {
	if r.lastLook == 0 {
		r.lastLook = r.lastSent
	}
	if last.End == 0 || r.lastSent-last.CommittedAt < farBehindBy || r.lastSent-r.lastLook < 2*farBehindBy || r.assembler.holds() {
		return nil
	}
	r.lastLook = r.lastSent
	if r.findBacklog() {
		// Until then the slot stays in use, or the peer would take us for absent.
		return cmp.Or(r.awaitDrained(r.ctx), ErrReopen)
	}
	return nil
}

// keepalive handles the server's word that it has sent all before position. A
// server that asks for an answer may be waiting for it to shut down.
func (r *sender) keepalive(position ident.LSN, urgent bool) error {
	if urgent {
		signal(r.report)
	}
	if !r.assembler.between() {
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

func (r *sender) put(txn *change.Txn) error {
	r.lastQueued = r.lastSent
	return r.Stream.put(txn)
}

func (r *sender) keepAlive() error {
	ticker := time.NewTicker(reportEvery)
	defer ticker.Stop()
	for {
		var wantAnswer bool
		select {
		case <-r.ctx.Done():
			return nil
		case <-r.report:
		case <-ticker.C:
			wantAnswer = true
		}
		frame, err := statusUpdate(ident.LSN(r.confirmed.Load()), wantAnswer).Encode(nil)
		if err != nil {
			return err
		}
		_ = r.conn.SetWriteDeadline(time.Now().Add(SilenceLimit)) // fails only once closed, as the write will
		if _, err := r.conn.Write(frame); err != nil {
			return err
		}
	}
}

func statusUpdate(confirmed ident.LSN, wantAnswer bool) *pgproto3.CopyData {
	update := []byte{pglogrepl.StandbyStatusUpdateByteID}
	for range 3 { // written, flushed, applied
		update = binary.BigEndian.AppendUint64(update, uint64(confirmed))
	}
	update = binary.BigEndian.AppendUint64(update, uint64(ident.TimestampOf(time.Now()))) //nolint:gosec // signed on the wire
	if wantAnswer {
		return &pgproto3.CopyData{Data: append(update, 1)}
	}
	return &pgproto3.CopyData{Data: append(update, 0)}
}
