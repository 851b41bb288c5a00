package apply

import (
	"context"
	"slices"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

const lockForWrite = "FOR NO KEY UPDATE"

// Mend makes what this node holds under a key the same as on the Source node.
type Mend struct {
	Key change.Row
	// Seen is what Inspect found here, and Wanted what it found on the source.
	Seen, Wanted Held
	Source       ident.NodeID
}

// Mend writes rows whatever their versions, and logs those that it overwrites.
// It leaves a key alone that was written since it was Seen. A row keeps the
// source's version, so any write that is in flight still beats it.
func (tx *Tx) Mend(ctx context.Context, name ident.Table, columns []string, mends []Mend) (done []bool, err error) {
	t, err := tx.openOne(ctx, name)
	if err != nil {
		return nil, err
	}
	if err := t.expectWhole(columns); err != nil {
		return nil, err
	}
	holdings, err := tx.readHoldings(ctx, t, mapped(mends, func(m Mend) change.Row { return t.reshape(m.Key) }), lockForWrite)
	if err != nil {
		return nil, err
	}
	var plan overwrite
	done = make([]bool, len(mends))
	for i, m := range mends {
		h := holdings[i]
		if done[i] = m.Seen.Unwritten(h.Held); !done[i] {
			continue
		}
		m.Wanted.Row = t.reshape(m.Wanted.Row)
		if h.Copies > m.Wanted.Copies || t.KeyKind != catalog.NoKey && h.Copies > 0 {
			tx.logLoss(t.Table, conflict.Loss{Kind: conflict.Repair, Winner: tx.sideOf(m.Wanted, m.Source), Loser: tx.sideOf(h.Held, tx.self)})
		}
		plan.add(t, h, m.Wanted, tx.effort.care >= careful)
	}
	return done, tx.overwrite(ctx, t, plan)
}

// sideOf dates what has no version of its own by this repair, and by the node that held it.
func (tx *Tx) sideOf(h Held, holder ident.NodeID) conflict.Side {
	if h.Certainty != Exact {
		h.Version = conflict.Version{At: tx.began, Node: holder}
	}
	return conflict.Side{Version: h.Version, Row: h.Row}
}

// overwrite is the writes that turn some holdings into what is wanted.
type overwrite struct {
	removed          []*stored
	buried           []tombstone
	updates, inserts []*keyed
}

// add changes a row in place where it can, so that a writer who waits for it still finds it.
func (o *overwrite) add(t *table, h *holding, wanted Held, afterClash bool) {
	k := h.key
	k.outcome.Row, k.outcome.Version = wanted.Row, wanted.Version
	kept := min(h.Copies, wanted.Copies)
	if t.KeyKind != catalog.NoKey && kept > 0 {
		if k.found = h.rows[0]; t.canUpdate(h.Row, wanted.Row, afterClash) {
			o.updates = append(o.updates, k)
			return
		}
		kept = 0
	}
	o.removed = append(o.removed, h.rows[kept:]...)
	o.inserts = append(o.inserts, slices.Repeat([]*keyed{k}, wanted.Copies-kept)...)
	if wanted.Copies == 0 && wanted.Certainty == Exact {
		o.buried = append(o.buried, tombstone{key: k.key(), hash: k.hash, version: wanted.Version})
	}
}

func (tx *Tx) overwrite(ctx context.Context, t *table, o overwrite) error {
	if err := tx.remove(ctx, t.Table, o.removed); err != nil {
		return err
	}
	if err := tx.bury(ctx, t, o.buried); err != nil {
		return err
	}
	if err := tx.update(ctx, t, o.updates); err != nil {
		return err
	}
	if t.KeyKind != catalog.NoKey {
		return tx.conclude(ctx, ending{table: t, decided: o.inserts})
	}
	for _, k := range o.inserts {
		tx.record(t.Table, k.outcome.Row, k.outcome.Version)
	}
	return tx.insert(ctx, t.Table, mapped(o.inserts, func(k *keyed) change.Row { return k.outcome.Row }))
}
