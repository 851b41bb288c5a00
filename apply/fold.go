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
	"pgmm/internal/journal"
	"pgmm/internal/radix"
)

// keyed is one key's steps in a batch, and what becomes of them.
type keyed struct {
	steps []conflict.Step
	// hash is the key's in mm.tombstones, where only PostgreSQL can compute it.
	hash int64
	// id is the key's in the journal, if a draft has worked it out.
	id journal.RowID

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

// seen returns the row that the author saw before the steps.
func (k *keyed) seen() change.Row { return k.first().Old }

// written returns the outcome's row.
func (k *keyed) written() change.Row { return k.outcome.Row }

// net sets the outcome to what the steps leave of no row: in each counter, their sum.
func (k *keyed) net(counters []int) error {
	k.outcome = conflict.Side{Version: k.last().Version, Row: k.last().New}
	if len(counters) == 0 {
		return nil
	}
	k.outcome.Row = slices.Clone(k.outcome.Row)
	for _, c := range counters {
		sum, small := smallSum(k.steps, c)
		if !small {
			summed, err := conflict.Rules{Counters: counters}.Resolve(conflict.State{}, k.steps)
			k.outcome = conflict.Side{Version: summed.Version, Row: summed.Row}
			return err
		}
		k.outcome.Row[c] = strconv.AppendInt(nil, sum, 10)
	}
	return nil
}

// smallSum adds up the changes of a counter, if all are between integers too small to overflow.
func smallSum(steps []conflict.Step, column int) (sum int64, ok bool) {
	const bits = 60
	for i := range steps {
		for sign, row := range [2]change.Row{steps[i].Old, steps[i].New} {
			if row == nil {
				continue
			}
			value, err := strconv.ParseInt(string(row[column]), 10, bits)
			if sum += int64(2*sign-1) * value; err != nil || max(sum, -sum) > 1<<bits {
				return 0, false
			}
		}
	}
	return sum, true
}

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
	if t.KeyKind == catalog.ExactKey {
		return foldExact(t, steps), nil
	}
	steps = splitKeyChanges(t, steps)
	classes, err := tx.classify(ctx, t, mapped(steps, func(s conflict.Step) change.Row { return keyOf(&s) }))
	if err != nil {
		return nil, err
	}
	places := make([]radix.Item, len(steps))
	for i, class := range classes {
		places[i] = radix.Item{Rank: class.rank, Index: i}
	}
	radix.Sort(places, nil)
	return group(t, steps, places, classes), nil
}

// foldExact is fold for keys whose text tells.
func foldExact(t *table, steps []conflict.Step) []*keyed {
	steps = splitKeyChanges(t, steps)
	places := t.desk.places.take(len(steps))
	radix.SortByKeys(places, func(dst []byte, i int) []byte { return keyOf(&steps[i]).AppendSortKey(dst, t.Key) })
	return group(t, steps, places, nil)
}

// run is a key's part of the sorted places.
type run struct {
	start, end int
	// turn counts from 1 in the stream's order. It is 0 where that order cannot show.
	turn int
}

// movesUniqueValue reports whether writing a row may take or free a value that another constraint than the key guards.
func (t *table) movesUniqueValue(from, to change.Row) bool {
	if len(t.Constraints) == 0 || to == nil {
		return false
	}
	for c := range t.Columns {
		if column := &t.Columns[c]; column.Constrained && !column.Counter && (from == nil || !change.SameValue(from[c], to[c])) {
			return true
		}
	}
	return false
}

// group makes a key of the steps of each rank, by which places are sorted.
func group(t *table, steps []conflict.Step, places []radix.Item, classes []keyClass) []*keyed {
	runs, start := t.desk.runs.take(len(places))[:0], 0
	for i, p := range places {
		if i+1 == len(places) || p.Rank != places[i+1].Rank {
			runs, start = append(runs, run{start: start, end: i + 1}), i+1
		}
	}
	if !t.Direct || len(t.Constraints) > 0 {
		for i, r := range runs {
			if first, last := places[r.start].Index, places[r.end-1].Index; !t.Direct || t.movesUniqueValue(steps[first].Old, steps[last].New) {
				runs[i].turn = first + 1
			}
		}
		slices.SortFunc(runs, func(a, b run) int { return cmp.Or(a.turn-b.turn, a.start-b.start) })
	}
	slab, keys := t.desk.keys.take(len(runs)), t.desk.lists.take(len(runs))
	for i, run := range runs {
		k, first := &slab[i], places[run.start].Index
		if keys[i], k.steps = k, steps[first:first+1:first+1]; run.end-run.start > 1 {
			k.steps = t.desk.steps.take(run.end - run.start)
			for j, p := range places[run.start:run.end] {
				k.steps[j] = steps[p.Index]
			}
		}
		if classes != nil {
			k.hash = classes[first].hash
		}
	}
	return keys
}

// keyClass has the same rank for the keys of one call that PostgreSQL finds equal.
type keyClass struct {
	rank uint64
	hash int64
}

// classify has PostgreSQL compare keys whose text does not tell, such as 1.0 and 1.00.
func (tx *Tx) classify(ctx context.Context, t *table, rows []change.Row) ([]keyClass, error) {
	p := tx.newParams(len(rows))
	key := strings.Join(mapped(t.Key, func(c int) string { return p.typed(t.Table, rows, c, t.Columns[c].BaseType) + t.Columns[c].Collation }), ", ")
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
