package apply

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
)

// pile is the steps for one row value of a table without a key.
type pile struct {
	conflict.Bag
	row         change.Row
	literal     string
	steps       []conflict.Step
	removals    int
	lastRemoval conflict.Version
	// found are the stored rows, whose Ref is their index + 1, and missed the ids of stored misses.
	found  []*stored
	missed []int64
}

// writeBag applies steps to a table without a key. ids, if given, are those of their new rows.
func (tx *Tx) writeBag(ctx context.Context, t *table, steps []conflict.Step, ids []journal.RowID) error {
	truncated, err := tx.readTruncated(ctx, t.Table)
	if err != nil {
		return err
	}
	var misses bool
	if err := tx.conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM mm.misses WHERE rel = $1)`, t.OID).Scan(&misses); err != nil {
		return err
	}
	if !misses && !slices.ContainsFunc(steps, func(s conflict.Step) bool { return s.Old != nil || !s.Beats(truncated) }) {
		if ids == nil {
			ids = make([]journal.RowID, len(steps))
		}
		for i := range steps {
			tx.recordAs(ids[i], t.Table, steps[i].New, steps[i].Version)
		}
		return tx.insert(ctx, t.Table, mapped(steps, func(s conflict.Step) change.Row { return s.New }))
	}

	piles := pileUp(t, steps)
	losing := slices.DeleteFunc(slices.Clone(piles), func(p *pile) bool { return p.removals == 0 })
	if err := tx.findEqualRows(ctx, t.Table, losing); err != nil {
		return err
	}
	if misses {
		if err := tx.findMisses(ctx, t, piles); err != nil {
			return err
		}
	}
	for _, p := range piles {
		p.Truncated = truncated
		p.Sort()
		for i := range p.steps {
			step := &p.steps[i]
			if p.Apply(step); step.New != nil && !step.Beats(truncated) {
				tx.logLoss(t.Table, conflict.Loss{Kind: conflict.Truncate, Winner: conflict.Side{Version: truncated}, Loser: conflict.Side{Version: step.Version, Row: step.New}})
			}
		}
	}
	if err := tx.noteRemovals(ctx, t, losing); err != nil {
		return err
	}
	return tx.writePiles(ctx, t, piles)
}

func pileUp(t *table, steps []conflict.Step) (piles []*pile) {
	byRow := map[string]*pile{}
	add := func(row change.Row, step conflict.Step) *pile {
		literal := string(row.AppendLiteral(nil, t.Key))
		p := byRow[literal]
		if p == nil {
			p = &pile{row: row, literal: literal}
			byRow[literal], piles = p, append(piles, p)
		}
		p.steps = append(p.steps, step)
		return p
	}
	for _, step := range steps {
		removal, addition := step, step
		removal.New, addition.Old = nil, nil
		if step.Old != nil {
			p := add(step.Old, removal)
			p.removals, p.lastRemoval = p.removals+1, step.Version
		}
		if step.New != nil {
			add(step.New, addition)
		}
	}
	return piles
}

func (tx *Tx) findMisses(ctx context.Context, t *table, piles []*pile) error {
	literals, owners := missLiterals(t, piles)
	var n int
	var miss conflict.Copy
	var at time.Time
	rows, _ := tx.conn.Query(ctx, `
		SELECT s.n, m.* FROM unnest($2::text[]) WITH ORDINALITY s(literal, n),
		LATERAL (SELECT id, committed_at, node_id FROM mm.misses WHERE rel = $1 AND row_hash = sha256(convert_to(s.literal, 'UTF8')) OFFSET 0) m`,
		t.OID, literals)
	_, err := pgx.ForEachRow(rows, []any{&n, &miss.Ref, &at, &miss.Version.Node}, func() error {
		p := owners[n-1]
		miss.Version.At = ident.TimestampOf(at)
		p.Misses, p.missed = append(p.Misses, miss), append(p.missed, miss.Ref)
		return nil
	})
	return err
}

// miss is a delete that found no equal row.
type miss struct {
	literal string
	version conflict.Version
}

// writePiles makes the table and mm.misses what the piles' bags now are.
func (tx *Tx) writePiles(ctx context.Context, t *table, piles []*pile) error {
	var removed []*stored
	var added []change.Row
	var spent []int64
	var misses []miss
	for _, p := range piles {
		for _, row := range p.Rows {
			if row.Ref != 0 {
				p.found[row.Ref-1] = nil
				continue
			}
			added = append(added, p.row)
			tx.record(t.Table, p.row, row.Version)
		}
		removed = append(removed, slices.DeleteFunc(p.found, func(s *stored) bool { return s == nil })...)
		kept := map[int64]bool{}
		for _, m := range p.Misses {
			if kept[m.Ref] = true; m.Ref == 0 {
				misses = append(misses, miss{p.literal, m.Version})
			}
		}
		spent = append(spent, slices.DeleteFunc(p.missed, func(id int64) bool { return kept[id] })...)
	}
	if err := tx.remove(ctx, t.Table, removed); err != nil {
		return err
	}
	if err := tx.insert(ctx, t.Table, added); err != nil {
		return err
	}
	if len(spent) > 0 {
		if _, err := tx.conn.Exec(ctx, `DELETE FROM mm.misses WHERE id = ANY ($1)`, spent); err != nil {
			return err
		}
	}
	return tx.storeMisses(ctx, t, misses)
}

func (tx *Tx) storeMisses(ctx context.Context, t *table, misses []miss) error {
	if len(misses) == 0 {
		return nil
	}
	_, err := tx.conn.Exec(ctx, `
		INSERT INTO mm.misses (rel, row_hash, row_text, committed_at, node_id)
		SELECT $1, sha256(convert_to(literal, 'UTF8')), literal, at, node
		FROM unnest($2::text[], $3::timestamptz[], $4::integer[]) s(literal, at, node)`, t.OID,
		mapped(misses, func(m miss) string { return m.literal }),
		mapped(misses, func(m miss) time.Time { return m.version.At.Time() }),
		mapped(misses, func(m miss) int64 { return int64(m.version.Node) }))
	return err
}
