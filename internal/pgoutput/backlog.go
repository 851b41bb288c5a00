package pgoutput

// A WAL sender makes a system call for each record that it reads and each
// message that it sends, which is most of its work. The SQL interface makes
// neither, but answers only when it has read all that was asked for. So a
// backlog is fetched in stretches, each while the one before it is applied.
//
// Fetching moves a slot on, so it uses a temporary copy, which ends with the
// connection. The slot itself moves only to what the caller has confirmed, and
// a crash at any point loses nothing. Whatever fails, a sender takes over.

import (
	"cmp"
	"context"
	"errors"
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
	// Each fetch first reads again from the slot's restart point. From mostReread on,
	// as behind a long transaction, a sender does better.
	mostReread = 2 * mostStretch
	// With more than busyBytes for each transaction, new WAL is likely to be what the peer has applied itself.
	busyBytes = 64 << 10
)

// sparseRatio is the WAL for each byte fetched from which it yields next to nothing, as inside a huge transaction.
const sparseRatio = 1000

const (
	// advanceEvery is how often the slot is moved, which reads WAL too.
	advanceEvery = 5 * time.Second
	// restAfterFailure keeps a failing fetch from holding up the link.
	restAfterFailure = time.Minute
	// tempFileKB bounds the file in which the server gathers a stretch.
	tempFileKB = 2 << 20
)

// CopyOf names the temporary copy of a slot, which exists while its backlog is fetched.
func CopyOf(slot string) string { return slot + "_backlog" }

type backlog struct {
	*Stream
	conn  *pgx.Conn
	spool *spool

	advanced   ident.LSN
	advancedAt time.Time
}

// findBacklog returns a connection if there is a backlog that may be fetched.
// Earlier minor releases can move a slot past catalog rows that it still needs.
func (s *Stream) findBacklog() *pgx.Conn {
	if s.SpoolDir == "" || time.Now().Before(s.restUntil) {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.ctx, silenceLimit)
	defer cancel()
	conn, err := pg.ConnectBulk(ctx, s.DSN, "link", pg.Settings{"client_connection_check_interval": "1s"})
	if err != nil {
		return nil // a sender will say why
	}
	found, err := conn.Exec(ctx, `
		SELECT FROM pg_replication_slots, CAST(current_setting('server_version_num') AS integer) version
		WHERE slot_name = $1 AND pg_current_wal_flush_lsn() - $2::text::pg_lsn >= $3 AND $2::text::pg_lsn - restart_lsn < $4
		  AND version % 100 >= CASE version / 10000 WHEN 15 THEN 13 WHEN 16 THEN 9 WHEN 17 THEN 5 ELSE 0 END`,
		s.Slot, s.queued.String(), leastBacklog, int64(mostReread))
	if err != nil || found.RowsAffected() == 0 {
		s.decline(err)
		pg.Close(conn)
		return nil
	}
	return conn
}

// openBacklog returns nil unless there is a backlog and a slot to fetch it with.
func (s *Stream) openBacklog() feed {
	conn := s.findBacklog()
	if conn == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.ctx, silenceLimit)
	defer cancel()
	_, err := conn.Exec(ctx, `
		SELECT pg_replication_slot_advance(slot_name, $3::text::pg_lsn),
		       (SELECT set_config(name, $4::integer::text, false) FROM pg_settings WHERE name = 'temp_file_limit' AND setting::integer NOT BETWEEN 0 AND $4)
		FROM pg_copy_logical_replication_slot($1, $2, true)`, s.Slot, CopyOf(s.Slot), s.queued.String(), tempFileKB)
	if err != nil {
		s.decline(err)
		pg.Close(conn)
		return nil
	}
	return (&backlog{Stream: s, conn: conn, spool: newSpool(s.SpoolDir), advancedAt: time.Now()}).run
}

func (s *Stream) decline(err error) {
	if err != nil && s.ctx.Err() == nil {
		s.Rest()
		s.Declined(err)
	}
}

// Rest has backlogs streamed for a while. While a Stream is open, only that may call it.
func (source *Source) Rest() { source.restUntil = time.Now().Add(restAfterFailure) }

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
		return b.awaitDrained(ctx)
	})
	b.decline(both.Wait())
	b.spool.discard()
	return ErrReopen
}

