package apply

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"pgmm/conflict"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
)

// pipelined bounds the statements that are sent without waiting for an answer.
const pipelined = 200

// tableWrite is a batch's work on one opened table.
type tableWrite struct {
	*opened
	steps []conflict.Step
	// partial means that the steps are not all of their transaction's.
	partial bool
	// plan is set for exact keys that are not deferrable, and ids may be without a key.
	plan *plan
	ids  []journal.RowID
}

// writeTables goes through tables in order. Among neighbours on which no user's
// code runs the order cannot show, so they share their round trips.
func (tx *Tx) writeTables(ctx context.Context, writes []tableWrite) error {
	for len(writes) > 0 {
		n := slices.IndexFunc(writes, func(w tableWrite) bool { return !w.Direct })
		if n < 0 {
			n = len(writes)
		}
		if err := tx.runQueue(ctx, tx.pipelinable(writes[:n])); err != nil {
			return err
		}
		n = max(n, 1)
		if err := tx.writeNeighbours(ctx, writes[:n]); err != nil {
			return err
		}
		writes = writes[n:]
	}
	return nil
}

func (tx *Tx) writeNeighbours(ctx context.Context, writes []tableWrite) error {
	var endings []ending
	for _, w := range writes {
		var err error
		switch {
		case tx.stages(w):
			err = tx.stage(ctx, w.opened, w.steps)
		case w.plan != nil:
			var e ending
			e, err = tx.writePlan(ctx, w.table, w.plan)
			endings = append(endings, e)
		case w.ids != nil:
			err = tx.writeBag(ctx, w.table, w.steps, w.ids)
		default:
			err = tx.writeSteps(ctx, w.opened, w.steps)
		}
		if err != nil {
			return inTable(w.name, err)
		}
	}
	return tx.conclude(ctx, endings...)
}

// queued is a statement that is ready to send, on a table that runs no user's code.
type queued struct {
	table  *table
	sql    string
	params *params
	// guarded is nil for an insert.
	guarded *guarded
}

func (q queued) onePass() bool { return q.guarded != nil && q.guarded.onePass() }

func (tx *Tx) queueGuarded(t *table, g *guarded) queued {
	return queued{table: t, sql: tx.complete(t, g), params: g.params, guarded: g}
}

func (tx *Tx) pipelinable(writes []tableWrite) (queue []queued) {
	for _, w := range writes {
		if w.plan == nil || tx.seeksClashes(w.table) {
			continue
		}
		for _, g := range []*guarded{&w.plan.deletes, &w.plan.updates, &w.plan.handovers} {
			if len(g.keys) > 0 {
				// A row with counters that an earlier part wrote would fail the guard, and yet have the trace.
				g.counted = g.onePass() && w.quiet() && tx.effort.care == hopeful && (!w.partial || len(w.Counters) == 0)
				queue = append(queue, tx.queueGuarded(w.table, g))
			}
		}
	}
	return queue
}

func (tx *Tx) runQueue(ctx context.Context, queue []queued) error {
	for some := range slices.Chunk(queue, pipelined) {
		if err := tx.runPipeline(ctx, some); err != nil {
			return err
		}
	}
	return nil
}

// send runs statements on our own tables in one round trip, if there are any.
func (tx *Tx) send(ctx context.Context, batch *pgx.Batch) error {
	if batch.Len() == 0 {
		return nil
	}
	return tx.conn.SendBatch(ctx, batch).Close()
}

func (tx *Tx) runPipeline(ctx context.Context, queue []queued) (err error) {
	if err := tx.makeRoomToPrepare(ctx, len(queue)); err != nil {
		return err
	}
	size := 0
	for _, q := range queue {
		size += len(q.params.encoded)
	}
	tx.outgoing.Lend(tx.conn.PgConn(), size)
	pipeline := tx.conn.PgConn().StartPipeline(ctx)
	defer func() {
		if closeErr := pipeline.Close(); err == nil {
			err = closeErr
		}
	}()
	// No statement comes twice, and after an error the server prepares no more.
	next := len(tx.prepared)
	for _, q := range queue {
		name, known := tx.prepared[q.sql]
		if !known {
			name, next = preparedName(next), next+1
			pipeline.SendPrepare(name, q.sql, []uint32{tx.paramType})
		}
		if q.onePass() {
			pipeline.SendQueryParams(string(q.guarded.pass), nil, nil, nil, nil)
		}
		pipeline.SendQueryPrepared(name, [][]byte{q.params.encoded}, []int16{pgx.BinaryFormatCode}, nil)
		if q.onePass() {
			pipeline.SendQueryParams(afterPassSQL, nil, nil, nil, nil)
		}
	}
	if err := pipeline.Sync(); err != nil {
		return err
	}
	for _, q := range queue {
		written, err := tx.readAnswers(pipeline, q)
		if err != nil {
			return inTable(q.table.Name, err)
		}
		if q.guarded != nil {
			q.guarded.noteCount(q.table, written)
		}
	}
	return nil
}

func (tx *Tx) readAnswers(pipeline *pgconn.Pipeline, q queued) (written int64, err error) {
	if _, known := tx.prepared[q.sql]; !known {
		if _, err := pipeline.GetResults(); err != nil {
			return 0, err
		}
		tx.notePrepared(q.sql)
	}
	skipSettings := func() (err error) {
		if q.onePass() {
			_, err = readAnswer(pipeline, func([][]byte) error { return nil })
		}
		return err
	}
	if err := skipSettings(); err != nil {
		return 0, err
	}
	if written, err = readAnswer(pipeline, q.guarded.notePassed); err != nil {
		return 0, err
	}
	return written, skipSettings()
}

func readAnswer(pipeline *pgconn.Pipeline, each func([][]byte) error) (rows int64, err error) {
	result, err := pg.NextResult(pipeline)
	if err != nil {
		return 0, err
	}
	if err := readRows(result, each); err != nil {
		return 0, err
	}
	tag, err := result.Close()
	return tag.RowsAffected(), err
}
