package pgoutput

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/testpg"
)

// newBacklog returns one with two points to restart at: a move alone finds only the first.
func newBacklog(t *testing.T) (b *backlog, app *pgx.Conn, lastPoint, end ident.LSN) {
	t.Helper()
	t.Parallel()
	// An ANALYZE that is open at a checkpoint would keep the restart point at the one before.
	dsn := testpg.DatabaseOn(t, testpg.ServerWith(t, localpg.Options{Settings: pg.Settings{"autovacuum": "off"}}))
	app = testpg.Connect(t, dsn)
	position := func() ident.LSN { return testpg.Value[ident.LSN](t, app, `SELECT pg_current_wal_flush_lsn()::text`) }
	testpg.Exec(t, app, `CREATE TABLE log (n int); CREATE PUBLICATION everything FOR ALL TABLES`)
	testpg.Exec(t, app, `SELECT pg_create_logical_replication_slot('link', 'pgoutput')`)
	conn, err := Connect(t.Context(), dsn)
	testpg.Must(t, err)
	t.Cleanup(func() { pg.Close(conn) })
	testpg.Exec(t, conn, `SELECT pg_copy_logical_replication_slot('link', $1, true)`, CopyOf("link"))
	for range 2 {
		for range 3 {
			testpg.Exec(t, app, `INSERT INTO log SELECT 1 FROM pg_switch_wal()`)
		}
		lastPoint = position()
		testpg.Exec(t, app, `CHECKPOINT`)
	}
	testpg.Exec(t, app, `INSERT INTO log VALUES (2)`)
	return &backlog{Stream: &Stream{Source: &Source{DSN: dsn, Slot: "link", Publications: "everything"}}, conn: conn}, app, lastPoint, position()
}

func TestOneMoveFreesTheWALOnceASenderIsTold(t *testing.T) {
	b, app, lastPoint, end := newBacklog(t)
	testpg.Exec(t, app, `INSERT INTO log VALUES (3)`)
	testpg.Must(t, b.tellSender(t.Context(), end))
	testpg.Must(t, b.moveSlot(t.Context(), end))
	testpg.WantRows(t, app, `SELECT confirmed_flush_lsn, restart_lsn >= '`+lastPoint.String()+`' FROM pg_replication_slots WHERE slot_name = 'link'`, end.String()+"|t")
	testpg.WantRows(t, app, `SELECT encode(substr(data, length(data)), 'escape') FROM pg_logical_slot_peek_binary_changes(
		'link', NULL, NULL, 'proto_version', '1', 'publication_names', 'everything') WHERE substr(data, 1, 1) = 'I'`, "3")
}

func TestHandOverFreesTheWALWithoutAFreeSender(t *testing.T) {
	b, app, lastPoint, end := newBacklog(t)
	for range testpg.Value[int](t, app, `SELECT current_setting('max_wal_senders')::int`) {
		taken, err := b.connectSender(t.Context(), unwrapped)
		testpg.Must(t, err)
		t.Cleanup(func() { pg.Close(taken) })
	}
	b.confirmed.Store(uint64(end))
	testpg.Must(t, b.handOver(t.Context()))
	testpg.WantRows(t, app, `SELECT confirmed_flush_lsn, restart_lsn >= '`+lastPoint.String()+`' FROM pg_replication_slots WHERE slot_name = 'link'`, end.String()+"|t")
}

// The position would mean other WAL on a server that was put back meanwhile.
func TestServerWithoutTheCopyIsToldNothing(t *testing.T) {
	b, app, _, end := newBacklog(t)
	const confirmed = `SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = 'link'`
	before := testpg.Rows(t, app, confirmed)
	testpg.Exec(t, b.conn, `SELECT pg_drop_replication_slot($1)`, CopyOf("link"))
	if err := b.tellSender(t.Context(), end); !errors.Is(err, errNoCopy) {
		t.Errorf("got %v, want %v", err, errNoCopy)
	}
	testpg.WantRows(t, app, confirmed, before...)
}
