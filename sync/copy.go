package sync

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"pgmm/apply"
	"pgmm/internal/catalog"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
)

// tableCopy is one attempt at a table. Its lead takes the snapshot; if the table
// is large, other workers share that and take parts too.
type tableCopy struct {
	TableStatus
	// begun is closed once the lead has filled in the rest, or has failed.
	begun chan struct{}
	// drained is closed when no part is left to take.
	drained chan struct{}

	transfer
	snapshot string
	cuts     []journal.Cut
	parts    []apply.Pages
	taken    atomic.Int64
	twins    journal.Twins
}

func (j *Join) copyTables(ctx context.Context, local *pgx.Conn) error {
	all, err := Tables(ctx, local)
	if err != nil {
		return err
	}
	var tables []*tableCopy
	useful := 0
	for _, t := range all {
		if !t.State.copied() {
			tables = append(tables, &tableCopy{TableStatus: t, begun: make(chan struct{}), drained: make(chan struct{})})
			useful += max(1, int(t.TotalBytes/partBytes))
		}
	}
	workers := min(j.Workers, useful)
	// Workers would wait for each other's commits if each made its own.
	if _, err := local.Exec(ctx, `
		SELECT mm_private.runner(relowner) FROM mm_private.user_tables() t JOIN pg_class ON oid = t WHERE mm_private.runs_user_code(t)`); err != nil {
		return err
	}
	// Workers share this for what cannot be done inside a snapshot.
	spare, err := pg.NewPool(ctx, j.Donor, "table sync", 1)
	if err != nil {
		return err
	}
	defer spare.Close()
	if err := spare.Ping(ctx); err != nil {
		return err
	}
	// More writers to one table than cores would only contend for it.
	sharers := min(workers, max(2, runtime.NumCPU()))
	err = pool[*worker]{
		size:     workers,
		progress: j.Progress,
		open:     func(ctx context.Context, number int) (*worker, error) { return j.openWorker(ctx, fmt.Sprint(number)) },
		close:    (*worker).close,
	}.run(ctx, func(feeding context.Context, tasks chan<- func(*worker) error) {
		for _, t := range tables {
			if send(feeding, tasks, func(w *worker) error { return t.blame(t.lead(ctx, w, spare, sharers)) }) && t.TotalBytes >= 2*partBytes {
				t.offerParts(feeding, tasks, sharers-1, func(w *worker) error { return t.blame(t.help(ctx, w)) })
			}
		}
	})
	if err == nil {
		j.DropOrigins(ctx, local)
	}
	return err
}

func (t *tableCopy) blame(err error) error {
	if err != nil {
		return fmt.Errorf("table %s: %w", t.Table, err)
	}
	return nil
}

// offerParts has workers help with this table before they start a smaller one.
func (t *tableCopy) offerParts(ctx context.Context, tasks chan<- func(*worker) error, helpers int, help func(*worker) error) {
	select {
	case <-t.begun:
	case <-ctx.Done():
		return
	}
	for range min(helpers, len(t.parts)-1) {
		select {
		case tasks <- help:
		case <-t.drained:
		case <-ctx.Done():
		}
	}
}

func (t *tableCopy) lead(ctx context.Context, w *worker, spare pg.DB, workers int) error {
	defer close(t.drained)
	read, err := t.begin(ctx, w, spare, workers)
	if err != nil {
		t.parts = nil
	}
	close(t.begun)
	if err != nil || read == nil {
		return err
	}
	defer pg.WakeWALWriter(ctx, w.localDSN, pg.ShortWork)()
	return t.copyParts(ctx, w, read)
}

// begin takes the snapshot. It returns no transaction if the session of a killed
// mmnode has finished the table meanwhile.
func (t *tableCopy) begin(ctx context.Context, w *worker, spare pg.DB, workers int) (read pgx.Tx, err error) {
	if copied, err := t.reset(ctx, w); err != nil || copied {
		return nil, err
	}
	t.bytes = w.progress.restart(t.Table)
	if t.target, err = catalog.Load(ctx, w.local, t.Table); err != nil {
		return nil, err
	}
	if read, err = beginRead(ctx, w.donor, t.Table, ""); err != nil {
		return nil, err
	}
	if t.cuts, err = readCuts(ctx, read, w.donorID); err != nil {
		return nil, err
	}
	if err := checkSource(ctx, read, t.Table); err != nil {
		return nil, err
	}
	if err := inheritDoubt(ctx, read, w.local, t.Table); err != nil {
		return nil, err
	}
	if err := flush(ctx, spare, t.cuts[0].LSN); err != nil {
		return nil, err
	}
	if t.source, err = catalog.Load(ctx, read, t.Table); err != nil {
		return nil, err
	}
	var pages uint32
	if err := read.QueryRow(ctx, measureSQL, t.source.OID).Scan(&pages, &t.binary); err != nil {
		return nil, err
	}
	t.binary = t.binary && t.target.Direct && pg.MajorVersion(w.donor.PgConn()) == pg.MajorVersion(w.local.PgConn())
	if t.parts = splitPages(pages, t.TotalBytes, workers); len(t.parts) > 1 {
		err = read.QueryRow(ctx, `SELECT pg_export_snapshot()`).Scan(&t.snapshot)
	}
	return read, err
}

