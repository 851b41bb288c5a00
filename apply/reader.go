package apply

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
)

const (
	// preparedLimit bounds the statements that one connection keeps prepared.
	preparedLimit = 4000
	// preparedBytesLimit bounds their SQL. The server holds some 100 times as much for their plans.
	preparedBytesLimit = 3 << 20
	// deferredRounds bounds how often deferred triggers may set off further ones.
	deferredRounds = 20
)

// Reader runs statements on users' tables, with their owners' rights where a
// user's code could run, and reads rows together with their versions.
type Reader struct {
	// Twins is shared by the Readers from which CopyVersions takes the parts of one table.
	Twins *journal.Twins

	conn       *pgx.Conn
	columnType uint32 // mm_private.column_values
	paramType  uint32 // an array of those
	params     params
	prepared   map[string]string // names, by SQL
	// preparedBytes is the length of that SQL.
	preparedBytes int
	// restore is SQL that sets again what a scrub has reset.
	restore string
	// tainted means that a user's code has run since the last scrub.
	tainted bool

	cache journal.Cache
	view  *view
	// own is the open transaction if it writes, else 0.
	own journal.XID
}

// view is what turns stamps into versions. It is read once in a transaction, and again after more tables are opened.
type view struct {
	remap   conflict.Remap
	settled conflict.Version
	recent  journal.XID
}

// NewReader reads through a connection from pg.Connect to a node's database.
// Use it for one snapshot.
func NewReader(ctx context.Context, conn *pgx.Conn) (*Reader, error) {
	r := &Reader{conn: conn, prepared: map[string]string{}}
	err := conn.QueryRow(ctx, `SELECT oid, typarray FROM pg_type WHERE oid = 'mm_private.column_values'::regtype`).Scan(&r.columnType, &r.paramType)
	return r, err
}

