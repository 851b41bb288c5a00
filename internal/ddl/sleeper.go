package ddl

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgmm/internal/pg"
)

const (
	// queryCanceled is how an asker wakes us.
	queryCanceled = "57014"
	// busyEvery is the time between xids from which a server counts as busy.
	busyEvery = 10 * time.Millisecond
)

// A sleeping statement holds a snapshot, under which rows that are often updated
// pile up versions. So a busy server gets naps of 20 ms, and only an idle one of 500.
// Both say whether a question may be open, and how far the xids have come.
const (
	longNap  = `SELECT mm_private.await_question(), pg_snapshot_xmax(pg_current_snapshot())`
	shortNap = `DO $$ BEGIN PERFORM pg_sleep(0.02); EXCEPTION WHEN query_canceled THEN END $$;
		SELECT a.last_value > 1 AND a.last_value <> h.last_value, pg_snapshot_xmax(pg_current_snapshot())
		FROM mm_private.asked a, mm_private.heard h`
)

// sleeper waits for questions. Askers cancel its connection's statements, so that does nothing else.
type sleeper struct {
	conn  *pgconn.PgConn
	busy  bool
	xid   int64
	xidAt time.Time
}

func (s *sleeper) sleep(ctx context.Context) (asked bool, err error) {
	nap := longNap
	if s.busy {
		nap = shortNap
	}
	results, err := s.conn.Exec(ctx, nap).ReadAll()
	if pg.Code(err) == queryCanceled {
		return true, nil
	} else if err != nil {
		return false, err
	}
	values := results[len(results)-1].Rows[0]
	xid, err := strconv.ParseInt(string(values[1]), 10, 64)
	if elapsed := time.Since(s.xidAt); elapsed >= 10*busyEvery {
		s.busy, s.xid, s.xidAt = xid-s.xid > int64(elapsed/busyEvery), xid, time.Now()
	}
	return string(values[0]) == "t", err
}
