package apply

import (
	"context"
	"slices"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
)

func (tx *Tx) takeTruncate(ctx context.Context, txn *change.Txn, c *change.Change) error {
	o := tx.named(c.Relation.Table)
	if err := tx.open(ctx, o); err != nil {
		return err
	}
	out, err := o.leftOut(txn)
	if out {
		c.Verdict = change.LeftOut
	}
	if out || err != nil {
		return inTable(o.name, err)
	}
	// Its own transaction's rows were never committed, so none may be evicted for them.
	o.incoming = slices.DeleteFunc(o.incoming, func(in incoming) bool { return in.txn == txn })
	held, err := tx.takeHeld(o)
	if err == nil {
		err = tx.writeNeighbours(ctx, []tableWrite{held})
	}
	if err != nil {
		return inTable(o.name, err)
	}
	if err := tx.dropStaged(ctx, o); err != nil {
		return inTable(o.name, err)
	}
	return inTable(o.name, tx.truncate(ctx, o.table, conflict.Step{Version: tx.versionOf(txn), Source: tx.source}))
}

// truncate removes the rows that a step beats, and leaves a tombstone for those
// still to come. The lock waits out local writers, whose later commits then win.
func (tx *Tx) truncate(ctx context.Context, t *table, step conflict.Step) error {
	name := t.Name.SQL()
	if _, err := tx.conn.Exec(ctx, "LOCK TABLE ONLY "+name+" IN EXCLUSIVE MODE"); err != nil {
		return err
	}
	survivors := false
	if err := tx.scan(ctx, t.Table, Pages{}, t.Key, step.Version.At, func(rows []*stored) error {
		if err := tx.doubtSurvivors(ctx, t, step, rows); err != nil {
			return err
		}
		all := len(rows)
		rows = slices.DeleteFunc(rows, func(s *stored) bool { return !step.Beats(s.version) })
		survivors = survivors || len(rows) < all
		return tx.remove(ctx, t.Table, rows)
	}); err != nil {
		return err
	}

	// TRUNCATE is faster, but waits for readers too, and cannot be run where
	// there are foreign keys to the table or deferred checks on it.
	p := tx.newParams(0)
	sql := "TRUNCATE ONLY " + name
	deferrable := t.KeyDeferrable || slices.ContainsFunc(t.Constraints, func(c catalog.Constraint) bool { return c.Deferrable })
	if survivors || t.Referenced || deferrable || tx.effort.lockWaits > 0 {
		sql = "DELETE FROM ONLY " + name + " t WHERE (pg_catalog.pg_xact_commit_timestamp(t.xmin) >= " + p.scalar(step.Version.At, "timestamptz") + ") IS NOT TRUE"
	}
	if err := tx.run(ctx, t.Table, statement{sql: sql}, p, nil); err != nil {
		return err
	}
	if t.KeyKind == catalog.NoKey {
		if err := tx.truncateBag(ctx, t, step.Version); err != nil {
			return err
		}
	}
	_, err := tx.conn.Exec(ctx, `INSERT INTO mm.tombstones (rel, hash, committed_at, node_id) VALUES ($1, $2, $3, $4)`,
		t.OID, hashOfAny, step.Version.At.Time(), step.Version.Node)
	return err
}
