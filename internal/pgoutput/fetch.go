package pgoutput

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"pgmm/internal/pg"
)

const (
	// leisure is how long the last stretch may wait for the caller, instead of going
	// to disk. The server keeps its snapshot meanwhile.
	leisure = 5 * time.Second
	// locationLasts is how long the end of the WAL is taken to be where it was.
	locationLasts = time.Second
	// smallPieceBytes spares the server fresh memory. Other transactions of that size come in pieces too,
	// and may each cost a round trip, so it is not for every stretch.
	smallPieceBytes = 16 << 20
)

const (
	locateSQL = `
		SELECT restart_lsn, confirmed_flush_lsn, pg_current_wal_flush_lsn(), pg_snapshot_xmax(pg_current_snapshot()), coalesce(spill_bytes, 0),
		       greatest(age(catalog_xmin), 0),
		       EXISTS (SELECT FROM pg_stat_get_activity(NULL) WHERE datid = datoid AND backend_xid IS NOT NULL AND xact_start < clock_timestamp() - interval '10 s')
		FROM pg_replication_slots LEFT JOIN pg_stat_replication_slots USING (slot_name) WHERE slot_name = $1`
	locateColumns = 7
	// limitSQL keeps a lower setting, and returns no row.
	limitSQL = `
		SELECT FROM pg_settings WHERE name = $2 AND
			CASE WHEN setting::integer NOT BETWEEN 0 AND $1 THEN set_config(name, $1::text, true) IS NULL END`
)

var errNoCopy = errors.New("the slot's copy is gone")

// locate spares a round trip where the server has just said so.
func (b *backlog) locate(ctx context.Context) (whereabouts, error) {
	if time.Since(b.locatedAt) < locationLasts {
		return b.located, nil
	}
	ctx, cancel := context.WithTimeout(ctx, SilenceLimit)
	defer cancel()
	result := b.conn.PgConn().ExecParams(ctx, locateSQL, [][]byte{[]byte(CopyOf(b.Slot))}, nil, nil, nil).Read()
	if result.Err != nil {
		return whereabouts{}, result.Err
	}
	err := b.noteLocation(result.Rows)
	return b.located, err
}

// noteLocation takes the answer to locateSQL.
func (b *backlog) noteLocation(rows [][][]byte) error {
	if len(rows) == 0 {
		return errNoCopy
	}
	at, row := &b.located, rows[0]
	var errs [locateColumns]error
	errs[0], errs[1], errs[2] = at.restart.Scan(row[0]), at.fetched.Scan(row[1]), at.flushed.Scan(row[2])
	at.transactions, errs[3] = strconv.ParseUint(string(row[3]), 10, 64)
	at.spilled, errs[4] = strconv.ParseInt(string(row[4]), 10, 64)
	at.pending, errs[5] = strconv.ParseUint(string(row[5]), 10, 64)
	at.longWriter, errs[6] = strconv.ParseBool(string(row[6]))
	b.locatedAt = time.Now()
	return errors.Join(errs[:]...)
}

// fetch spools a stretch. After an error the connection is of no more use.
func (b *backlog) fetch(ctx context.Context, from whereabouts, limit extent, goal whereabouts) (got extent, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// After a rewind the slot must stay behind the copy, so this wait does not advance it.
	for !b.spool.hasRoom(ctx, reportEvery) {
		if err := errors.Join(ctx.Err(), b.stayAlive(ctx)); err != nil {
			return got, err
		}
	}
	stretch, err := b.spool.begin(ctx)
	if err != nil {
		return got, err
	}
	defer stretch.close()
	tempBytes, patience := from.allowance(limit.end)
	silence := time.AfterFunc(patience, func() { cancel(silentFor(patience)) })
	defer silence.Stop()
	stretch.written = func() { b.noteContact(); silence.Reset(patience) }
	began := time.Now()
	b.request(limit, tempBytes)
	if err := receiveRows(ctx, b.conn.PgConn(), func(row [][]byte) error {
		if len(row) != locateColumns {
			got.count(row[0])
			return stretch.add(ctx, row[0])
		}
		// It stops at the end of a record, which may lie behind the limit.
		err := b.noteLocation([][][]byte{row})
		if got.end = b.located.fetched; got.end >= goal.flushed && !b.located.busySince(goal) {
			stretch.waitUntil = time.Now().Add(leisure)
		}
		return err
	}); err != nil {
		return got, err
	}
	if got.end == 0 {
		return got, errNoCopy
	}
	got.took = time.Since(began) - stretch.waited
	return got, stretch.finish(ctx, got.end)
}

// request asks for a stretch's first message, then for where the stretch ends, and
// then for the rest. The server has decoded all of it before it sends the first.
func (b *backlog) request(limit extent, tempBytes uint64) {
	const portal = "stretch"
	conn, slot := b.conn.PgConn(), []byte(CopyOf(b.Slot))
	var options strings.Builder
	arguments := [][]byte{slot, []byte(limit.end.String()), strconv.AppendInt(nil, limit.messages, 10)}
	for _, option := range b.options(pg.MajorVersion(conn)) {
		arguments = append(arguments, []byte(option))
		fmt.Fprintf(&options, ", $%d", len(arguments))
	}
	f := conn.Frontend()
	f.SendParse(&pgproto3.Parse{Query: limitSQL})
	limitTo := func(setting string, bytes uint64) {
		f.SendBind(&pgproto3.Bind{Parameters: [][]byte{strconv.AppendUint(nil, bytes>>10, 10), []byte(setting)}})
		f.SendExecute(&pgproto3.Execute{})
	}
	if limitTo("temp_file_limit", tempBytes); limit.large {
		limitTo("logical_decoding_work_mem", smallPieceBytes)
	}
	f.SendParse(&pgproto3.Parse{Query: "SELECT data FROM pg_logical_slot_get_binary_changes($1, $2, $3" + options.String() + ")"})
	f.SendBind(&pgproto3.Bind{DestinationPortal: portal, Parameters: arguments, ResultFormatCodes: []int16{pgx.BinaryFormatCode}})
	f.SendExecute(&pgproto3.Execute{Portal: portal, MaxRows: 1})
	f.SendParse(&pgproto3.Parse{Query: locateSQL})
	f.SendBind(&pgproto3.Bind{Parameters: [][]byte{slot}})
	f.SendExecute(&pgproto3.Execute{})
	f.SendExecute(&pgproto3.Execute{Portal: portal})
	f.SendSync(&pgproto3.Sync{})
}

// receiveRows sends what was requested, and passes on each row, valid only during the call.
func receiveRows(ctx context.Context, conn *pgconn.PgConn, each func(row [][]byte) error) (err error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Conn().SetDeadline(time.Now()) }) // fails only once closed
	defer func() {
		if !stop() {
			err = context.Cause(ctx)
		}
	}()
	for err = conn.Frontend().Flush(); err == nil; {
		var message pgproto3.BackendMessage
		message, err = conn.Frontend().Receive()
		switch message := message.(type) {
		case *pgproto3.DataRow:
			err = each(message.Values)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.ReadyForQuery:
			return nil
		}
	}
	return err
}
