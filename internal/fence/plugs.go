package fence

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"pgmm/internal/pg"
)

const (
	// maxPlugs bounds the connections of a fence, two for each plug. Tables
	// beyond it have the backstop alone.
	maxPlugs = 12
	// sparePlugs of them are for tables that are written on the way to a fenced one.
	sparePlugs = 4
	// plugLife is kept by the server, so it holds when mmnode hangs.
	plugLife = 30 * time.Second
	// lockMomentMS is how long an anchor waits for its lock, and a nudge for writers.
	lockMomentMS = 4
	// warmPatience keeps a node's answer well within answerPatience.
	warmPatience = 500 * time.Millisecond
)

// plugs are the connections that make one fence's writers wait.
type plugs struct {
	pool *pgxpool.Pool
	// control holds the pass, so that anchors wait even when no worker runs.
	control *pgxpool.Conn
	tables  map[uint32]*plug
	conns   []*pgxpool.Conn
	waiting sync.WaitGroup
	left    atomic.Int32
}

// plug is an anchored table's connection that is to ask for the strong lock.
type plug struct {
	conn  *pgxpool.Conn
	table string
	set   bool
}

func newPlugs(ctx context.Context, pool *pgxpool.Pool) (*plugs, error) {
	control, err := pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	p := &plugs{pool: pool, control: control, tables: map[uint32]*plug{}}
	if _, err := control.Exec(ctx, `SELECT pg_try_advisory_lock_shared(mm_private.pass()), set_config('plan_cache_mode', 'force_generic_plan', false)`); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// warm makes the connections for so many plugs, and has each load what it will
// need, while no writer waits for that yet. A failure costs only time.
func warm(ctx context.Context, pool *pgxpool.Pool, plugs int) {
	wanted := 2*min(plugs, maxPlugs) + 2
	if int(pool.Stat().TotalConns()) >= wanted {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, warmPatience)
	defer cancel()
	for range wanted {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return
		}
		defer conn.Release()
		_, _ = conn.Exec(ctx, `SELECT mm_private.wait_for('SELECT mm_private.name_of(''mm.held''::regclass)', 1), mm_private.anchor('0')`)
		_, _ = conn.Exec(ctx, lockersSQL, []uint32{}, []uint32{}, 0)
	}
}

// anchor prepares a table's plug, and holds up nobody yet. It cannot when
// connections are short, or when the table is locked against writers anyway.
func (p *plugs) anchor(ctx context.Context, table uint32) {
	if p.tables[table] != nil || len(p.tables) >= maxPlugs {
		return
	}
	anchor, err := p.pool.Acquire(ctx)
	if err != nil {
		return
	}
	second, err := p.pool.Acquire(ctx)
	if err != nil {
		anchor.Release()
		return
	}
	var name string
	var anchored bool
	if _, err = anchor.Exec(ctx, `BEGIN`); err == nil {
		err = anchor.QueryRow(ctx, `
			SELECT name, mm_private.wait_for(format('LOCK TABLE ONLY %s IN ROW SHARE MODE', name), $2)
			FROM mm_private.name_of($1) name`, table, lockMomentMS).Scan(&name, &anchored)
	}
	if err != nil || !anchored {
		_, _ = anchor.Exec(ctx, `ROLLBACK`) // the pool drops a connection that is still in a transaction
		anchor.Release()
		second.Release()
		return
	}
	p.tables[table], p.conns = &plug{conn: second, table: name}, append(p.conns, anchor, second)
	p.park(anchor, fmt.Sprintf("SELECT mm_private.anchor('%d ms'); ROLLBACK", plugLife.Milliseconds()))
	p.awaitWaiting(ctx, anchor)
}

// add plugs a table if it can be anchored.
func (p *plugs) add(ctx context.Context, table uint32, readers bool) {
	p.anchor(ctx, table)
	next := p.tables[table]
	if next == nil || next.set {
		return
	}
	next.set = true
	mode := "EXCLUSIVE"
	if readers {
		mode = "ACCESS EXCLUSIVE"
	}
	lock := fmt.Sprintf("LOCK TABLE ONLY %s IN %s MODE", next.table, mode)
	p.park(next.conn, fmt.Sprintf("SELECT mm_private.wait_for(%s, %d)", pg.Literal(lock), plugLife.Milliseconds()))
	p.awaitWaiting(ctx, next.conn)
}

// park leaves a connection waiting for a lock. A backend that waits does not
// notice a closed socket, so only a cancel ends the wait early, not a context.
func (p *plugs) park(conn *pgxpool.Conn, sql string) {
	p.left.Add(1)
	p.waiting.Go(func() {
		defer p.left.Add(-1)
		ctx, cancel := context.WithTimeout(context.Background(), plugLife+time.Second)
		defer cancel()
		_ = conn.Conn().PgConn().Exec(ctx, sql).Close() // however it ends, the backstop remains
	})
}

func (p *plugs) awaitWaiting(ctx context.Context, conn *pgxpool.Conn) {
	for range 100 {
		var waits bool
		err := p.control.QueryRow(ctx, `SELECT pg_blocking_pids($1) <> '{}'`, conn.Conn().PgConn().PID()).Scan(&waits)
		if err != nil || waits || !pause(ctx, 500*time.Microsecond) {
			return
		}
	}
}

// nudge waits a moment for a table's writers, which lets them pass the plugs.
func (p *plugs) nudge(ctx context.Context, table uint32) error {
	_, err := p.control.Exec(ctx, `SELECT mm_private.lock_past_plugs($1, 'SHARE', $2)`, table, lockMomentMS)
	return err
}

func (p *plugs) pids() []uint32 {
	pids := make([]uint32, len(p.conns))
	for i, conn := range p.conns {
		pids[i] = conn.Conn().PgConn().PID()
	}
	return pids
}

// close lets the waiting statements go on.
func (p *plugs) close() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	pids := p.pids()
	for p.left.Load() > 0 {
		_, err := p.pool.Exec(ctx, `
			SELECT pg_cancel_backend(pid) FROM mm_private.backends('fence') pid
			WHERE pid = ANY ($1::int[]) AND pg_blocking_pids(pid) <> '{}'`, pids)
		if err != nil || !pause(ctx, time.Millisecond) {
			break
		}
	}
	if _, err := p.control.Exec(ctx, `SELECT pg_advisory_unlock_all()`); err != nil {
		pg.Close(p.control.Conn())
	}
	p.control.Release()
	go func() {
		p.waiting.Wait()
		for _, conn := range p.conns {
			conn.Release()
		}
	}()
}

// pause reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