// advanceUntil leaves the next reader little to read again.
func (b *backlog) advanceUntil(ctx context.Context, applied <-chan struct{}) error {
	for {
		select {
		case <-applied:
			b.advancedAt = time.Time{}
			return b.advance(ctx)
		case <-time.After(reportEvery):
			if err := b.advance(ctx); err != nil {
				return err
			}
		}
	}
}

func (b *backlog) decodeAndPut(message []byte) error {
	txn, err := b.decoder.decode(message)
	if txn != nil && err == nil {
		_, err = b.put(txn)
	}
	return err
}

// passTo moves the position to the end of a stretch.
func (b *backlog) passTo(end ident.LSN) error {
	if b.decoder.txn != nil {
		return errMalformed
	}
	if end <= b.queued {
		return nil
	}
	_, err := b.put(&change.Txn{Commit: end, End: end})
	return err
}

// fetchAll fetches up to where the WAL ended when it began, and on for as long as
// applications have written another backlog meanwhile.
func (b *backlog) fetchAll(ctx context.Context) error {
	var goal, last whereabouts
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
		limit := at.next(goal.flushed, messages, b.fit)
		got, err := b.fetch(ctx, limit)
		if err != nil {
			if ctx.Err() == nil {
				b.fit = limit.messages/shrinkage + 1
			}
			return err
		}
		messages, b.fit = messages+got.messages, cmp.Or(got.fit(), b.fit)
		reached, sparse = got.end >= goal.flushed || got.end == at.fetched, got.bytes < (got.end-at.fetched)/sparseRatio
	}
}

func (b *backlog) locate(ctx context.Context) (at whereabouts, err error) {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	err = b.conn.QueryRow(ctx, `
		SELECT restart_lsn::text, confirmed_flush_lsn::text, pg_current_wal_flush_lsn()::text, pg_snapshot_xmax(pg_current_snapshot()),
		       coalesce(spill_bytes, 0)
		FROM pg_replication_slots LEFT JOIN pg_stat_replication_slots USING (slot_name) WHERE slot_name = $1`,
		CopyOf(b.Slot)).Scan(&at.restart, &at.fetched, &at.flushed, &at.transactions, &at.spilled)
	return at, err
}

// fetch spools a stretch.
func (b *backlog) fetch(ctx context.Context, limit extent) (got extent, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(silenceLimit, func() { cancel(errSilent) })
	defer silence.Stop()
	stretch, err := b.spool.begin(func() { b.noteContact(); silence.Reset(silenceLimit) })
	if err != nil {
		return got, err
	}
	defer stretch.close()
	began := time.Now()
	rows, _ := b.conn.Query(ctx, `SELECT data FROM pg_logical_slot_get_binary_changes($1, $2::text::pg_lsn, $3, VARIADIC $4::text[])`,
		CopyOf(b.Slot), limit.end.String(), limit.messages, b.options(pg.MajorVersion(b.conn.PgConn())))
	for err == nil && rows.Next() {
		got.messages, got.bytes = got.messages+1, got.bytes+ident.LSN(len(rows.RawValues()[0]))
		err = stretch.add(ctx, rows.RawValues()[0])
	}
	if err != nil {
		cancel(err) // else closing would read the rest
	}
	if rows.Close(); ctx.Err() != nil {
		return got, context.Cause(ctx)
	} else if rows.Err() != nil {
		return got, rows.Err()
	}
	// It stops at the end of a record, which may lie behind the limit.
	at, err := b.locate(ctx)
	if err != nil {
		return got, err
	}
	got.end, got.took = at.fetched, time.Since(began)
	return got, stretch.finish(ctx, got.end)
}

// advance lets the server drop the WAL that is confirmed.
func (b *backlog) advance(ctx context.Context) error {
	confirmed := ident.LSN(b.confirmed.Load())
	if confirmed == b.advanced || time.Since(b.advancedAt) < advanceEvery {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	_, err := b.conn.Exec(ctx, `
		SELECT pg_replication_slot_advance(slot_name, $2::text::pg_lsn) FROM pg_replication_slots
		WHERE slot_name = $1 AND confirmed_flush_lsn < $2::text::pg_lsn`, b.Slot, confirmed.String())
	b.advanced, b.advancedAt = confirmed, time.Now()
	return err
}
