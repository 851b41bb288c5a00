package apply

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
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
}

// guarded is an UPDATE or DELETE of each key's row, if that is just what the
// author saw. It lacks the condition on the row's version.
type guarded struct {
	keys   []*keyed
	sql    string
	params *params
	// dense means that it reads a range of keys, and must not do so in a nested loop.
	dense bool
}

func newPlan(t *table, keys []*keyed) (*plan, error) {
	p := &plan{keys: keys}
	if t.KeyKind != catalog.ExactKey {
		p.rest = keys
		return p, nil
	}
	var deletes, updates []*keyed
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
			p.inserts = append(p.inserts, k)
		case old != nil && row == nil:
			deletes = append(deletes, k)
		case old != nil && t.canUpdate(old, row, false):
			updates = append(updates, k)
		default:
			p.rest = append(p.rest, k)
		}
	}
	p.deletes = guard(t, deletes, func(*params) string { return "DELETE FROM ONLY " + t.Name.SQL() + " t USING" })
	p.updates = guard(t, updates, func(p *params) string {
		return "UPDATE ONLY " + t.Name.SQL() + " t SET " + assignments(t, p, updates, (*keyed).seen, true) + " FROM"
	})
	return p, nil
}

func guard(t *table, keys []*keyed, head func(*params) string) guarded {
	if len(keys) == 0 {
		return guarded{}
	}
	p, olds := borrowParams(t.columnType, len(keys)), mapped(keys, (*keyed).seen)
	verb, same := head(p), sameSQL(t, p, olds)
	join, dense := p.rangeJoin(t.Table, olds)
	if !dense {
		join = p.keyJoin(t.Table, olds)
	}
	// IS TRUE keeps the planner from joining on the rows' text, which would print each row in a range.
	return guarded{keys: keys, sql: fmt.Sprintf("%s %s AND (%s) IS TRUE", verb, join, same), params: p, dense: dense}
}

// writeFast deletes and updates the rows that certainly lose without a
// conflict. It returns the keys to insert unseen, and those still to be decided.
func (tx *Tx) writeFast(ctx context.Context, t *table, p *plan) (inserts, rest []*keyed, err error) {
	if tx.effort.care == careful && len(t.Constraints) > 0 {
		return nil, p.keys, nil
	}
	if inserts, rest = p.inserts, p.rest; tx.effort.care != hopeful || time.Now().Before(t.cautiousUntil) {
		inserts, rest = nil, slices.Concat(inserts, rest)
	}
	deleted, rest, err := tx.runGuarded(ctx, t, p.deletes, rest)
	if err == nil {
		err = tx.bury(ctx, t, mapped(deleted, func(k *keyed) tombstone { return tombstone{key: k.key(), version: k.outcome.Version} }))
	}
	if err != nil {
		return nil, nil, err
	}
	updated, rest, err := tx.runGuarded(ctx, t, p.updates, rest)
	for _, k := range updated {
		tx.recordKey(t.Table, k)
	}
	return inserts, rest, err
}

// runGuarded runs a statement on the rows that have a lesser version. The keys
// that it leaves are added to rest.
//
// The guard is in the WHERE clause, so it is checked again after a lock wait.
func (tx *Tx) runGuarded(ctx context.Context, t *table, g guarded, rest []*keyed) (done, _ []*keyed, err error) {
	if len(g.keys) == 0 {
		return nil, rest, nil
	}
	defer g.params.giveBack()
	sql := fmt.Sprintf("%s AND %s RETURNING s.i::pg_catalog.text", g.sql, tx.lesserSQL(t, g.params))
	passed := make([]bool, len(g.keys))
	run := tx.run
	if g.dense {
		run = tx.runWithoutLoops
	}
	if err := run(ctx, t.Table, statement{sql, 1}, g.params, func(values [][]byte) error {
		i, err := rowNumber(values[0], g.params)
		passed[i] = err == nil
		return err
	}); err != nil {
		return nil, nil, err
	}
	done = make([]*keyed, 0, len(g.keys))
	for i, k := range g.keys {
		if passed[i] {
			done = append(done, k)
		} else {
			rest, tx.contended = append(rest, k), true
		}
	}
	return done, rest, nil
}

// runWithoutLoops gives the join the memory for a whole batch, so that it needs no file.
func (tx *Tx) runWithoutLoops(ctx context.Context, t *catalog.Table, s statement, p *params, each func([][]byte) error) error {
	if _, err := tx.conn.Exec(ctx, "SET LOCAL enable_nestloop = off; SET LOCAL work_mem = '64MB'"); err != nil {
		return err
	}
	if err := tx.run(ctx, t, s, p, each); err != nil {
		return err
	}
	_, err := tx.conn.Exec(ctx, "SET LOCAL enable_nestloop TO DEFAULT; SET LOCAL work_mem TO DEFAULT")
	return err
}

