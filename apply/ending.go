package apply

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// ending is what a table with a key still needs once its rows are updated and deleted. Each key is in one list at most.
type ending struct {
	table  *table
	buried []tombstone
	// These are to be inserted: the rows that nobody looked for, and those that were decided.
	unseen, decided []*keyed
}

// conclude ends the work on one table, or on several that run no user's code, in round trips that they share.
// Tombstones are checked after the inserts, as a local insert and delete can slip in before.
func (tx *Tx) conclude(ctx context.Context, endings ...ending) (err error) {
	burials, all := &pgx.Batch{}, make([]*graves, len(endings))
	for i, e := range endings {
		queueBurial(burials, e.table, e.buried)
		all[i] = &graves{table: e.table, asked: slices.Concat(e.unseen, e.decided)}
	}
	if err := tx.send(ctx, burials); err != nil {
		return err
	}
	if err := tx.insertAll(ctx, all); err != nil {
		for _, e := range endings {
			if e.table.keyWasTaken(err) {
				e.table.cautiousUntil = time.Now().Add(cautionLasts)
			}
		}
		return err
	}
	if err := tx.searchGraves(ctx, all...); err != nil {
		return err
	}
	for i, e := range endings {
		if e.overtaken(all[i]) {
			e.table.cautiousUntil, err = time.Now().Add(cautionLasts), inTable(e.table.Name, errRaced)
		}
		for _, k := range all[i].asked {
			tx.recordKey(e.table.Table, k)
		}
	}
	return err
}

// insertAll inserts the rows of the keys whose tombstones are to be sought.
func (tx *Tx) insertAll(ctx context.Context, all []*graves) error {
	var queue []queued
	for _, g := range all {
		t, rows := g.table, mapped(g.asked, (*keyed).written)
		switch {
		case len(rows) == 0:
		case t.Direct && !t.KeyDeferrable && !copies(t.Table, rows):
			p := borrowParams(t.columnType, len(rows))
			defer p.giveBack()
			queue = append(queue, queued{table: t, sql: insertSQL(t.Table, p, rows), params: p})
		default:
			err := tx.insert(ctx, t.Table, rows)
			if err == nil && t.KeyDeferrable {
				// Only its check waits for a local transaction on the same key, and sees a row that is deleted next.
				key := ident.Table{Schema: t.Name.Schema, Name: t.KeyIndex}.SQL()
				_, err = tx.conn.Exec(ctx, "SET CONSTRAINTS "+key+" IMMEDIATE; SET CONSTRAINTS "+key+" DEFERRED")
			}
			if err != nil {
				return inTable(t.Name, err)
			}
		}
	}
	return tx.runQueue(ctx, queue)
}

// keyWasTaken reports whether an error is that of an insert into t that met a row.
func (t *table) keyWasTaken(err error) bool {
	var pgErr *pgconn.PgError
	return errors.As(err, &pgErr) && pgErr.Code == pg.UniqueViolation && pgErr.SchemaName == t.Name.Schema && pgErr.ConstraintName == t.KeyIndex
}

// overtaken reports whether an inserted row has a tombstone that was not reckoned with.
func (e *ending) overtaken(g *graves) bool {
	return g.some() && slices.ContainsFunc(e.unseen, func(k *keyed) bool {
		return !k.first().Beats(g.keys[k]) || !k.first().Beats(g.truncated)
	}) || slices.ContainsFunc(e.decided, func(k *keyed) bool {
		return k.found == nil && k.tombstone.Less(g.keys[k])
	})
}
