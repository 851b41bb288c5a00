package apply

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

// longValue is the size from which a value is worth sparing some work.
const longValue = 1000

// plan says, without asking the server, how keys are likely to be written.
type plan struct {
	keys []*keyed
	// rest have to be decided, and so do inserts unless they may go in unseen.
	inserts, rest    []*keyed
	deletes, updates guarded
	// handovers are the updates that may pass a unique value to another row, and so keep their order.
	handovers guarded
}

func newPlan(t *table, keys []*keyed) (*plan, error) {
	p := &plan{keys: keys}
	if t.KeyKind != catalog.ExactKey {
		p.rest = keys
		return p, nil
	}
	var deletes, updates, handovers []*keyed
	// Most are of one kind, so a list that is begun gets room for all.
	add := func(list []*keyed, k *keyed) []*keyed {
		if list == nil {
			list = t.desk.lists.take(len(keys))[:0]
		}
		return append(list, k)
	}
	for _, k := range keys {
		if slices.ContainsFunc(k.steps, func(s conflict.Step) bool {
			return s.Source != conflict.Streamed || len(t.Counters) > 0 && s.New == nil
		}) {
			p.rest = append(p.rest, k)
			continue
		}
		if err := k.net(t.Counters); err != nil {
			return nil, err
		}
		switch old, row := k.first().Old, k.outcome.Row; {
		case old == nil && row != nil:
			p.inserts = add(p.inserts, k)
		case old != nil && row == nil:
			deletes = add(deletes, k)
		case old == nil || !t.canUpdate(old, row, false):
			p.rest = append(p.rest, k)
		case t.Direct && t.movesUniqueValue(old, row):
			handovers = add(handovers, k)
		default:
			updates = add(updates, k)
		}
	}
	p.deletes = guard(t, deletes, t.Direct, noRow, func(*params) string { return "DELETE FROM ONLY " + t.Name.SQL() + " t USING" })
	p.updates, p.handovers = guardUpdate(t, updates, t.Direct), guardUpdate(t, handovers, false)
	return p, nil
}

func guardUpdate(t *table, keys []*keyed, anyOrder bool) guarded {
	return guard(t, keys, anyOrder, ownRow, func(p *params) string {
		return "UPDATE ONLY " + t.Name.SQL() + " t SET " + assignments(t, p, keys, (*keyed).seen, true) + " FROM"
	})
}

// writeFast deletes and updates the rows that certainly lose without a
// conflict. It returns what is left to do for those, and the keys still to be decided.
func (tx *Tx) writeFast(ctx context.Context, t *table, p *plan) (e ending, rest []*keyed, err error) {
	if e.table = t; tx.seeksClashes(t) || tx.nettedApart(t) {
		return e, p.keys, nil
	}
	if e.unseen, rest = p.inserts, p.rest; tx.effort.care != hopeful || time.Now().Before(t.cautiousUntil) {
		e.unseen, rest = nil, slices.Concat(p.inserts, rest)
	}
	deleted, rest, err := tx.runGuarded(ctx, t, &p.deletes, rest)
	if err != nil {
		return e, nil, err
	}
	e.buried = mapped(deleted, func(k *keyed) tombstone { return tombstone{key: k.key(), version: k.outcome.Version} })
	for _, g := range []*guarded{&p.updates, &p.handovers} {
		var updated []*keyed
		if updated, rest, err = tx.runGuarded(ctx, t, g, rest); err != nil {
			return e, nil, err
		}
		for _, k := range updated {
			tx.recordKey(t.Table, k)
		}
	}
	return e, rest, nil
}

// assignments returns a SET list for the columns in which any key's outcome
// differs from its row before. With adding, counters hold what to add.
func assignments(t *table, p *params, keys []*keyed, before func(*keyed) change.Row, adding bool) string {
	rows, olds := t.desk.rowsOf(keys, (*keyed).written), t.desk.rowsOf(keys, before)
	differs, keepsLong := compareColumns(olds, rows)
	var sets []string
	for c, column := range t.Columns {
		name := ident.Quote(column.Name)
		switch {
		case adding && column.Counter:
			sets = append(sets, fmt.Sprintf("%s = t.%s::pg_catalog.numeric + %s", name, name, p.typed(t.Table, rows, c, "pg_catalog.numeric")))
		case !differs[c] && column.Feeds && !column.IdentityAlways: // the author may have done so, to have a column computed anew
			sets = append(sets, name+" = t."+name)
		case !differs[c]:
		case keepsLong[c] || !column.BuiltIn():
			sets = append(sets, name+" = "+whereChanged(&column, p, olds, rows, c))
		default:
			sets = append(sets, name+" = "+p.typed(t.Table, rows, c, column.Type))
		}
	}
	if len(sets) > 0 {
		return strings.Join(sets, ", ")
	}
	// Even an update that changes nothing gives the row its version.
	name := ident.Quote(t.Columns[slices.IndexFunc(t.Columns, func(c catalog.Column) bool { return !c.IdentityAlways })].Name)
	return name + " = t." + name
}

// whereChanged returns the SQL for a column's new value, or for itself in a row that keeps it. Then a TOAST value
// is not stored again, nor does it meet a domain's check that is NOT VALID. Each row's text is NULL
// to keep it, empty for NULL, and else has a byte before the value: a wide table has no room for a second column.
func whereChanged(column *catalog.Column, p *params, olds, rows []change.Row, c int) string {
	marked := []byte{'='}
	text := p.column(func(i int) []byte {
		switch value := rows[i][c]; {
		case change.SameValue(olds[i][c], value):
			return nil
		case value == nil:
			return marked[:0]
		default:
			marked = append(marked[:1], value...)
			return marked
		}
	})
	value := column.FromText(fmt.Sprintf("pg_catalog.right(NULLIF(%s, ''), -1)", text), column.Type) // substr would count every character
	return fmt.Sprintf("CASE WHEN %s IS NULL THEN t.%s ELSE %s END", text, ident.Quote(column.Name), value)
}

// compareColumns says of each column whether it differs in any pair of rows, and
// whether it is long and the same in any. It reads each row once, as they lie far apart.
func compareColumns(olds, rows []change.Row) (differs, keepsLong []bool) {
	differs, keepsLong = make([]bool, len(rows[0])), make([]bool, len(rows[0]))
	for i, row := range rows {
		for c, value := range row {
			if long := len(value) >= longValue; long || !differs[c] {
				same := change.SameValue(olds[i][c], value)
				differs[c], keepsLong[c] = differs[c] || !same, keepsLong[c] || long && same
			}
		}
	}
	return differs, keepsLong
}
