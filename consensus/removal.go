package consensus

// A node that is removed may have got further with one survivor than with
// another: by whole transactions if it died, and by an eviction or two if it
// left as planned. Its relay evens them out:
//
//  1. Expel removes the node and opens the relay.
//  2. Each survivor stops reading the node, and then reports its position.
//  3. Once all have, those behind take what they lack from the journal of the
//     one that got furthest, and report again.
//  4. The report that makes all positions equal closes the relay.
//
// A further removal starts every open relay again in a new round, as the node
// removed may be the one that got furthest, and have handed on only a part.

import (
	"fmt"
	"slices"

	"pgmm/internal/ident"
	"pgmm/internal/problem"
)

// Relay is the handing on of a removed node's last changes.
type Relay struct {
	Round     int                        `json:"round"`
	Positions map[ident.NodeID]ident.LSN `json:"positions,omitempty"`
}

// Gone reports whether the member is removed and none of its changes can still arrive anywhere.
func (m Member) Gone() bool { return m.State == Removed && m.Relay == nil }

// Relaying returns the removed members whose relay is open.
func (s *State) Relaying() []Member {
	return slices.DeleteFunc(slices.Clone(s.Members), func(m Member) bool { return m.Relay == nil })
}

// Survivors returns the members that take part in a relay: those that hold all the rows.
func (s *State) Survivors() []Member {
	return slices.DeleteFunc(s.DataNodes(), func(m Member) bool { return m.Join != nil })
}

// Furthest returns the survivor to relay from. There is none until all have reported.
func (s *State) Furthest(relay *Relay) (furthest Member, position ident.LSN, known bool) {
	for _, m := range s.Survivors() {
		reported, ok := relay.Positions[m.ID]
		if !ok {
			return Member{}, 0, false
		}
		if !known || reported > position {
			furthest, position, known = m, reported, true
		}
	}
	return furthest, position, known
}

func init() {
	register(Depart{})
	register(Expel{})
	register(ReportPosition{})
}

// Depart starts a planned leave, or the abandoning of a join.
type Depart struct {
	Node ident.NodeID `json:"node"`
}

func (Depart) kind() string { return "depart" }

func (c Depart) apply(s *State) (None, error) {
	m := s.member(c.Node)
	if m == nil {
		return None{}, noMember(c.Node)
	}
	if err := s.mayRemove(m); err != nil {
		return None{}, err
	}
	if t := s.TableTask; t != nil && t.Action == IncludeTable && m.Applies() { // it has rows that no other node has
		return None{}, t.Busy()
	}
	// What it is about to commit would miss the delivery of its last writes.
	if turn := s.DDL.Turn; turn != nil && turn.Node == c.Node {
		return None{}, s.turnTaken()
	}
	return Advance{c.Node, Leaving}.apply(s)
}

// Expel removes a member. Expelling it again is no error.
type Expel struct {
	Node ident.NodeID `json:"node"`
	// Delivered ends a planned leave: every peer has the member's last writes.
	Delivered bool `json:"delivered,omitempty"`
}

func (Expel) kind() string { return "expel" }

func (c Expel) apply(s *State) (None, error) {
	m := s.member(c.Node)
	if m == nil {
		return None{}, noMember(c.Node)
	}
	if m.State == Removed {
		return None{}, nil
	}
	if err := s.mayRemove(m); err != nil {
		return None{}, err
	}
	s.expel(m)
	m.Forced = !c.Delivered
	return Advance{c.Node, Removed}.apply(s)
}

func (s *State) expel(m *Member) {
	m.State, m.Forced = Removed, true
	s.moveTableTask()
	if m.Witness || m.Join != nil {
		return // it never took a write
	}
	m.Relay = &Relay{}
	for _, removed := range s.Relaying() {
		*removed.Relay = Relay{Round: removed.Relay.Round + 1}
	}
}

func (s *State) mayRemove(m *Member) error {
	if m.Witness || m.Join != nil {
		return nil
	}
	if joiner, ok := s.Joiner(); ok {
		return &problem.Problem{
			What: fmt.Sprintf("node %q is joining, and needs the changes of node %q", joiner.Name, m.Name),
			Fix:  fmt.Sprintf("let the join finish, or abandon it with `mmctl leave %s`", joiner.Name),
		}
	}
	if !slices.ContainsFunc(s.Survivors(), func(other Member) bool { return other.ID != m.ID && other.State == Active }) {
		return &problem.Problem{What: fmt.Sprintf("node %q is the last active member with a database", m.Name)}
	}
	return nil
}

// ReportPosition says how far a survivor, which no longer reads a removed
// node, has got in its stream. A report from an earlier round is ignored.
type ReportPosition struct {
	Removed  ident.NodeID `json:"removed"`
	Round    int          `json:"round"`
	Survivor ident.NodeID `json:"survivor"`
	Position ident.LSN    `json:"position"`
}

func (ReportPosition) kind() string { return "report position" }

func (c ReportPosition) apply(s *State) (None, error) {
	m := s.member(c.Removed)
	if m == nil || m.Relay == nil || m.Relay.Round != c.Round {
		return None{}, nil
	}
	if m.Relay.Positions == nil {
		m.Relay.Positions = map[ident.NodeID]ident.LSN{}
	}
	m.Relay.Positions[c.Survivor] = max(c.Position, m.Relay.Positions[c.Survivor])
	_, furthest, known := s.Furthest(m.Relay)
	if known && !slices.ContainsFunc(s.Survivors(), func(other Member) bool { return m.Relay.Positions[other.ID] < furthest }) {
		m.Relay = nil
	}
	return None{}, nil
}
