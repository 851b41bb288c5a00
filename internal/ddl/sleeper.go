package ddl

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// queryCanceled is how an asker wakes us.
const queryCanceled = "57014"

// A server is busy from one xid or busyBytes of WAL in each busyEvery, as seen over
// busyWindow or more, and then stays so for busyLasts.
const (
	busyEvery  = 10 * time.Millisecond
	busyBytes  = 20 << 10
	busyWindow = 10 * busyEvery
	busyLasts  = time.Second
)

// A sleeping statement holds a snapshot, which keeps the room of old row versions from being
// used again. So only an idle server gets naps of 500 ms. A busy one gets a look every
// 20 ms, or naps as short while questions come, since they come in runs.
const (
	lookEvery    = 20 * time.Millisecond
	questionsRun = 2 * time.Second

	progress = `pg_snapshot_xmax(pg_current_snapshot()), pg_current_wal_insert_lsn()`
	longNap  = `SELECT mm_private.await_question(), ` + progress
	look     = `SELECT a.last_value > 1 AND a.last_value <> h.last_value, ` + progress + ` FROM mm_private.asked a, mm_private.heard h`
	shortNap = `DO $$ BEGIN PERFORM pg_sleep(0.02); EXCEPTION WHEN query_canceled THEN END $$;` + look
)

// sleeper waits for questions. Askers cancel its connection's statements, so that does nothing else.
type sleeper struct {
	conn               *pgconn.PgConn
	last               reading
	busyUntil, askedAt time.Time
}

// reading is how far a server had written at some time.
type reading struct {
	at  time.Time
	xid int64
	wal ident.LSN
}

func (r reading) busySince(before reading) bool {
	periods := r.at.Sub(before.at) / busyEvery
	return r.xid-before.xid > int64(periods) || (r.wal-before.wal)/busyBytes > ident.LSN(periods) //nolint:gosec // time goes on
}

// sleep reports whether a question may be open.
func (s *sleeper) sleep(ctx context.Context) (asked bool, err error) {
	sql := longNap
	if busy := time.Now().Before(s.busyUntil); busy && time.Since(s.askedAt) < questionsRun {
		sql = shortNap
	} else if busy {
		sql = look
		pause(ctx, lookEvery)
	}
	if asked, err = s.run(ctx, sql); asked {
		s.askedAt = time.Now()
	}
	return asked, err
}

func (s *sleeper) run(ctx context.Context, sql string) (asked bool, err error) {
	results, err := s.conn.Exec(ctx, sql).ReadAll()
	if pg.Code(err) == queryCanceled {
		return true, nil
	} else if err != nil {
		return false, err
	}
	values, now := results[len(results)-1].Rows[0], reading{at: time.Now()}
	now.xid, err = strconv.ParseInt(string(values[1]), 10, 64)
	if err = errors.Join(err, now.wal.Scan(values[2])); now.at.Sub(s.last.at) >= busyWindow {
		if now.busySince(s.last) {
			s.busyUntil = now.at.Add(busyLasts)
		}
		s.last = now
	}
	return string(values[0]) == "t", err
}