// Close leaves the connection fit for another Reader.
func (r *Reader) Close(ctx context.Context) error {
	for _, name := range r.prepared {
		if err := r.conn.PgConn().Deallocate(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) currentView(ctx context.Context) (_ *view, err error) {
	if r.view != nil {
		return r.view, nil
	}
	v := &view{recent: r.own}
	if v.remap, err = journal.ReadRemap(ctx, r.conn); err != nil {
		return nil, err
	}
	if v.settled.At, err = journal.Settled(ctx, r.conn); err != nil {
		return nil, err
	}
	if v.recent == 0 {
		if err := r.conn.QueryRow(ctx, `SELECT pg_snapshot_xmax(pg_current_snapshot())`).Scan((*uint64)(&v.recent)); err != nil {
			return nil, err
		}
	}
	r.view = v
	return v, nil
}

// Settled returns the version below which every node has every change.
func (r *Reader) Settled(ctx context.Context) (conflict.Version, error) {
	v, err := r.currentView(ctx)
	if err != nil {
		return conflict.Version{}, err
	}
	return v.settled, nil
}

// statement is SQL about one table, with so many result columns, all of them text.
type statement struct {
	sql     string
	results int
}

// run executes a statement and passes each result row, valid only during the call, to each.
func (r *Reader) run(ctx context.Context, t *catalog.Table, s statement, p *params, each func([][]byte) error) error {
	if p.arrays == 0 {
		p.scalar("", "text")
	}
	if !t.Direct {
		if err := r.runAsOwner(ctx, t, s, p, each); err != nil {
			return err
		}
		return r.fireDeferred(ctx, t, p)
	}
	name, known := r.prepared[s.sql]
	if !known {
		if err := r.makeRoomToPrepare(ctx, 1); err != nil {
			return err
		}
		name = preparedName(len(r.prepared))
		if _, err := r.conn.PgConn().Prepare(ctx, name, s.sql, []uint32{r.paramType}); err != nil {
			return err
		}
		r.notePrepared(s.sql)
	}
	return readRows(r.conn.PgConn().ExecPrepared(ctx, name, [][]byte{p.encoded}, []int16{pgx.BinaryFormatCode}, nil), each)
}

func preparedName(n int) string { return "mm_" + strconv.Itoa(n) }

func (r *Reader) notePrepared(sql string) {
	name := preparedName(len(r.prepared))
	r.prepared[sql], r.preparedBytes = name, r.preparedBytes+len(sql)
}

func (r *Reader) makeRoomToPrepare(ctx context.Context, statements int) error {
	if len(r.prepared)+statements <= preparedLimit && r.preparedBytes <= preparedBytesLimit {
		return nil
	}
	return r.forgetPrepared(ctx)
}

func readRows(result *pgconn.ResultReader, each func([][]byte) error) (err error) {
	for err == nil && result.NextRow() {
		err = each(result.Values())
	}
	if _, closeErr := result.Close(); closeErr != nil {
		return closeErr
	}
	return err
}

func (r *Reader) runAsOwner(ctx context.Context, t *catalog.Table, s statement, p *params, each func([][]byte) error) error {
	columns := make([]string, max(s.results, 1))
	for i := range columns {
		columns[i] = fmt.Sprintf("c%d text", i)
	}
	if t.NeedsOurPath { // a condition without variables is checked before any row is read
		s.sql = "SELECT * FROM (" + s.sql + ") q WHERE (SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true)) IS NOT NULL"
	}
	call := fmt.Sprintf("SELECT * FROM mm_private.%s($1, $2, %t) AS r(%s)",
		ident.Quote(fmt.Sprint("run_as_", t.Owner)), s.results > 0, strings.Join(columns, ", "))
	result := r.conn.PgConn().ExecParams(ctx, call, [][]byte{[]byte(s.sql), p.encoded}, []uint32{0, r.paramType},
		[]int16{pgx.TextFormatCode, pgx.BinaryFormatCode}, nil)
	r.tainted = true
	if err := readRows(result, each); err != nil {
		return err
	}
	return r.scrub(ctx)
}

// scrub undoes what a user's code may have left in the session for us to run
// with our own rights: settings, cursors held past commit, temporary objects
// and prepared statements in place of ours.
func (r *Reader) scrub(ctx context.Context) error {
	sql := `CLOSE ALL; ` + pg.ResetAll(r.conn.PgConn()) + `; DISCARD TEMP; UNLISTEN *; SELECT mm_private.keep_only_pass();`
	if err := r.forgetPrepared(ctx); err != nil {
		return err
	}
	err := r.conn.PgConn().Exec(ctx, sql+r.restore).Close()
	r.tainted = err != nil
	return err
}

func (r *Reader) forgetPrepared(ctx context.Context) error {
	clear(r.prepared)
	r.preparedBytes = 0
	return r.conn.DeallocateAll(ctx)
}

// fireDeferred fires deferred triggers with the owner's rights, as at commit
// they would have ours. Each may defer more, but only by writing, so it goes on
// until a round uses no command id.
func (r *Reader) fireDeferred(ctx context.Context, t *catalog.Table, p *params) error {
	if r.own == 0 {
		return nil
	}
	var possible bool
	if err := r.conn.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_trigger t WHERE tgconstraint > 0 AND tgdeferrable AND tgenabled IN ('A', 'R') AND (
			tgfoid = 'unique_key_recheck'::regproc AND (SELECT indexprs IS NULL FROM pg_index WHERE indexrelid = t.tgconstrindid)) IS NOT TRUE)`,
		pgx.QueryExecModeExec).Scan(&possible); err != nil || !possible {
		return err
	}
	last := -2
	for range deferredRounds {
		var command int
		if err := r.conn.QueryRow(ctx, `INSERT INTO mm.staged (rel, sign, row_text) VALUES (0, 0, '') RETURNING cmin::text::integer`,
			pgx.QueryExecModeExec).Scan(&command); err != nil {
			return err
		}
		if command == last+1 {
			_, err := r.conn.Exec(ctx, `DELETE FROM mm.staged WHERE rel = 0; SET CONSTRAINTS ALL DEFERRED`)
			return err
		}
		last = command
		if err := r.runAsOwner(ctx, t, statement{sql: "SET CONSTRAINTS ALL IMMEDIATE"}, p, nil); err != nil {
			return err
		}
	}
	return fmt.Errorf("deferred triggers that fire for replicas still set off others after %d rounds", deferredRounds)
}
