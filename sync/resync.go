package sync

// Resync of a table with a key runs beside the streams, and needs no slot.
//
// It waits until the moment it began is settled: every node has then applied
// every earlier change, so whatever is wrong here is older than the donor's
// settled time S, and whatever is newer than S arrives by its stream. It then
// merges the donor's settled rows under the version S, and removes the rows
// that are still below S. A write made meanwhile, on any node, is above S and
// stays. Local pruning is held throughout, or such a write could come to look
// settled. Each commit is small, and after a crash it all runs again.
//
// Counters and tables without a key have no such order. They are replaced whole,
// in one commit, while a fence holds the writes of every node.

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/apply"
	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
)

// removePages is how much of a table one commit clears of rows that the donor lacks.
const removePages = 256

// Fence runs do while no node has a write to the table under way or in flight.
type Fence func(ctx context.Context, table ident.Table, do func(context.Context) error) error

// HoldPruning keeps, or stops keeping, every version and tombstone that is not
// yet settled. It lasts across restarts.
func HoldPruning(ctx context.Context, db pg.DB, hold bool) error {
	_, err := db.Exec(ctx, `UPDATE mm.settled SET held = $1 WHERE held <> $1`, hold)
	return err
}

// Resync makes tables equal to the donor's, but for the writes made meanwhile.
// It leaves pruning held.
func (s *Source) Resync(ctx context.Context, tables []ident.Table, fence Fence) error {
	settled := false
	return s.eachTable(ctx, tables, func(w *worker, t *catalog.Table) error {
		if t.KeyKind == catalog.NoKey || len(t.Counters) > 0 {
			return fence(ctx, t.Name, func(ctx context.Context) error { return w.replace(ctx, t) })
		}
		if !settled {
			s.Progress.SetStep("waiting until every node has applied all earlier changes")
			if err := w.awaitSettled(ctx); err != nil {
				return err
			}
			settled = true
		}
		return w.mergeSettled(ctx, t)
	})
}

// Gather adds to tables what the donor wrote while they were excluded: rows with
// a greater version or, without a key, of which it has more. Pruning must have
// been held on both nodes since they adopted the tables.
func (s *Source) Gather(ctx context.Context, tables []ident.Table, fence Fence) error {
	return s.eachTable(ctx, tables, func(w *worker, t *catalog.Table) error {
		if t.KeyKind == catalog.NoKey {
			return fence(ctx, t.Name, func(ctx context.Context) error { return w.addMissing(ctx, t) })
		}
		if len(t.Counters) > 0 { // it was never excluded, and a merged row would take the place of a sum
			return nil
		}
		return w.mergeAll(ctx, t)
	})
}

func (s *Source) eachTable(ctx context.Context, names []ident.Table, do func(*worker, *catalog.Table) error) error {
	w, err := s.openWorker(ctx, "table")
	if err != nil {
		return err
	}
	defer w.close()
	leaves, err := catalog.Replicated(ctx, w.local)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(slices.Clone(names), func(name ident.Table) bool { return !slices.Contains(leaves, name) })
	s.Progress.list(names)
	for _, name := range names {
		t, err := catalog.Load(ctx, w.donor, name)
		if err == nil {
			err = do(w, t)
		}
		if err != nil {
			return fmt.Errorf("table %s, from node %q: %w", name, s.Names[s.Link.From], err)
		}
		s.Progress.enter(name, SyncDone)
	}
	return nil
}

func (w *worker) awaitSettled(ctx context.Context) error {
	// The donor's clock has passed every row that an include has gathered there, and no stream brings those.
	var began, settled time.Time
	for _, db := range []pg.DB{w.local, w.donor} {
		if err := db.QueryRow(ctx, `SELECT greatest(clock_timestamp(), $1)`, began).Scan(&began); err != nil {
			return err
		}
	}
	if err := HoldPruning(ctx, w.local, false); err != nil {
		return err
	}
	if err := waitFor(ctx, w.local, `SELECT before > $1 FROM mm.settled`, began); err != nil {
		return err
	}
	if err := w.local.QueryRow(ctx, `UPDATE mm.settled SET held = true RETURNING before`).Scan(&settled); err != nil {
		return err
	}
	return waitFor(ctx, w.donor, `SELECT before >= $1 FROM mm.settled`, settled)
}

