package apply

import (
	"context"
	"errors"
	"slices"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
)

// incoming is a change that waits to be written with the others of its table.
type incoming struct {
	change *change.Change
	txn    *change.Txn
	// evicted is the version of an eviction, which is not its transaction's.
	evicted *conflict.Version
}

func (tx *Tx) versionOf(txn *change.Txn) conflict.Version {
	return conflict.Version{At: txn.CommittedAt, Node: tx.author}
}

// apply writes whole transactions, or the next part of a large one, and
// journals them. It may be given their draft.
func (tx *Tx) apply(ctx context.Context, txns []*change.Txn, d *draft) error {
	events := make([]*change.Txn, 0, len(txns))
	for _, txn := range txns {
		if !txn.Whole() || slices.ContainsFunc(txn.Changes, func(c change.Change) bool { return !isPulse(&c) }) {
			events = append(events, txn)
			tx.cover(txn.CommittedAt)
		}
	}
	last := txns[len(txns)-1]
	if tx.entry.Number == 0 {
		tx.uniform, tx.inParts = len(events) == 1, last.End == 0
		tx.entry.Default = conflict.Version{At: tx.entry.Last, Node: tx.author}
	}
	if tx.source == conflict.Streamed {
		if err := tx.passOver(ctx, txns...); err != nil {
			return err
		}
	}

	finish := tx.encoder.Start(events)
	err := tx.writeChanges(ctx, txns, d)
	encoded := finish()
	if err != nil {
		return err
	}
	return tx.appendPart(ctx, encoded)
}

func (tx *Tx) writeChanges(ctx context.Context, txns []*change.Txn, d *draft) error {
	var err error
	if d != nil {
		err = tx.writeDraft(ctx, d)
	} else if err = tx.takeAll(ctx, txns, func(*change.Change) bool { return true }); err == nil {
		err = tx.flush(ctx)
	}
	if err != nil {
		return err
	}
	if txns[len(txns)-1].End != 0 {
		if err := tx.writeStaged(ctx); err != nil {
			return err
		}
	}
	return tx.sendConsequences(ctx)
}

func (tx *Tx) takeAll(ctx context.Context, txns []*change.Txn, wanted func(*change.Change) bool) error {
	for _, txn := range txns {
		for i := range txn.Changes {
			if !wanted(&txn.Changes[i]) {
				continue
			}
			if err := tx.take(ctx, txn, &txn.Changes[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (tx *Tx) take(ctx context.Context, txn *change.Txn, c *change.Change) error {
	c.Verdict = change.Applied
	switch {
	case c.Relation.Table == outbox:
		return tx.receive(ctx, txn, c)
	case c.Op == change.Truncate:
		return tx.takeTruncate(ctx, txn, c)
	}
	tx.hold(incoming{change: c, txn: txn})
	return nil
}

func (tx *Tx) hold(in incoming) {
	o := tx.named(in.change.Relation.Table)
	if len(o.incoming) == 0 {
		tx.pending = append(tx.pending, o)
	}
	o.incoming = append(o.incoming, in)
}

// flush writes what is held. Tables go in the order in which the peer's
// application first touched them, which is likely the local one's too.
func (tx *Tx) flush(ctx context.Context) error {
	pending := tx.pending
	tx.pending = nil
	if err := tx.open(ctx, pending...); err != nil {
		return err
	}
	var writes []tableWrite
	for _, o := range pending {
		w, err := tx.takeHeld(o)
		if err != nil {
			return inTable(o.name, err)
		}
		if len(w.steps) > 0 {
			writes = append(writes, w)
		}
	}
	return tx.writeTables(ctx, writes)
}

// leftOut reports whether a transaction's changes to an opened table are to be dropped.
func (o *opened) leftOut(txn *change.Txn) (bool, error) {
	if o.table != nil && !o.Replicated {
		return false, errors.New("it is not replicated on this node")
	}
	return o.table == nil || o.inCut != nil && o.inCut(txn), nil
}

func (tx *Tx) takeHeld(o *opened) (w tableWrite, err error) {
	if o.drafted != nil {
		w, o.drafted = *o.drafted, nil
		return w, nil
	}
	w = tableWrite{opened: o, steps: make([]conflict.Step, 0, len(o.incoming))}
	for _, in := range o.incoming {
		if out, err := o.leftOut(in.txn); err != nil {
			return w, err
		} else if out {
			in.change.Verdict = change.LeftOut
			continue
		}
		if err := o.expect(in.change.Relation, in.evicted != nil); err != nil {
			return w, err
		}
		step := o.stepOf(in.change, tx.versionOf(in.txn), tx.source)
		if in.evicted != nil {
			step.Version, step.Source = *in.evicted, conflict.Buried
		}
		w.steps, w.partial = append(w.steps, step), !in.txn.Whole() && in.evicted == nil
	}
	o.incoming = o.incoming[:0]
	if len(w.steps) > 0 && o.foldsUnasked() {
		w.plan, err = newPlan(o.table, foldExact(o.table, w.steps))
	}
	return w, err
}

// writeSteps applies steps to an opened table.
func (tx *Tx) writeSteps(ctx context.Context, o *opened, steps []conflict.Step) error {
	switch {
	case len(steps) == 0:
		return nil
	case o.KeyKind == catalog.NoKey:
		return tx.writeBag(ctx, o.table, steps, nil)
	case o.KeyDeferrable:
		steps = conflict.Net(steps, o.All)
	}
	return tx.writeKeyed(ctx, o.table, steps)
}
