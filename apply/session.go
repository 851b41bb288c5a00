// Package apply writes one peer's stream into the local database.
//
// A worker is connecting, streaming, waiting (for a lock or for the clock) or
// stalled. While streaming it repeats, in one local transaction:
//
//  1. wait until the local clock has passed the batch's commit times;
//  2. take the batch's tables from the other workers;
//  3. write each key's last state: by guarded statements where it certainly
//     wins, else by locking, reading and asking package conflict;
//  4. add the journal entry, and commit under the peer's origin.
//
// The entry is the only record of progress, and the peer hears of a position
// only once its entry is flushed. So after a crash of the worker or of either
// server, at any step, the stream resumes exactly behind the last entry that
// survived. No savepoint is used, so that every row's xmin names its entry: on
// any error the whole batch is rolled back, and tried again smaller or with more care.
package apply

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"pgmm/conflict"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
)

var sessionSettings = pg.Settings{
	"session_replication_role": "replica",
	"mm.applying":              "on",
	// Statistics can make a table look tiny, and a batch then reads all of it for each row.
	"enable_seqscan":  "off",
	"plan_cache_mode": "force_generic_plan",
	// It could do the same on a server that has turned one of these off.
	"enable_indexscan":  "on",
	"enable_bitmapscan": "on",
	"enable_nestloop":   "on",
	"enable_mergejoin":  "on",
	"enable_hashjoin":   "on",
	"enable_sort":       "on",
	// The deadlock check is what lets a worker pass a fence; see package fence.
	"deadlock_timeout": "1ms",
	"log_lock_waits":   "off",
	// A backend that waits for a lock would else outlive us, and keep the origin.
	"client_connection_check_interval": "1s",
}

// Session is a connection that writes under an origin. It is for one goroutine.
type Session struct {
	*Reader
	origin   journal.Origin
	originID conflict.OriginID
	// reusedUntil is the last time at which originID stood for something else.
	reusedUntil ident.Timestamp
	self        ident.NodeID
	tables      knownTables
	// keepsLandmarks is as the journal was when the session began.
	keepsLandmarks bool
	// These three serve the open transaction, and keep their memory for the next.
	outgoing pg.Outgoing
	encoder  journal.Encoder
	versions journal.Versions
	dsn      pg.DSN
	// plain has no origin. It is made for the first marker, and disconnects when idle.
	plain *pgxpool.Pool
	// announced is the last epoch whose marker this session has sent.
	announced uint64
}

// OpenSession connects under an origin, which it creates if need be. While
// another backend holds the origin, the error has the code pg.ObjectInUse.
func OpenSession(ctx context.Context, dsn pg.DSN, origin journal.Origin) (*Session, error) {
	conn, err := pg.Connect(ctx, dsn, "apply", sessionSettings)
	if err != nil {
		return nil, err
	}
	s := &Session{origin: origin, dsn: dsn}
	if err := s.setUp(ctx, conn); err != nil {
		pg.Close(conn)
		return nil, err
	}
	return s, nil
}

func (s *Session) setUp(ctx context.Context, conn *pgx.Conn) (err error) {
	if s.Reader, err = NewReader(ctx, conn); err != nil {
		return err
	}
	if s.originID, err = journal.MapOrigin(ctx, conn, s.origin); err != nil {
		return err
	}
	if s.keepsLandmarks, err = journal.KeepsLandmarks(ctx, conn); err != nil {
		return err
	}
	remap, err := journal.ReadRemap(ctx, conn)
	if err != nil {
		return err
	}
	s.self, s.reusedUntil = remap.Self, remap.ReusedUntil(s.originID)
	if _, err := conn.Exec(ctx, `SELECT pg_replication_origin_session_setup($1), mm_private.take_pass()`, s.origin.Name); err != nil {
		return fmt.Errorf("take the origin %s: %w", s.origin.Name, err)
	}
	return nil
}

// Conn returns the connection, for statements inside a Tx. It runs as a
// superuser, so use it only on our tables and on Direct ones.
func (s *Session) Conn() *pgx.Conn { return s.conn }

// Close gives up the origin and disconnects.
func (s *Session) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	// Else the origin stays taken until the backend has exited.
	if !s.tainted && s.conn.PgConn().TxStatus() == 'I' {
		_ = s.conn.PgConn().Exec(ctx, `SELECT pg_replication_origin_session_reset()`).Close()
	}
	pg.Close(s.conn)
	if s.plain != nil {
		s.plain.Close()
	}
}

// Transact runs do in a transaction, and again after a lock wait or a race
// with a local write.
func (s *Session) Transact(ctx context.Context, do func(*Tx) error) error {
	var e effort
	for {
		err := s.attempt(ctx, e, do)
		if err == nil || !e.raise(err) {
			return err
		}
	}
}

func (s *Session) attempt(ctx context.Context, e effort, do func(*Tx) error) error {
	tx, err := s.begin(ctx, e)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	if err := do(tx); err != nil {
		return err
	}
	return tx.Commit(ctx)
}
