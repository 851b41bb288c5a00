package conflict_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

var (
	firstSeed = flag.Uint64("seed", 0, "seed of the first simulated history; 0 picks one")
	histories = flag.Uint64("histories", 12000, "simulated histories")
)

func eachSeed(t *testing.T, run func(seed uint64) error) {
	t.Helper()
	first := *firstSeed
	if first == 0 {
		first = rand.Uint64N(1 << 40)
	}
	t.Logf("seeds from %d", first)
	for seed := first; seed < first+*histories; seed++ {
		if err := run(seed); err != nil {
			t.Fatalf("-seed %d: %v", seed, err)
		}
	}
}

func TestSimulatedHistoriesMatchTheNaiveModel(t *testing.T) {
	t.Parallel()
	eachSeed(t, func(seed uint64) error { return simulate(seed, intact) })
}

func TestSimulationNeedsEachMechanism(t *testing.T) {
	t.Parallel()
	for _, fault := range []fault{noTombstones, noCommitWait, noRemap, noJournal} {
		failed := false
		for seed := uint64(0); seed < 2000 && !failed; seed++ {
			failed = simulate(seed, fault) != nil
		}
		if !failed {
			t.Errorf("no history fails with %s", fault)
		}
	}
}

type fault string

const (
	intact       fault = ""
	noTombstones fault = "no tombstones"
	noCommitWait fault = "no commit wait"
	noRemap      fault = "no remap"
	noJournal    fault = "no journal"
)

// written is an application's change, as the naive model sees it.
type written struct {
	version conflict.Version
	simOp
}

type simulation struct {
	*rand.Rand
	fault    fault
	now      ident.Timestamp
	nodes    []*simNode
	unique   bool
	counters []int
	history  []written
}

func simulate(seed uint64, fault fault) error {
	s := &simulation{Rand: rand.New(rand.NewPCG(seed, 0)), fault: fault, now: 1000}
	switch seed % 3 {
	case 1:
		s.unique = true
	case 2:
		s.counters = []int{colCounter}
	}
	s.addNodes(ident.NodeID(2 + s.Uint32N(4)))
	for range 20 + s.IntN(120) {
		// Time moves in coarse steps, so that nodes' timestamps sometimes tie.
		s.now += 2
		n := s.nodes[s.IntN(len(s.nodes))]
		switch roll := s.IntN(10); {
		case roll < 3:
			s.write(n)
		case roll < 5:
			s.heartbeat(n)
		default:
			if err := s.deliver(s.nodes[s.IntN(len(s.nodes))], n, 1+s.IntN(8)); err != nil {
				return err
			}
		}
	}
	if err := s.drain(); err != nil {
		return err
	}
	return s.check()
}

func (s *simulation) addNodes(count ident.NodeID) {
	for id := ident.NodeID(1); id <= count; id++ {
		n := &simNode{
			id: id, skew: ident.Timestamp(2 * s.IntN(2) * s.IntN(20)), remap: conflict.Remap{Self: id},
			rows: map[string]simRow{}, tombstones: map[string]conflict.Version{}, journal: map[int]simEntry{},
			positions: map[ident.NodeID]int{}, beats: map[ident.NodeID]conflict.Heartbeat{},
		}
		for peer := ident.NodeID(1); peer <= count && s.fault != noRemap; peer++ {
			n.remap.Mappings = append(n.remap.Mappings, conflict.Mapping{Origin: n.originOf(peer), Node: peer, Kind: conflict.Stream})
		}
		s.nodes = append(s.nodes, n)
	}
}

func number(n int) []byte { return strconv.AppendInt(nil, int64(n), 10) }

func counterOf(row change.Row) int {
	if row == nil {
		return 0
	}
	n, _ := strconv.Atoi(string(row[colCounter]))
	return n
}

func (s *simulation) write(n *simNode) {
	txn := simTxn{at: s.now + n.skew}
	for range 1 + s.IntN(3) {
		op := simOp{old: n.rows[strconv.Itoa(s.IntN(4))].row}
		op.next = change.Row{number(s.IntN(4)), nil, number(len(s.history)), number(counterOf(op.old) + s.IntN(9) - 3)}
		if s.unique {
			op.next[colUnique] = number(s.IntN(4))
		}
		switch roll := s.IntN(40); {
		case roll == 0 && s.counters == nil:
			op = simOp{}
		case op.old == nil, roll < 6 && s.counters == nil:
		case roll < 16 && s.counters == nil:
			op.next = nil
		default:
			op.next[colKey] = op.old[colKey]
		}
		if op.next == nil || !n.forbids(op) {
			n.write(txn.at, op)
			txn.ops, s.history = append(txn.ops, op), append(s.history, written{conflict.Version{At: txn.at, Node: n.id}, op})
		}
	}
	n.stream = append(n.stream, txn)
}

