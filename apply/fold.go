package apply

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
)

// keyed is one key's steps in a batch, and what becomes of them.
type keyed struct {
	steps []conflict.Step
	// hash is the key's in mm.tombstones, where only PostgreSQL can compute it.
	hash int64

	found   *stored
	before  conflict.State
	outcome conflict.Outcome
}

func (k *keyed) first() *conflict.Step { return &k.steps[0] }
func (k *keyed) last() *conflict.Step  { return &k.steps[len(k.steps)-1] }

// key returns a row that has the key.
func (k *keyed) key() change.Row { return keyOf(k.first()) }

func keyOf(step *conflict.Step) change.Row {
	if step.New != nil {
		return step.New
	}
	return step.Old
}

func mapped[From, To any](items []From, convert func(From) To) []To {
	out := make([]To, len(items))
	for i, item := range items {
		out[i] = convert(item)
	}
	return out
}

// splitKeyChanges makes each change of key a delete and an insert.
func splitKeyChanges(t *table, steps []conflict.Step) []conflict.Step {
	var split []conflict.Step
	for i, step := range steps {
		if step.Old != nil && step.New != nil && !step.Old.SameIn(step.New, t.Key) {
			if split == nil {
				split = append(make([]conflict.Step, 0, 2*len(steps)), steps[:i]...)
			}
			removal := step
			removal.New, step.Old = nil, nil
			split = append(split, removal)
		}
		if split != nil {
			split = append(split, step)
		}
	}
	if split == nil {
		return steps
	}
	return split
}

// fold groups steps by key, keeping each key's in order.
func (tx *Tx) fold(ctx context.Context, t *table, steps []conflict.Step) ([]*keyed, error) {
	steps = splitKeyChanges(t, steps)
	var classes []keyClass
	if t.KeyKind != catalog.ExactKey {
		var err error
		if classes, err = tx.classify(ctx, t, mapped(steps, func(s conflict.Step) change.Row { return keyOf(&s) })); err != nil {
			return nil, err
		}
	}
	slab, keys := make([]keyed, 0, len(steps)), make([]*keyed, 0, len(steps))
	byKey := make(map[string]*keyed, len(steps))
	for i := range steps {
		next := keyed{steps: steps[i : i+1 : i+1]}
		switch {
		case classes != nil:
			tx.scratch, next.hash = append(tx.scratch[:0], classes[i].rank...), classes[i].hash
		case len(t.Key) == 1:
			tx.scratch = append(tx.scratch[:0], keyOf(&steps[i])[t.Key[0]]...)
		default:
			tx.scratch = keyOf(&steps[i]).AppendLiteral(tx.scratch[:0], t.Key)
		}
		if k := byKey[string(tx.scratch)]; k != nil {
			k.steps = append(k.steps, steps[i])
			continue
		}
		slab = append(slab, next)
		keys = append(keys, &slab[len(slab)-1])
		byKey[string(tx.scratch)] = &slab[len(slab)-1]
	}
	return keys, nil
}

// keyClass has the same rank for the keys of one call that PostgreSQL finds equal.
type keyClass struct {
	rank string
	hash int64
}

// classify has PostgreSQL compare keys whose text does not tell, such as 1.0 and 1.00.
func (tx *Tx) classify(ctx context.Context, t *table, rows []change.Row) ([]keyClass, error) {
	p := tx.newParams(len(rows))
	key := strings.Join(mapped(t.Key, func(c int) string { return p.typed(rows, c, t.Columns[c].BaseType) + t.Columns[c].Collation }), ", ")
	hash := "0"
	if t.KeyKind == catalog.HashedKey {
		hash = "pg_catalog.hash_record_extended(ROW(" + key + "), 0)"
	}
	sql := fmt.Sprintf("SELECT s.i::pg_catalog.text, (pg_catalog.dense_rank() OVER (ORDER BY %s))::pg_catalog.text, %s::pg_catalog.text FROM %s",
		key, hash, p.source())
	classes := make([]keyClass, len(rows))
	return classes, tx.run(ctx, t.Table, statement{sql, 3}, p, func(values [][]byte) error {
		i, err := rowNumber(values[0], p)
		if err == nil {
			classes[i].rank = string(values[1])
			classes[i].hash, err = strconv.ParseInt(string(values[2]), 10, 64)
		}
		return err
	})
}
