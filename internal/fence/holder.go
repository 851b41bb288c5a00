package fence

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"pgmm/internal/admin"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

// How long a node waits for open transactions, counted from when it plugs.
const (
	// readerPatience is for those that have only read, and may be about to write.
	readerPatience = 100 * time.Millisecond
	// writerPatience is for writers. After it their next write gets 40001.
	writerPatience = 2 * time.Second
	// easyPatience takes its place for a fence that is not needed, which then fails.
	easyPatience = 5 * time.Second
	// holdPatience is for writers that are still open then. After it the fence fails.
	holdPatience = 20 * time.Second
)

//go:embed lockers.sql
var lockersSQL string

// locker is one lock of an application.
type locker struct {
	// PID is 0 for a prepared transaction.
	PID         int32
	Transaction string
	Table       uint32
	Fenced      bool
	Writes      bool
	// Plugged is true if the application now waits at a plug.
	Plugged bool
}

// Holder is one node's part in fences.
type Holder struct {
	pool *pgxpool.Pool

	mu sync.Mutex
	// turn, epoch and sent are those of the latest order to hold.
	turn, epoch uint64
	sent        time.Time
	plugs       *plugs
	// preparedUntil is how long anchors may stay without a backstop.
	preparedUntil time.Time
}

// NewHolder connects when first asked to hold.
func NewHolder(ctx context.Context, dsn pg.DSN) (*Holder, error) {
	pool, err := pg.NewPool(ctx, dsn, "fence", 2*maxPlugs+3)
	return &Holder{pool: pool}, err
}

// Close leaves the backstop, if there is one.
func (h *Holder) Close() {
	h.Unplug()
	h.pool.Close()
}

// Hold returns once no application can commit a write to the order's tables
// before the fence is lifted. Another order of the same turn adds its tables.
func (h *Holder) Hold(ctx context.Context, order admin.FenceOrder) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if order.Turn < h.turn {
		return errors.New("the fence's turn is over")
	}
	if order.Turn > h.turn {
		h.unplug()
		h.turn, h.epoch, h.sent = order.Turn, order.Epoch, time.Time{}
	}
	if order.Sent.After(h.sent) {
		h.sent = order.Sent
	}
	tables, err := h.resolve(ctx, order.Tables, order.Epoch)
	if err != nil {
		return err
	}
	if h.plugs == nil {
		if h.plugs, err = newPlugs(ctx, h.pool); err != nil {
			return err
		}
	}
	leads, err := h.resolve(ctx, order.Leads, order.Epoch)
	if err != nil {
		return err
	}
	if leads = leads[:min(len(leads), sparePlugs)]; order.Prepare {
		return h.prepare(ctx, order, leads, tables)
	}
	h.preparedUntil = time.Time{}
	for _, lead := range leads {
		h.plugs.add(ctx, lead, false)
	}
	began := time.Now()
	if err := h.quiet(ctx, order, tables, began); err != nil {
		return err
	}
	if err := putBackstop(ctx, h.plugs.control, order, tables); err != nil {
		return err
	}
	return h.waitOutWriters(ctx, order, tables, began)
}

func putBackstop(ctx context.Context, db pg.DB, order admin.FenceOrder, tables []uint32) error {
	var author *string
	if order.AuthorXid != 0 {
		author = new(strconv.FormatUint(order.AuthorXid, 10))
	}
	_, err := db.Exec(ctx, `
		SELECT mm_private.put_backstop($1, $2, $3::text::xid8,
			ARRAY(SELECT unnest($4::oid[]) UNION SELECT unnest(tables) FROM mm.held WHERE turn = $1))`,
		order.Turn, order.Epoch, author, tables)
	return err
}

// prepare does what needs no writer to wait, and rehearses the rest, which a backend does slowly the first time.
func (h *Holder) prepare(ctx context.Context, order admin.FenceOrder, leads, tables []uint32) error {
	for _, table := range slices.Concat(leads, plugged(tables)) {
		h.plugs.anchor(ctx, table)
	}
	h.preparedUntil = time.Now().Add(answerPatience)
	if _, err := h.lockers(ctx, order, tables); err != nil {
		return err
	}
	rehearsal, err := h.plugs.control.Begin(ctx)
	if err != nil {
		return err
	}
	return errors.Join(putBackstop(ctx, rehearsal, order, tables), rehearsal.Rollback(ctx))
}

func plugged(tables []uint32) []uint32 { return tables[:min(len(tables), maxPlugs-sparePlugs)] }

// resolve leaves out a table that only other nodes have, since nothing can write to it here.
func (h *Holder) resolve(ctx context.Context, wanted []ident.Table, epoch uint64) ([]uint32, error) {
	names := make([]string, len(wanted))
	for i, table := range wanted {
		names[i] = table.SQL()
	}
	var reached uint64
	var tables []uint32
	err := h.pool.QueryRow(ctx, `
		SELECT epoch, ARRAY(SELECT rel::oid FROM unnest($1::text[]) name, to_regclass(name) rel WHERE rel IS NOT NULL)
		FROM mm.epoch`, names).Scan(&reached, &tables)
	if err == nil && reached+1 != epoch {
		err = fmt.Errorf("the node is at epoch %d, and the fence is for epoch %d", reached, epoch)
	}
	return tables, err
}