// reading is one table on the donor, inside a snapshot.
type reading struct {
	*apply.Reader
	cuts  []journal.Cut
	bytes *atomic.Int64
}

func (w *worker) read(ctx context.Context, t *catalog.Table, do func(reading) error) error {
	var size int64
	if err := w.donor.QueryRow(ctx, `SELECT pg_table_size($1::oid)`, t.OID).Scan(&size); err != nil {
		return err
	}
	w.progress.SetStep("copying " + t.Name.String())
	r := reading{bytes: w.progress.begin(t.Name, size)}
	read, err := beginRead(ctx, w.donor, t.Name, "")
	if err != nil {
		return err
	}
	if r.cuts, err = readCuts(ctx, read, w.donorID); err != nil {
		return err
	}
	if err := checkSource(ctx, read, t.Name); err != nil {
		return err
	}
	if r.Reader, err = apply.NewReader(ctx, w.donor); err != nil {
		return err
	}
	// Rows are committed as they are merged, and a copy under a fence clears the table's doubts.
	if err := inheritDoubt(ctx, read, w.local, t.Name); err != nil {
		return err
	}
	if err := do(r); err != nil {
		return err
	}
	if err := inheritDoubt(ctx, read, w.local, t.Name); err != nil {
		return err
	}
	w.progress.enter(t.Name, FinishedCopy)
	if err := read.Commit(ctx); err != nil {
		return err
	}
	return r.Close(ctx)
}