// sameSQL is the condition that the row t prints as its match in rows, counters aside.
// Long values are compared by their SHA-256, which is faster than sending them.
func sameSQL(t *table, p *params, rows []change.Row) string {
	var short []int
	var terms []string
	for c, column := range t.Columns {
		size := 0
		for _, row := range rows {
			size += len(row[c])
		}
		switch {
		case column.Counter:
		case size < longValue*len(rows):
			short = append(short, c)
		default:
			// Unlike a cast, concat prints as the stream does, and num_nulls does not look inside a row.
			terms = append(terms, fmt.Sprintf(
				`CASE WHEN pg_catalog.num_nulls(t.%[1]s) = 0 THEN pg_catalog.sha256(pg_catalog.textsend(pg_catalog.concat(t.%[1]s))) END
				IS NOT DISTINCT FROM pg_catalog.decode(%[2]s, 'hex')`,
				ident.Quote(column.Name), p.column(func(i int) []byte { return digest(rows[i][c]) })))
		}
	}
	return strings.Join(append(terms, rowText(t.Table, short)+" = "+p.literals(rows, short)), " AND ")
}

func digest(value []byte) []byte {
	if value == nil {
		return nil
	}
	sum := sha256.Sum256(value)
	return hex.AppendEncode(nil, sum[:])
}

// lesserSQL is the condition that the row t loses to every change in the batch:
// it is stamped before them, or comes earlier in the same stream. A row with
// counters may carry another node's version, so for it only the stamp counts.
func (tx *Tx) lesserSQL(t *table, p *params) string {
	before := "pg_catalog.pg_xact_commit_timestamp(t.xmin) < " + p.scalar(tx.entry.First, "timestamptz")
	switch {
	case len(t.Counters) > 0:
		return before
	case tx.origin.Kind != conflict.Stream:
		return "(" + before + ") IS NOT FALSE"
	}
	return fmt.Sprintf(`((%s) IS NOT FALSE OR (pg_catalog.pg_xact_commit_timestamp_origin(t.xmin)).roident = %s
		AND pg_catalog.pg_xact_commit_timestamp(t.xmin) > %s)`,
		before, p.scalar(tx.originID, "oid"), p.scalar(tx.reusedUntil, "timestamptz"))
}

// assignments returns a SET list for the columns in which any key's outcome
// differs from its row before. With adding, counters hold what to add.
func assignments(t *table, p *params, keys []*keyed, before func(*keyed) change.Row, adding bool) string {
	rows := mapped(keys, func(k *keyed) change.Row { return k.outcome.Row })
	var sets []string
	for c, column := range t.Columns {
		name := ident.Quote(column.Name)
		changes := func(k *keyed) bool { return !change.SameValue(before(k)[c], k.outcome.Row[c]) }
		switch {
		case adding && column.Counter:
			sets = append(sets, fmt.Sprintf("%s = t.%s::pg_catalog.numeric + %s", name, name, p.typed(rows, c, "pg_catalog.numeric")))
		case !slices.ContainsFunc(keys, changes):
		case slices.ContainsFunc(keys, func(k *keyed) bool { return len(k.outcome.Row[c]) >= longValue && !changes(k) }):
			// A TOAST value that is assigned to itself is not stored again.
			changed := mapped(keys, changes)
			flag := p.column(func(i int) []byte { return onlyIf(changed[i], []byte{}) })
			value := p.column(func(i int) []byte { return onlyIf(changed[i], rows[i][c]) })
			sets = append(sets, fmt.Sprintf("%[1]s = CASE WHEN %[2]s IS NULL THEN t.%[1]s ELSE %[3]s::%[4]s END", name, flag, value, column.Type))
		default:
			sets = append(sets, name+" = "+p.typed(rows, c, column.Type))
		}
	}
	if len(sets) > 0 {
		return strings.Join(sets, ", ")
	}
	// Even an update that changes nothing gives the row its version.
	name := ident.Quote(t.Columns[slices.IndexFunc(t.Columns, func(c catalog.Column) bool { return !c.IdentityAlways })].Name)
	return name + " = t." + name
}

func onlyIf(condition bool, value []byte) []byte {
	if condition {
		return value
	}
	return nil
}