// quiet plugs the tables and gives open transactions time to end. One that is
// caught at a plug holds rows that the drain may need, so its tables are plugged
// as well and it is let through: in the end all wait at their first statement.
func (h *Holder) quiet(ctx context.Context, order admin.FenceOrder, tables []uint32, began time.Time) error {
	for {
		for _, table := range plugged(tables) {
			h.plugs.add(ctx, table, order.Readers)
		}
		lockers, err := h.lockers(ctx, order, tables)
		if err != nil {
			return err
		}
		busy := false
		var nudges []uint32
		for _, l := range lockers {
			busy = busy || l.Writes || order.Readers && time.Since(began) < readerPatience
			if l.Writes && l.Plugged && !slices.Contains(nudges, l.Table) {
				h.plugs.add(ctx, l.Table, false)
				nudges = append(nudges, l.Table)
			}
		}
		// A fence that is not needed is not worth a 40001 to a transaction that is merely slow.
		slow := slices.IndexFunc(lockers, func(l locker) bool { return !order.Needed && l.Fenced && l.Writes && !l.Plugged })
		if slow >= 0 && time.Since(began) > easyPatience {
			return openWriter(lockers[slow])
		} else if !busy || slow < 0 && time.Since(began) > writerPatience {
			return nil
		}
		for _, table := range nudges {
			if err := h.plugs.nudge(ctx, table); err != nil {
				return err
			}
		}
		if !pause(ctx, time.Millisecond+time.Since(began)/50) {
			return ctx.Err()
		}
	}
}

// waitOutWriters waits for those that wrote before the backstop was there.
func (h *Holder) waitOutWriters(ctx context.Context, order admin.FenceOrder, tables []uint32, began time.Time) error {
	var earlier []locker
	for first := true; ; first = false {
		lockers, err := h.lockers(ctx, order, tables)
		if err != nil {
			return err
		}
		earlier = slices.DeleteFunc(lockers, func(l locker) bool {
			same := func(e locker) bool { return e.Transaction == l.Transaction }
			return !l.Fenced || !l.Writes || !first && l.PID != 0 && !slices.ContainsFunc(earlier, same)
		})
		if len(earlier) == 0 {
			return nil
		}
		if time.Since(began) > holdPatience {
			return openWriter(earlier[0])
		}
		if earlier[0].Plugged {
			if err := h.plugs.nudge(ctx, earlier[0].Table); err != nil {
				return err
			}
		}
		if !pause(ctx, time.Millisecond+time.Since(began)/100) {
			return ctx.Err()
		}
	}
}

func openWriter(l locker) error {
	if l.PID == 0 {
		return &problem.Problem{What: "a prepared transaction has written to the table", Fix: "commit or roll back what pg_prepared_xacts lists there"}
	}
	return &problem.Problem{
		What: fmt.Sprintf("a transaction that wrote to the table is still open (pid %d)", l.PID),
		Fix:  "try again when it has ended",
	}
}

func (h *Holder) lockers(ctx context.Context, order admin.FenceOrder, tables []uint32) ([]locker, error) {
	rows, _ := h.plugs.control.Query(ctx, lockersSQL, tables, h.plugs.pids(), order.AuthorPID)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[locker])
}

// Unplug leaves the fence to the backstop.
func (h *Holder) Unplug() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unplug()
}

func (h *Holder) unplug() {
	if h.plugs != nil {
		h.plugs.close()
		h.plugs, h.preparedUntil = nil, time.Time{}
	}
}

// Release lifts the fence of the order's turn, unless it was asked for after the order.
func (h *Holder) Release(ctx context.Context, order admin.FenceOrder) error {
	_, err := h.Lift(ctx, func(turn, _, _ uint64) bool { return turn == order.Turn && !h.sent.After(order.Sent) })
	return err
}

// Lift lifts the fence if over says so, and reports whether one is still held.
// over gets the fence's turn and epoch, and the epoch that the node has reached.
func (h *Holder) Lift(ctx context.Context, over func(turn, epoch, reached uint64) bool) (held bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var turn, epoch, reached uint64
	err = h.pool.QueryRow(ctx, `SELECT h.turn IS NOT NULL, coalesce(h.turn, $1), coalesce(h.epoch, $2), e.epoch FROM mm.epoch e LEFT JOIN mm.held h ON true`,
		h.turn, h.epoch).Scan(&held, &turn, &epoch, &reached)
	if err != nil || (held || time.Now().Before(h.preparedUntil)) && !over(turn, epoch, reached) {
		return true, err
	}
	if held {
		if _, err := h.pool.Exec(ctx, `SELECT mm_private.lift_backstop()`); err != nil {
			return true, err
		}
	}
	h.unplug()
	return false, nil
}