// catchUp waits until the streams have brought all that a snapshot holds. That of a node which
// is gone has ended, and lost its origin. Pruning takes its position back, differently on each node.
func (w *worker) catchUp(ctx context.Context, cuts []journal.Cut) error {
	w.progress.SetStep("catching up")
	for _, cut := range cuts {
		if err := waitFor(ctx, w.local, `
			SELECT coalesce(max(position) >= $2::text::pg_lsn, true)
			    OR NOT EXISTS (SELECT FROM mm.origin_remap WHERE node_id = $1 AND kind = $3 AND dropped_at IS NULL)
			FROM mm.journal WHERE peer = $1`, cut.Node, cut.LSN.String(), conflict.Stream); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) merge(ctx context.Context, t *catalog.Table, r reading, rows []apply.Versioned) error {
	for _, row := range rows {
		for _, value := range row.Row {
			r.bytes.Add(int64(len(value)) + 1)
		}
	}
	return w.session.Transact(ctx, func(tx *apply.Tx) error { return tx.Merge(ctx, t.Name, t.ColumnNames(), rows) })
}

func (w *worker) mergeSettled(ctx context.Context, t *catalog.Table) error {
	var settled conflict.Version
	var cuts []journal.Cut
	err := w.read(ctx, t, func(r reading) (err error) {
		if settled, err = r.Settled(ctx); err != nil {
			return err
		}
		cuts = r.cuts
		return r.Rows(ctx, t, apply.Pages{}, func(rows []apply.Versioned) error {
			rows = slices.DeleteFunc(rows, func(row apply.Versioned) bool { return settled.Less(row.Version) })
			return w.merge(ctx, t, r, rows)
		})
	})
	if err != nil {
		return err
	}
	// A row that the donor has in a newer version must not be taken for one that it lacks.
	w.progress.enter(t.Name, CatchUp)
	if err := w.catchUp(ctx, cuts); err != nil {
		return err
	}
	return w.removeBefore(ctx, t.Name, settled)
}

// removeBefore goes through the table again if a VACUUM FULL or CLUSTER has moved its rows meanwhile.
func (w *worker) removeBefore(ctx context.Context, table ident.Table, settled conflict.Version) error {
	for passed := uint32(0); ; {
		var file, pages uint32
		if err := w.local.QueryRow(ctx, `
			SELECT pg_relation_filenode(rel), pg_relation_size(rel) / current_setting('block_size')::integer FROM CAST($1::text AS regclass) rel`,
			table.SQL()).Scan(&file, &pages); err != nil || file == passed {
			return err
		}
		for from := uint32(0); from < pages; from += removePages {
			if err := w.session.Transact(ctx, func(tx *apply.Tx) error {
				return tx.RemoveBefore(ctx, table, apply.Pages{From: from, To: from + removePages}, settled)
			}); err != nil {
				return err
			}
		}
		passed = file
	}
}

func (w *worker) mergeAll(ctx context.Context, t *catalog.Table) error {
	return w.read(ctx, t, func(r reading) error {
		// Else a stream would bring again what was merged, and log it as a conflict.
		if err := w.catchUp(ctx, r.cuts); err != nil {
			return err
		}
		each := func(rows []apply.Versioned) error { return w.merge(ctx, t, r, rows) }
		truncated, err := r.Tombstones(ctx, t, each)
		if err == nil && truncated != (conflict.Version{}) {
			err = w.session.Transact(ctx, func(tx *apply.Tx) error { return tx.Truncate(ctx, t.Name, truncated) })
		}
		if err != nil {
			return err
		}
		return r.RowsAsWritten(ctx, t, each)
	})
}

// fenced changes a table in one commit, and forgets the races that it has had.
func (w *worker) fenced(ctx context.Context, t *catalog.Table, do func(reading, *apply.Tx) error) error {
	return w.read(ctx, t, func(r reading) error {
		if err := checkTarget(ctx, w.local, t.Name); err != nil {
			return err
		}
		tx, err := w.session.Begin(ctx)
		if err != nil {
			return err
		}
		if err := do(r, tx); err != nil {
			return err
		}
		if _, err := w.local.Exec(ctx, `
			WITH misses AS (DELETE FROM mm.misses WHERE rel = $1::text::regclass) DELETE FROM mm.doubts WHERE rel = $1::text::regclass`, t.Name.SQL()); err != nil {
			return err
		}
		return tx.Commit(ctx)
	})
}

// replace gives the rows no versions: all that follow a fence are greater than any before it.
func (w *worker) replace(ctx context.Context, t *catalog.Table) error {
	return w.fenced(ctx, t, func(r reading, tx *apply.Tx) error {
		target, err := catalog.Load(ctx, w.local, t.Name)
		if err != nil {
			return err
		}
		if err := tx.Clear(ctx, t.Name, false); err != nil {
			return err
		}
		_, err = (&transfer{source: t, target: target, bytes: r.bytes}).rows(ctx, w, r.Reader, tx, apply.Pages{})
		return err
	})
}

func (w *worker) addMissing(ctx context.Context, t *catalog.Table) error {
	return w.fenced(ctx, t, func(r reading, tx *apply.Tx) error {
		columns := t.ColumnNames()
		target, err := catalog.Load(ctx, w.local, t.Name)
		if err != nil {
			return err
		}
		// Key has all the columns, in the same order on both nodes.
		stage := func(table *catalog.Table, theirs bool) func([]apply.Versioned) error {
			return func(rows []apply.Versioned) error {
				literals := make([]string, len(rows))
				for i, row := range rows {
					if literals[i] = string(row.Row.AppendLiteral(nil, table.Key)); theirs {
						r.bytes.Add(int64(len(literals[i])))
					}
				}
				_, err := w.local.Exec(ctx, `INSERT INTO mm.sync_rows (literal, theirs) SELECT unnest($1::text[]), $2`, literals, theirs)
				return err
			}
		}
		if err := r.RowsAsWritten(ctx, t, stage(t, true)); err != nil {
			return err
		}
		if err := tx.RowsAsWritten(ctx, target, stage(target, false)); err != nil {
			return err
		}
		if _, err := w.local.Exec(ctx, `
			WITH staged AS (DELETE FROM mm.sync_rows RETURNING literal, theirs)
			INSERT INTO mm.sync_rows (literal) SELECT literal FROM staged WHERE theirs EXCEPT ALL SELECT literal FROM staged WHERE NOT theirs`); err != nil {
			return err
		}
		for after := int64(0); ; {
			var batch []change.Row
			var literal []byte
			rows, _ := w.local.Query(ctx, `
				DELETE FROM mm.sync_rows WHERE id IN (SELECT id FROM mm.sync_rows WHERE id > $1 ORDER BY id LIMIT 500) RETURNING id, literal`, after)
			var id int64
			if _, err := pgx.ForEachRow(rows, []any{&id, &literal}, func() error {
				row, err := change.ParseLiteral(literal, t.Key, len(columns))
				batch, after = append(batch, row), max(after, id)
				return err
			}); err != nil || len(batch) == 0 {
				return err
			}
			if err := tx.Insert(ctx, t.Name, columns, batch); err != nil {
				return err
			}
		}
	})
}
