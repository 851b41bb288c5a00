package apply

import (
	"context"
	"slices"
	"time"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
)

// cautionLasts is how long more conflicts are expected in a table that has had one.
const cautionLasts = 10 * time.Second

// writeKeyed applies steps to a table with a key. Rows are removed first and
// added last, so that a unique value can pass from one to another.
func (tx *Tx) writeKeyed(ctx context.Context, t *table, steps []conflict.Step) error {
	keys, err := tx.fold(ctx, t, steps)
	if err != nil {
		return err
	}
	p, err := newPlan(t, keys)
	if err != nil {
		return err
	}
	e, err := tx.writePlan(ctx, t, p)
	if err != nil {
		return err
	}
	return tx.conclude(ctx, e)
}

// writePlan updates and deletes rows, and returns what is left to do.
func (tx *Tx) writePlan(ctx context.Context, t *table, p *plan) (ending, error) {
	e, rest, err := tx.writeFast(ctx, t, p)
	if err == nil {
		e.decided, err = tx.decide(ctx, t, rest)
	}
	return e, err
}

// decide locks and reads the keys, asks package conflict, and writes all but
// the rows to insert, which it returns.
func (tx *Tx) decide(ctx context.Context, t *table, keys []*keyed) (inserts []*keyed, err error) {
	if len(keys) == 0 {
		return nil, nil
	}
	swept, err := tx.sweptBefore(ctx, keys)
	if err != nil {
		return nil, err
	}
	truncated, err := tx.readStates(ctx, t, keys)
	if err != nil {
		return nil, err
	}
	settled, err := tx.Settled(ctx)
	if err != nil {
		return nil, err
	}
	rules := conflict.Rules{Counters: t.Counters, Settled: settled}
	seekClashes := tx.seeksClashes(t)
	var removed []*stored
	var updates []*keyed
	var buried []tombstone
	for _, k := range keys {
		before := conflict.State{Tombstone: k.tombstone, Truncated: truncated}
		if k.found != nil {
			before.Row, before.Version = k.found.row, k.found.version
		}
		after, err := rules.Resolve(before, k.steps)
		if err != nil {
			return nil, err
		}
		for _, loss := range after.Losses {
			tx.logLoss(t.Table, loss)
		}
		k.outcome = conflict.Side{Version: after.Version, Row: after.Row}
		switch row := after.Row; {
		case row == nil && after.Tombstone != before.Tombstone:
			unswept := k.found == nil && after.Tombstone.At >= swept
			buried = append(buried, tombstone{key: k.key(), hash: k.hash, version: after.Tombstone, unswept: unswept})
		case row == nil || !after.Changed:
		case k.found != nil && t.canUpdate(k.found.row, row, seekClashes):
			updates = append(updates, k)
			continue
		default:
			inserts = append(inserts, k)
		}
		if k.found != nil && after.Changed {
			removed = append(removed, k.found)
		}
	}
	if err := tx.doubtWinners(ctx, t, keys); err != nil {
		return nil, err
	}
	if err := tx.remove(ctx, t.Table, removed); err != nil {
		return nil, err
	}
	if err := tx.bury(ctx, t, buried); err != nil {
		return nil, err
	}
	if err := tx.update(ctx, t, updates); err != nil {
		return nil, err
	}
	if err := tx.doubtSkipped(ctx, t, updates); err != nil || !seekClashes {
		return inserts, err
	}
	return tx.evictClashes(ctx, t, inserts)
}

func (tx *Tx) seeksClashes(t *table) bool { return tx.effort.care >= careful && len(t.Constraints) > 0 }

// canUpdate reports whether a row can be changed in place. If not, it is
// deleted and inserted, which is also what lets unique values be swapped.
func (t *table) canUpdate(from, to change.Row, seekClashes bool) bool {
	for c := range t.Columns {
		if column := &t.Columns[c]; (column.IdentityAlways || seekClashes && column.Constrained) && !change.SameValue(from[c], to[c]) {
			return false
		}
	}
	return slices.ContainsFunc(t.Columns, func(c catalog.Column) bool { return !c.IdentityAlways })
}

// readStates locks the keys' rows, and reads tombstones only afterwards, to
// see those of a delete that it waited for. It returns the table's last truncation.
func (tx *Tx) readStates(ctx context.Context, t *table, keys []*keyed) (truncated conflict.Version, err error) {
	p := tx.newParams(len(keys))
	sql := p.storedByKey(t.Table, mapped(keys, (*keyed).key), "FOR NO KEY UPDATE")
	var found []*stored
	if err := tx.readMatches(ctx, t.Table, sql, p, func(i int, row *stored) {
		keys[i].found, found = row, append(found, row)
	}); err != nil {
		return truncated, err
	}
	if err := tx.date(ctx, t.Table, found); err != nil {
		return truncated, err
	}
	// Under a row they matter only to a step that deletes it, or that may add to a row before it.
	open := slices.DeleteFunc(slices.Clone(keys), func(k *keyed) bool {
		return k.found != nil && !slices.ContainsFunc(k.steps, func(s conflict.Step) bool { return s.New == nil || s.Source == conflict.Retried })
	})
	graves, err := tx.readTombstones(ctx, t, open)
	for k, version := range graves.keys {
		k.tombstone = version
	}
	return graves.truncated, err
}
