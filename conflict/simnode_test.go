package conflict_test

import (
	"maps"
	"slices"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

// A simulated node stores what PostgreSQL and the mm schema would: rows with
// stamps, tombstones and a journal. Every decision is package conflict's.

// The columns of the simulated table.
const (
	colKey = iota
	colUnique
	colValue
	colCounter
)

type simRow struct {
	row   change.Row
	stamp conflict.Stamp
	xid   int
}

// simOp is a truncation if it has no rows, and an eviction if it has a version.
type simOp struct {
	old, next change.Row
	evicted   conflict.Version
}

type simTxn struct {
	at   ident.Timestamp
	ops  []simOp
	beat *conflict.Heartbeat
}

type simEntry struct {
	stamp    ident.Timestamp
	versions map[string]conflict.Version
}

type simNode struct {
	id    ident.NodeID
	skew  ident.Timestamp
	remap conflict.Remap

	rows       map[string]simRow
	tombstones map[string]conflict.Version
	truncated  conflict.Version
	journal    map[int]simEntry
	xid        int

	stream    []simTxn
	unsent    []simOp
	positions map[ident.NodeID]int
	beats     map[ident.NodeID]conflict.Heartbeat
	settled   ident.Timestamp
	losses    []conflict.Loss
}

// originOf numbers origins unlike nodes, and differently on each.
func (n *simNode) originOf(peer ident.NodeID) conflict.OriginID {
	return conflict.OriginID(10 + (peer+n.id)%7)
}

func (n *simNode) versionOf(key string) conflict.Version {
	stored := n.rows[key]
	version, exact := n.remap.Version(stored.stamp)
	if recorded, found := n.journal[stored.xid].versions[key]; found && (!exact || stored.stamp.At == 0) {
		return recorded
	}
	return version
}

func (n *simNode) bury(key string, version conflict.Version) {
	delete(n.rows, key)
	if n.tombstones[key].Less(version) {
		n.tombstones[key] = version
	}
}

// write commits an application's transaction.
func (n *simNode) write(at ident.Timestamp, op simOp) {
	version := conflict.Version{At: at, Node: n.id}
	if op.old == nil && op.next == nil {
		clear(n.rows)
		n.truncated = version
	}
	if op.old != nil && (op.next == nil || !op.old.SameIn(op.next, []int{colKey})) {
		n.bury(string(op.old[colKey]), version)
	}
	if op.next != nil {
		n.rows[string(op.next[colKey])] = simRow{row: op.next, stamp: conflict.Stamp{At: at}}
	}
}

func (n *simNode) heartbeat(at ident.Timestamp, peers []ident.NodeID) {
	own := n.beats[n.id]
	own.Passed = at
	var heard []conflict.Heartbeat
	for _, peer := range peers {
		heard = append(heard, n.beats[peer])
	}
	own.Horizon, n.settled = conflict.Horizons(own, heard)
	n.beats[n.id] = own
	n.stream, n.unsent = append(n.stream, simTxn{at: at, ops: n.unsent, beat: &own}), nil
}

func (n *simNode) prune() {
	maps.DeleteFunc(n.journal, func(_ int, e simEntry) bool { return e.stamp < n.settled })
	maps.DeleteFunc(n.tombstones, func(_ string, v conflict.Version) bool { return v.At < n.settled })
	if n.truncated.At < n.settled {
		n.truncated = conflict.Version{}
	}
}

// apply commits a batch under one stamp.
func (n *simNode) apply(author ident.NodeID, batch []simTxn, counters []int) error {
	n.xid++
	entry := simEntry{versions: map[string]conflict.Version{}}
	n.journal[n.xid] = entry
	held := map[string][]conflict.Step{}
	hold := func(row change.Row, step conflict.Step) {
		held[string(row[colKey])] = append(held[string(row[colKey])], step)
	}
	for _, txn := range batch {
		entry.stamp = max(entry.stamp, txn.at)
		for _, op := range txn.ops {
			step := conflict.Step{Version: conflict.Version{At: txn.at, Node: author}, Old: op.old, New: op.next}
			switch {
			case op.evicted.At != 0:
				hold(op.old, conflict.Step{Version: op.evicted, Source: conflict.Buried, Old: op.old})
			case op.old == nil && op.next == nil:
				if err := n.flush(held, counters); err != nil {
					return err
				}
				n.truncate(step)
			case op.next == nil:
				hold(op.old, step)
			case op.old != nil && !op.old.SameIn(op.next, []int{colKey}):
				hold(op.old, conflict.Step{Version: step.Version, Old: op.old})
				hold(op.next, conflict.Step{Version: step.Version, New: op.next})
			default:
				hold(op.next, step)
			}
		}
	}
	if err := n.flush(held, counters); err != nil {
		return err
	}
	for _, version := range entry.versions {
		entry.stamp = max(entry.stamp, version.At)
	}
	for key, stored := range n.rows {
		if stored.xid == n.xid {
			stored.stamp = conflict.Stamp{At: entry.stamp, Origin: n.originOf(author)}
			n.rows[key] = stored
		}
	}
	n.journal[n.xid] = entry
	for _, txn := range batch {
		if txn.beat != nil {
			n.beats[author] = *txn.beat
		}
	}
	return nil
}

func (n *simNode) truncate(step conflict.Step) {
	maps.DeleteFunc(n.rows, func(key string, _ simRow) bool { return step.Beats(n.versionOf(key)) })
	if n.truncated.Less(step.Version) {
		n.truncated = step.Version
	}
}

func (n *simNode) flush(held map[string][]conflict.Step, counters []int) error {
	rules := conflict.Rules{Counters: counters, Settled: conflict.Version{At: n.settled}}
	for key, steps := range held {
		state := conflict.State{Row: n.rows[key].row, Version: n.versionOf(key), Tombstone: n.tombstones[key], Truncated: n.truncated}
		out, err := rules.Resolve(state, steps)
		if err != nil {
			return err
		}
		n.losses = append(n.losses, out.Losses...)
		if out.Row == nil {
			n.bury(key, out.Tombstone)
		} else if out.Changed {
			n.rows[key], n.journal[n.xid].versions[key] = simRow{row: out.Row, xid: n.xid}, out.Version
		}
	}
	clear(held)
	n.evictClashes()
	return nil
}

func (n *simNode) evictClashes() {
	keys := slices.Sorted(maps.Keys(n.rows))
	var versions []conflict.Version
	var clashes []conflict.Clash
	for a, key := range keys {
		versions = append(versions, n.versionOf(key))
		for b := range a {
			if row := n.rows[key].row; row[colUnique] != nil && row.SameIn(n.rows[keys[b]].row, []int{colUnique}) {
				clashes = append(clashes, conflict.Clash{A: a, B: b})
			}
		}
	}
	for _, e := range conflict.Evict(versions, clashes) {
		key := keys[e.Loser]
		tombstone := conflict.EvictionVersion(versions[e.Loser], n.beats[n.id].Horizon)
		n.losses = append(n.losses, conflict.Loss{Kind: conflict.Unique, Loser: conflict.Side{Version: versions[e.Loser], Row: n.rows[key].row}})
		n.unsent = append(n.unsent, simOp{old: n.rows[key].row, evicted: tombstone})
		n.bury(key, tombstone)
	}
}
