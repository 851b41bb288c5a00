package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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

	// found is the row that it has here, if that was read, and tombstone its greatest.
	found     *stored
	tombstone conflict.Version
	// outcome is the row to write, or for a delete just the version.
	outcome conflict.Side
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

// fold groups steps by key, keeping each key's in order. The keys come sorted,
// which spares the server most of its cache misses, unless their order can show:
// to a trigger, or when a unique value passes from one row to another.
func (tx *Tx) fold(ctx context.Context, t *table, steps []conflict.Step) ([]*keyed, error) {
	steps = splitKeyChanges(t, steps)
	var classes []keyClass
	places := make([]place, len(steps))
	tie := func(int, int) int { return 0 }
	if t.KeyKind == catalog.ExactKey {
		compare := func(a, b int) int { return keyOf(&steps[a]).CompareIn(keyOf(&steps[b]), t.Key) }
		for i := range steps {
			rank, whole := change.Abbreviate(keyOf(&steps[i])[t.Key[0]])
			if places[i] = (place{rank: rank, step: i}); !whole || len(t.Key) > 1 {
				tie = compare
			}
		}
	} else {
		var err error
		if classes, err = tx.classify(ctx, t, mapped(steps, func(s conflict.Step) change.Row { return keyOf(&s) })); err != nil {
			return nil, err
		}
		for i, class := range classes {
			places[i] = place{rank: class.rank, step: i}
		}
	}

	runs := group(places, tie)
	if !t.Direct || len(t.Constraints) > 0 {
		slices.SortFunc(runs, func(a, b []place) int { return a[0].step - b[0].step })
	}
	slab, keys := make([]keyed, len(runs)), make([]*keyed, len(runs))
	for i, run := range runs {
		k, first := &slab[i], run[0].step
		if keys[i], k.steps = k, steps[first:first+1:first+1]; len(run) > 1 {
			k.steps = mapped(run, func(p place) conflict.Step { return steps[p.step] })
		}
		if classes != nil {
			k.hash = classes[first].hash
		}
	}
	return keys, nil
}

// place stands for a step in sorting. Equal keys have equal ranks.
type place struct {
	rank uint64
	step int
}

// group sorts places and returns the runs of equal keys. tie compares the keys of two steps of equal rank.
func group(places []place, tie func(a, b int) int) [][]place {
	slices.SortFunc(places, func(a, b place) int {
		if a.rank != b.rank {
			return cmp.Compare(a.rank, b.rank)
		}
		return cmp.Or(tie(a.step, b.step), a.step-b.step)
	})
	runs, start := make([][]place, 0, len(places)), 0
	for i, p := range places {
		if i+1 == len(places) || p.rank != places[i+1].rank || tie(p.step, places[i+1].step) != 0 {
			runs, start = append(runs, places[start:i+1]), i+1
		}
	}
	return runs
}

// keyClass has the same rank for the keys of one call that PostgreSQL finds equal.
type keyClass struct {
	rank uint64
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
			classes[i].rank, err = strconv.ParseUint(string(values[1]), 10, 64)
		}
		if err == nil {
			classes[i].hash, err = strconv.ParseInt(string(values[2]), 10, 64)
		}
		return err
	})
}
