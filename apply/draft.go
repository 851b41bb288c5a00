package apply

// While a backlog's batch is written, the next is drafted: sorted, folded and
// encoded, for the tables as the session last knew them. A draft only saves time.
// A table that was unknown, or turns out to be otherwise, is written without it.

import (
	"context"
	"slices"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/conflictlog"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pgoutput"
)

type draft struct {
	txns     []*change.Txn
	desk     *desk
	messages []incoming
	tables   []*draftedTable // in the order of their first change
}

type draftedTable struct {
	name ident.Table
	// known is nil for a table that the session has yet to meet.
	known *table
	// shape is a copy of it, since expecting a relation changes a table.
	shape   table
	changes int
	// write is not yet opened.
	write tableWrite
}

// draftNext starts on the batch behind the current one. Call finish before the
// stream's Next. It returns nil if there is no draft.
func (a *applier) draftNext(ctx context.Context, stream *pgoutput.Stream, current []*change.Txn) (finish func() *draft) {
	if change.SizeOf(current) < backlogBytes {
		return func() *draft { return nil }
	}
	ctx, stop := context.WithCancel(ctx)
	made, known, author := make(chan *draft), &a.session.tables, a.author
	go func() { made <- newDraft(stream.Peek(ctx), known, author) }()
	return func() *draft {
		stop()
		return <-made
	}
}

// draftNow makes up for a large batch that was not known in time, as a draft leaves less garbage.
func (a *applier) draftNow(batch []*change.Txn) {
	if a.draft.of(batch) == nil && change.SizeOf(batch) >= backlogBytes {
		a.draft.discard()
		a.draft = newDraft(batch, &a.session.tables, a.author)
	}
}

// newDraft returns nil for a batch that has no known table, needs more than rows
// written, or is wrong: writing it then says why.
func newDraft(txns []*change.Txn, known *knownTables, author ident.NodeID) *draft {
	if len(txns) == 0 {
		return nil
	}
	d := &draft{txns: txns, desk: newDesk()}
	byRelation := d.sortOut(known)
	if byRelation == nil || !slices.ContainsFunc(d.tables, func(t *draftedTable) bool { return t.known != nil }) {
		d.discard()
		return nil
	}
	for _, t := range d.tables {
		t.write.steps = d.desk.steps.take(t.changes)[:0]
	}
	for _, txn := range txns {
		for i := range txn.Changes {
			c := &txn.Changes[i]
			if t := byRelation[c.Relation]; t != nil && t.known != nil {
				if t.shape.expect(c.Relation, false) != nil {
					return nil
				}
				t.write.steps = append(t.write.steps, t.shape.stepOf(c, conflict.Version{At: txn.CommittedAt, Node: author}, conflict.Streamed))
			}
		}
	}
	for _, t := range d.tables {
		if t.known != nil && t.prepare(len(txns) > 1) != nil {
			return nil
		}
	}
	return d
}

// sortOut lists the messages and the tables. It returns nil if the order between them matters.
func (d *draft) sortOut(known *knownTables) map[*change.Relation]*draftedTable {
	byRelation, byName := map[*change.Relation]*draftedTable{}, map[ident.Table]*draftedTable{}
	for _, txn := range d.txns {
		for i := range txn.Changes {
			c := &txn.Changes[i]
			t, name := byRelation[c.Relation], c.Relation.Table
			switch {
			case c.Op == change.Truncate:
				return nil
			case t != nil:
			case name == outbox && (isPulse(c) || messageKind(c) == conflictlog.MessageKind):
				d.messages = append(d.messages, incoming{change: c, txn: txn})
				continue
			case name == outbox:
				return nil
			case byName[name] != nil:
				t = byName[name]
				byRelation[c.Relation] = t
			default:
				if t = (&draftedTable{name: name, known: known.get(name)}); t.known != nil {
					t.shape = table{Table: t.known.Table, columnType: t.known.columnType, desk: d.desk}
				}
				byRelation[c.Relation], byName[name], d.tables = t, t, append(d.tables, t)
			}
			t.changes++
		}
	}
	return byRelation
}

// prepare does what needs no server. Rows need ids if their versions differ.
func (t *draftedTable) prepare(withIDs bool) (err error) {
	var scratch []byte
	switch shape, w := &t.shape, &t.write; {
	case shape.KeyKind == catalog.NoKey && withIDs && !slices.ContainsFunc(w.steps, func(s conflict.Step) bool { return s.Old != nil }):
		w.ids = mapped(w.steps, func(s conflict.Step) journal.RowID { return rowID(shape.Table, s.New, &scratch) })
	case shape.foldsUnasked():
		keys := foldExact(shape, w.steps)
		w.plan, err = newPlan(shape, keys)
		if withIDs {
			identify(shape.Table, keys)
		}
	}
	return err
}

// identify sets the ids of keys. Their rows lie far apart, and the
// processor waits for several at once only if it has nothing to hash in between.
func identify(t *catalog.Table, keys []*keyed) {
	var literals [64][]byte
	for some := range slices.Chunk(keys, len(literals)) {
		for i, k := range some {
			literals[i] = k.key().AppendLiteral(literals[i][:0], t.Key)
		}
		for i, k := range some {
			k.id = journal.IDOf(t.OID, literals[i])
		}
	}
}

// discard may be called once its batch is applied, or will not be.
func (d *draft) discard() {
	if d != nil {
		desks.Put(d.desk)
	}
}

// of returns the draft if it is of just this batch, and else nil.
func (d *draft) of(batch []*change.Txn) *draft {
	if d == nil || !slices.Equal(d.txns, batch) {
		return nil
	}
	return d
}

func (t *draftedTable) holdsFor(o *opened) bool {
	return t.known != nil && o.table == t.known && o.Replicated && o.inCut == nil
}

func (tx *Tx) writeDraft(ctx context.Context, d *draft) error {
	tables := mapped(d.tables, func(t *draftedTable) *opened { return tx.named(t.name) })
	if err := tx.open(ctx, tables...); err != nil {
		return err
	}
	for _, in := range d.messages {
		if err := tx.receive(ctx, in.txn, in.change); err != nil {
			return err
		}
	}
	undrafted := map[ident.Table]bool{}
	for i, t := range d.tables {
		if o := tables[i]; t.holdsFor(o) {
			t.write.opened, t.write.partial, o.drafted = o, !d.txns[0].Whole(), &t.write
		} else {
			undrafted[t.name] = true
		}
	}
	if len(undrafted) > 0 {
		if err := tx.takeAll(ctx, d.txns, func(c *change.Change) bool { return undrafted[c.Relation.Table] }); err != nil {
			return err
		}
	}
	tx.pending = tables
	return tx.flush(ctx)
}
