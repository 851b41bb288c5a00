package pgoutput

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"pgmm/internal/pg"
)

// restAfterFailure keeps a failing fetch from holding up the link.
const restAfterFailure = time.Minute

const (
	// After a partition our former reader may not have noticed that we are gone.
	evictSQL = `
		SELECT pg_terminate_backend(active_pid, 2000) FROM pg_replication_slots
		WHERE slot_name = $1 AND active_pid IN (SELECT pid FROM pg_stat_replication) OR slot_name = $2`
	// backlogSQL has a row if the slot has a backlog that may be fetched.
	// Earlier minor releases can move a slot past catalog rows that it still needs.
	backlogSQL = `
		FROM pg_replication_slots, CAST(current_setting('server_version_num') AS integer) version
		WHERE slot_name = $1 AND pg_current_wal_flush_lsn() - $2::pg_lsn >= $3 AND $2::pg_lsn - restart_lsn < $4
		  AND version % 100 >= CASE version / 10000 WHEN 15 THEN 13 WHEN 16 THEN 9 WHEN 17 THEN 5 ELSE 0 END`
	// A frozen reader must lose its copy, by which the peer takes it for present.
	impatientSQL      = `SELECT set_config('idle_session_timeout', $1, false), set_config('tcp_user_timeout', $1, false)`
	copyForBacklogSQL = `SELECT pg_replication_slot_advance((pg_copy_logical_replication_slot(slot_name, $5, true)).slot_name, $2::pg_lsn)` + backlogSQL
)

// Connect opens a connection that a backlog can be fetched with. A stretch beyond its work_mem goes to a file on the server.
func Connect(ctx context.Context, dsn pg.DSN) (*pgx.Conn, error) {
	return pg.ConnectFar(ctx, dsn, "link", pg.Settings{"client_connection_check_interval": "1s", "work_mem": "64MB"})
}

// claim frees the slot of former readers. With fetch it returns a feed, which closes conn,
// if there is a backlog and a slot to fetch it with. All of that shares a round trip.
func (s *Stream) claim(conn *pgx.Conn, fetch bool) (feed, error) {
	ctx, cancel := context.WithTimeout(s.ctx, SilenceLimit)
	defer cancel()
	slotCopy, asked := []byte(CopyOf(s.Slot)), questions{conn.PgConn().StartPipeline(ctx)}
	defer asked.Close() // a failure closes conn, which its next user finds
	asked.add(evictSQL, []byte(s.Slot), slotCopy)
	if fetch {
		asked.add(copyForBacklogSQL, append(s.backlogArguments(), slotCopy)...)
		asked.add(locateSQL, slotCopy)
		asked.add(impatientSQL, strconv.AppendInt(nil, SilenceLimit.Milliseconds(), 10))
	}
	if err := asked.Flush(); err != nil {
		return nil, err
	}
	if _, err := asked.answer(); err != nil || !fetch {
		return nil, err
	}
	if copies, err := asked.answer(); err != nil || len(copies) == 0 {
		s.decline(err)
		return nil, nil
	}
	b := &backlog{Stream: s, conn: conn, spool: newSpool(s.SpoolDir), advanced: s.queued, advancedAt: time.Now()}
	location, err := asked.answer()
	_, errSet := asked.answer()
	if err = cmp.Or(err, errSet, b.noteLocation(location)); err != nil {
		s.decline(err)
		return nil, nil
	}
	s.inquiry.echoes = !filtersEchoes(pg.MajorVersion(conn.PgConn()))
	return b.run, nil
}

// questions are sent together. Each is a transaction of its own, and so is
// answered however long the next takes, and sees the server's activity afresh.
type questions struct{ *pgconn.Pipeline }

func (q questions) add(sql string, arguments ...[]byte) {
	q.SendQueryParams(sql, arguments, nil, nil, nil)
	q.SendPipelineSync()
}

func (q questions) answer() (rows [][][]byte, err error) {
	reader, err := pg.NextResult(q.Pipeline)
	if err != nil {
		return nil, err
	}
	result := reader.Read()
	_, err = q.GetResults() // the transaction's end
	return result.Rows, cmp.Or(result.Err, err)
}

func (s *Stream) backlogArguments() [][]byte {
	return [][]byte{[]byte(s.Slot), []byte(s.queued.String()), strconv.AppendInt(nil, leastBacklog, 10), strconv.AppendInt(nil, mostReread, 10)}
}

// findBacklog asks, on a connection of its own, whether there is one that may be fetched.
func (s *Stream) findBacklog() bool {
	if !s.mayFetch() {
		return false
	}
	ctx, cancel := context.WithTimeout(s.ctx, SilenceLimit)
	defer cancel()
	conn, err := Connect(ctx, s.DSN)
	if err != nil {
		return false // the sender will say why
	}
	defer pg.Close(conn)
	found := conn.PgConn().ExecParams(ctx, "SELECT slot_name"+backlogSQL, s.backlogArguments(), nil, nil, nil).Read()
	s.decline(found.Err)
	return len(found.Rows) > 0
}

func (source *Source) mayFetch() bool {
	return source.SpoolDir != "" && time.Now().After(source.restUntil)
}

func (s *Stream) decline(err error) {
	if err != nil && s.ctx.Err() == nil {
		s.Rest()
		s.Declined(err)
	}
}

// Rest has backlogs streamed for a while. While a Stream is open, only that may call it.
func (source *Source) Rest() { source.restUntil = time.Now().Add(restAfterFailure) }