// measureSQL returns a table's pages, and whether its values can travel in
// binary: those of most built-in types and of enums can. The binary form of
// others holds OIDs, which differ between nodes, is refused for an empty value, or does not exist.
const measureSQL = `
	SELECT pg_relation_size($1::oid) / current_setting('block_size')::integer, NOT EXISTS (
		SELECT FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid JOIN pg_type e ON e.oid IN (t.oid, t.typelem)
		WHERE a.attrelid = $1 AND a.attnum > 0 AND t.typtype <> 'e'
		  AND (e.oid >= 10000 OR e.typtype = 'c' OR e.typsend = 0 OR e.typreceive = 0 OR e.typname LIKE 'reg%'
		       OR e.typname IN ('tsquery', 'int2vector', 'oidvector')))`

// reset enters DATASYNC, and removes the parts that an earlier attempt
// committed: they are from another snapshot.
func (t *tableCopy) reset(ctx context.Context, w *worker) (copied bool, err error) {
	err = w.session.Transact(ctx, func(tx *apply.Tx) error {
		var partial bool
		err := w.local.QueryRow(ctx, `
			SELECT state NOT IN ('INIT', 'DATASYNC'), parts_done > 0 FROM mm.sync_tables
			WHERE (table_schema, table_name) = ($1, $2) FOR UPDATE`, t.Table.Schema, t.Table.Name).Scan(&copied, &partial)
		if err != nil || copied {
			return err
		}
		if partial {
			if err := tx.Clear(ctx, t.Table, true); err != nil {
				return err
			}
		}
		// The commit of the first part flushes this one too.
		_, err = w.local.Exec(ctx, `
			UPDATE mm.sync_tables SET state = 'DATASYNC', parts_done = 0, started_at = clock_timestamp()
			WHERE (table_schema, table_name) = ($1, $2) AND set_config('synchronous_commit', 'off', true) IS NOT NULL`,
			t.Table.Schema, t.Table.Name)
		return err
	})
	return copied, err
}

func (t *tableCopy) help(ctx context.Context, w *worker) error {
	read, err := beginRead(ctx, w.donor, t.Table, t.snapshot)
	if err != nil && !w.donor.IsClosed() {
		return nil // the lead has finished, or does without us
	} else if err != nil {
		return err
	}
	return t.copyParts(ctx, w, read)
}

func (t *tableCopy) copyParts(ctx context.Context, w *worker, read pgx.Tx) error {
	reader, err := apply.NewReader(ctx, w.donor)
	if err != nil {
		return err
	}
	reader.Twins = &t.twins
	for {
		part := int(t.taken.Add(1)) - 1
		if part >= len(t.parts) {
			return errors.Join(read.Commit(ctx), reader.Close(ctx))
		}
		if err := t.copyPart(ctx, w, reader, part); err != nil {
			t.taken.Add(int64(len(t.parts))) // the table must start again anyway
			return err
		}
	}
}

// recordPart counts a part, in its commit. The last one finishes the table.
func (t *tableCopy) recordPart(ctx context.Context, tx pg.DB) error {
	var state State
	err := tx.QueryRow(ctx, `
		UPDATE mm.sync_tables SET parts_done = parts_done + 1, state = CASE WHEN parts_done + 1 = $3 THEN 'FINISHEDCOPY' ELSE state END
		WHERE (table_schema, table_name) = ($1, $2) RETURNING state`, t.Table.Schema, t.Table.Name, len(t.parts)).Scan(&state)
	if err != nil || state != FinishedCopy {
		return err
	}
	return journal.SaveCuts(ctx, tx, t.Table, t.cuts)
}