// forbids reports whether a constraint would refuse an application's write.
func (n *simNode) forbids(op simOp) bool {
	for _, other := range n.rows {
		clashes := other.row.SameIn(op.next, []int{colKey}) || op.next[colUnique] != nil && other.row.SameIn(op.next, []int{colUnique})
		if clashes && !other.row.Equal(op.old) {
			return true
		}
	}
	return false
}

func (s *simulation) heartbeat(n *simNode) {
	var peers []ident.NodeID
	for _, peer := range s.nodes {
		if peer != n {
			peers = append(peers, peer.id)
		}
	}
	n.heartbeat(s.now+n.skew, peers)
	n.prune()
}

func (s *simulation) deliver(from, to *simNode, most int) error {
	batch := from.stream[to.positions[from.id]:]
	batch = batch[:min(most, len(batch))]
	if from == to || len(batch) == 0 {
		return nil
	}
	if s.fault != noCommitWait {
		s.now = max(s.now, batch[len(batch)-1].at-to.skew)
	}
	switch s.fault {
	case noTombstones:
		clear(to.tombstones)
	case noJournal:
		clear(to.journal)
	default:
	}
	to.positions[from.id] += len(batch)
	return to.apply(from.id, batch, s.counters)
}

// drain delivers everything, and goes on until the horizon has passed it all.
func (s *simulation) drain() error {
	s.now += 100
	for range 6 {
		for _, from := range s.nodes {
			s.now += 50
			s.heartbeat(from)
			for _, to := range s.nodes {
				if err := s.deliver(from, to, len(from.stream)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// model plays the whole history on one table, in version order.
func (s *simulation) model() map[string]written {
	slices.SortStableFunc(s.history, func(a, b written) int { return a.version.Compare(b.version) })
	rows := map[string]written{}
	for _, w := range s.history {
		if w.old == nil && w.next == nil {
			clear(rows)
		}
		if w.next != nil && s.counters != nil {
			sum := counterOf(rows[string(w.next[colKey])].next) + counterOf(w.next) - counterOf(w.old)
			w.next = append(slices.Clone(w.next[:colCounter]), number(sum))
		}
		if w.old != nil {
			delete(rows, string(w.old[colKey]))
		}
		if w.next != nil {
			rows[string(w.next[colKey])] = w
		}
	}
	return rows
}

func (s *simulation) logged(row change.Row) bool {
	return slices.ContainsFunc(s.nodes, func(n *simNode) bool {
		return slices.ContainsFunc(n.losses, func(l conflict.Loss) bool { return l.Loser.Row != nil && l.Loser.Row.SameIn(row, []int{colValue}) })
	})
}

func (s *simulation) check() error {
	want, first := s.model(), s.nodes[0]
	for _, n := range s.nodes {
		if !maps.EqualFunc(n.rows, first.rows, func(a, b simRow) bool { return a.row.Equal(b.row) }) {
			return fmt.Errorf("nodes 1 and %d differ", n.id)
		}
		if len(n.tombstones) > 0 || slices.ContainsFunc(slices.Collect(maps.Values(n.journal)), func(e simEntry) bool { return len(e.versions) > 0 }) {
			return fmt.Errorf("node %d has not pruned", n.id)
		}
	}
	for key, stored := range first.rows {
		if !stored.row.Equal(want[key].next) {
			return fmt.Errorf("key %s is %s, and in the model %s", key, stored.row, want[key].next)
		}
	}
	for key, w := range want {
		if first.rows[key].row == nil && (!s.unique || !s.logged(w.next)) {
			return fmt.Errorf("the row %s is gone, and no eviction was logged", w.next)
		}
	}
	return s.checkLosses(want)
}

// checkLosses demands that each row which is gone was logged, or replaced by someone who saw it.
func (s *simulation) checkLosses(final map[string]written) error {
	for i, w := range s.history {
		if w.next == nil || s.logged(w.next) {
			continue
		}
		same := func(row change.Row) bool { return row != nil && row.SameIn(w.next, []int{colValue}) }
		replaced := slices.ContainsFunc(s.history[i:], func(later written) bool {
			return same(later.old) || later.old == nil && later.next == nil
		})
		if !replaced && !same(final[string(w.next[colKey])].next) {
			return fmt.Errorf("the row %s was lost without a record", w.next)
		}
	}
	return nil
}
