package apply

import (
	"context"
	"fmt"
	"time"

	"pgmm/conflict"
)

// guarded is an UPDATE or DELETE of each key's row, if that is just what the
// author saw. It lacks its source, and the condition on the row's version.
type guarded struct {
	keys []*keyed
	join
	params *params
	// passed says which keys it wrote. It is nil until the statement is sent.
	passed []bool
	// counted means that it says only how many those are, which saves a tenth of its time.
	counted bool
	written int
	// trace is a test that the xmin of each key's row passes once the statement has written it.
	trace string
}

// The traces of a DELETE and of an UPDATE.
const (
	noRow  = "IS NULL"
	ownRow = "= pg_catalog.pg_current_xact_id()::pg_catalog.xid"
)

func guard(t *table, keys []*keyed, anyOrder bool, trace string, head func(*params) string) guarded {
	if len(keys) == 0 {
		return guarded{}
	}
	p, olds := borrowParams(t.columnType, len(keys)), t.desk.rowsOf(keys, (*keyed).seen)
	verb, same := head(p), sameSQL(t, p, olds)
	j := p.keyJoin(t.Table, olds, anyOrder)
	// IS TRUE keeps the planner from joining on the rows' text, which would print each row in a range.
	j.before, j.after = verb+" "+j.before, j.after+" AND ("+same+") IS TRUE"
	return guarded{keys: keys, join: j, params: p, trace: trace}
}

// complete limits a statement that is about to be sent to the rows that have a lesser
// version. The guard is in the WHERE clause, so it is checked again after a lock wait.
func (tx *Tx) complete(t *table, g *guarded) (sql string) {
	g.passed = make([]bool, len(g.keys))
	where := g.after + " AND " + tx.lesserSQL(t, g.params)
	if g.counted {
		return g.before + g.params.sourceWith() + where
	}
	return g.before + g.params.source() + where + " RETURNING s.i::pg_catalog.text"
}

func (g *guarded) notePassed(values [][]byte) error {
	i, err := rowNumber(values[0], g.params)
	g.passed[i] = err == nil
	return err
}

// noteCount takes the number of rows that the statement wrote, of which each key has at most one.
func (g *guarded) noteCount(t *table, written int64) {
	switch g.written = int(written); {
	case g.written < len(g.keys):
		t.quietFrom = time.Now().Add(cautionLasts)
	case g.onePass() && t.quietFrom.IsZero():
		t.quietFrom = time.Now()
	}
}

// findPassed tells which keys a counted statement wrote. If more keys have its trace,
// as one that was deleted here before, that cannot be told, and the batch fails.
func (tx *Tx) findPassed(ctx context.Context, t *table, g *guarded) error {
	if g.written == 0 || g.written == len(g.keys) {
		for i := range g.written {
			g.passed[i] = true
		}
		return nil
	}
	p, traced := tx.newParams(len(g.keys)), 0
	lookup := p.keyLookup(t.Table, "t", mapped(g.keys, (*keyed).key))
	sql := fmt.Sprintf("SELECT s.i::pg_catalog.text FROM %s WHERE (SELECT t.xmin %s) %s", p.source(), lookup, g.trace)
	err := tx.run(ctx, t.Table, statement{sql, 1}, p, func(values [][]byte) error {
		traced++
		return g.notePassed(values)
	})
	if err == nil && traced != g.written {
		return errRaced
	}
	return err
}

// runGuarded runs a statement, unless a pipeline has. The keys that it leaves are added to rest.
func (tx *Tx) runGuarded(ctx context.Context, t *table, g *guarded, rest []*keyed) (done, _ []*keyed, err error) {
	if len(g.keys) == 0 {
		return nil, rest, nil
	}
	defer g.params.giveBack()
	switch {
	case g.passed == nil && t.Direct:
		err = tx.runPipeline(ctx, []queued{tx.queueGuarded(t, g)})
	case g.passed == nil:
		err = tx.run(ctx, t.Table, statement{tx.complete(t, g), 1}, g.params, g.notePassed)
	case g.counted:
		err = tx.findPassed(ctx, t, g)
	}
	if err != nil {
		return nil, nil, err
	}
	done = make([]*keyed, 0, len(g.keys))
	for i, k := range g.keys {
		if g.passed[i] {
			done = append(done, k)
		} else {
			rest, tx.contended = append(rest, k), true
		}
	}
	return done, rest, nil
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
