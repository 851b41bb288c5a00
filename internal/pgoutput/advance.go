package pgoutput

// While a backlog is fetched the slot is moved with SQL, which reads the WAL from its restart
// point on. That takes the restart point only a little beyond where the slot stood before, so all
// would be read twice. A sender takes a position without reading, and so is told of it first.
// The slot is valid after either step, as both name only what the caller has confirmed.

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

const (
	// The slot is moved every advanceEvery if that frees advanceBytes, and else every advanceAtLatest.
	advanceEvery    = 5 * time.Second
	advanceAtLatest = 30 * time.Second
	advanceBytes    = 256 << 20

	// Telling a sender takes about announceTrips round trips, and a server reads a byte of WAL in about readPerByte.
	announceTrips = 7
	readPerByte   = time.Nanosecond
	// announceLimit ends well before the fetching connection counts as silent.
	announceLimit = SilenceLimit / 2
)

func (b *backlog) advanceUntil(ctx context.Context, applied <-chan struct{}) error {
	for {
		select {
		case <-applied:
			return b.handOver(ctx)
		case <-time.After(reportEvery):
			if err := b.advance(ctx); err != nil {
				return err
			}
		}
	}
}

// advance lets the server drop the WAL that is confirmed.
func (b *backlog) advance(ctx context.Context) error {
	confirmed, since := ident.LSN(b.confirmed.Load()), time.Since(b.advancedAt)
	if confirmed <= b.advanced || since < advanceEvery || since < advanceAtLatest && confirmed-b.advanced < advanceBytes {
		return b.stayAlive(ctx)
	}
	b.announce(ctx, confirmed)
	return b.moveSlot(ctx, confirmed)
}

// handOver leaves the sender little to read again, which it does slowly.
func (b *backlog) handOver(ctx context.Context) error {
	confirmed := ident.LSN(b.confirmed.Load())
	if !b.announce(ctx, confirmed) {
		if err := b.moveSlot(ctx, confirmed); err != nil {
			return err
		}
	}
	return b.moveSlot(ctx, confirmed)
}

// stayAlive keeps the server from taking us for frozen while the caller waits.
func (b *backlog) stayAlive(ctx context.Context) error {
	if time.Since(b.pingedAt) < advanceEvery || time.Since(b.locatedAt) < advanceEvery {
		return nil
	}
	return b.ping(ctx)
}

func (b *backlog) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, SilenceLimit)
	defer cancel()
	b.pingedAt = time.Now()
	return b.conn.Ping(ctx)
}

func (b *backlog) moveSlot(ctx context.Context, to ident.LSN) error {
	ctx, cancel := context.WithTimeout(ctx, SilenceLimit)
	defer cancel()
	_, err := b.conn.Exec(ctx, `
		SELECT pg_replication_slot_advance(slot_name, goal) FROM pg_replication_slots, CAST($2::text AS pg_lsn) goal
		WHERE slot_name = $1 AND (confirmed_flush_lsn < goal OR confirmed_flush_lsn = goal AND goal - restart_lsn >= $3)`,
		b.Slot, to.String(), leastBacklog)
	b.advanced, b.advancedAt = to, time.Now()
	return err
}

// announce reports whether a sender has taken a position. It asks none if the server would read
// up to there sooner. A failure costs only time, or else fails the move that follows.
func (b *backlog) announce(ctx context.Context, to ident.LSN) bool {
	if to < b.advanced+leastBacklog || b.ping(ctx) != nil {
		return false
	}
	reading := time.Duration(to-b.advanced) * readPerByte //nolint:gosec // a backlog's size
	return announceTrips*time.Since(b.pingedAt) < reading && b.tellSender(ctx, to) == nil
}

// tellSender starts a sender, confirms a position and stops it in one write, so it decodes nothing.
func (b *backlog) tellSender(ctx context.Context, position ident.LSN) error {
	ctx, cancel := context.WithTimeout(ctx, announceLimit)
	defer cancel()
	conn, err := b.connectSender(ctx, unwrapped)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	// A server that was put back from a snapshot has the slot too, but not its copy.
	copies, err := conn.Exec(ctx, "SELECT 1 FROM pg_replication_slots WHERE slot_name = "+pg.Literal(CopyOf(b.Slot))+
		" AND active_pid = "+strconv.FormatUint(uint64(b.conn.PgConn().PID()), 10)).ReadAll()
	if err != nil || len(copies[0].Rows) == 0 {
		return cmp.Or(err, errNoCopy)
	}
	start := fmt.Sprintf("START_REPLICATION SLOT %s LOGICAL %s (%s)", ident.Quote(b.Slot), position, strings.Join(b.pluginArguments(pg.MajorVersion(conn)), ", "))
	conn.Frontend().SendQuery(&pgproto3.Query{String: start})
	conn.Frontend().Send(statusUpdate(position, false))
	conn.Frontend().Send(&pgproto3.CopyDone{})
	return receiveRows(ctx, conn, func([][]byte) error { return nil })
}

func unwrapped(conn net.Conn) net.Conn { return conn }
