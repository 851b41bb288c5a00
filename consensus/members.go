package consensus

import (
	"fmt"
	"slices"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

// Founder is the id of the node that starts a cluster.
const Founder ident.NodeID = 1

// MaxMembers bounds a cluster: every node streams from every other.
const MaxMembers = 32

// MemberState only moves forward, in the order of the constants.
type MemberState string

// The states of a member. Raft's own configuration follows them.
const (
	Joining MemberState = "joining" // a non-voter that takes no writes
	Active  MemberState = "active"  // a voter
	Leaving MemberState = "leaving" // delivering its last writes; keeps its vote, if it had one
	Removed MemberState = "removed" // out of the raft group for good
)

var memberStates = []MemberState{Joining, Active, Leaving, Removed}

// Member is one membership of one node.
type Member struct {
	ID    ident.NodeID `json:"id"`
	Name  string       `json:"name"`
	State MemberState  `json:"state"`
	// Address is the node's port and DSN its database, as peers reach them.
	Address string `json:"address"`
	DSN     pg.DSN `json:"dsn,omitempty"`
	// Witness is a member with a vote and no database.
	Witness bool `json:"witness,omitempty"`
	// Token is random and kept by the node, so that asking to be admitted again is harmless.
	Token string `json:"token,omitempty"`
	// Join is set until the member becomes active, and for good if it never does.
	Join *Join `json:"join,omitempty"`
	// Forced marks a member that was removed without its help, and Relay that this is not over.
	Forced bool   `json:"forced,omitempty"`
	Relay  *Relay `json:"relay,omitempty"`
}

// Member returns the member with this id, even a removed one.
func (s *State) Member(id ident.NodeID) (Member, bool) {
	if m := s.member(id); m != nil {
		return *m, true
	}
	return Member{}, false
}

// member is for commands to change.
func (s *State) member(id ident.NodeID) *Member {
	if id < 1 || int(id) > len(s.Members) {
		return nil
	}
	return &s.Members[id-1]
}

// Named returns the current member with this name.
func (s *State) Named(name string) (Member, bool) {
	for _, m := range s.Current() {
		if m.Name == name {
			return m, true
		}
	}
	return Member{}, false
}

// Current returns the members that are not removed.
func (s *State) Current() []Member {
	return slices.DeleteFunc(slices.Clone(s.Members), func(m Member) bool { return m.State == Removed })
}

// DataNodes returns the current members that have a database.
func (s *State) DataNodes() []Member {
	return slices.DeleteFunc(s.Current(), func(m Member) bool { return m.Witness })
}

// Peers returns the data nodes other than self.
func (s *State) Peers(self ident.NodeID) []Member {
	return slices.DeleteFunc(s.DataNodes(), func(m Member) bool { return m.ID == self })
}

func init() {
	register(Admit{})
	register(Advance{})
	register(Readdress{})
}

// Admit adds a joining member and returns its id, or 0 while there is a JoinDelay. The member's ID and State are ignored.
type Admit struct {
	Member Member `json:"member"`
}

func (Admit) kind() string { return "admit" }

func (c Admit) apply(s *State) (ident.NodeID, error) {
	current := s.Current()
	for _, m := range current {
		switch {
		case m.Token != "" && m.Token == c.Member.Token:
			return m.ID, nil
		case m.Name == c.Member.Name:
			return 0, &problem.Problem{
				What: fmt.Sprintf("the cluster already has a node named %q", m.Name),
				Fix:  fmt.Sprintf("start this node with another --name, or, if it replaces that one, run `mmctl leave %s --force` first", m.Name),
			}
		case m.Address == c.Member.Address:
			return 0, addressTaken(m)
		}
	}
	if !c.Member.Witness && c.Member.Join != nil && s.JoinDelay() != nil {
		return 0, nil
	}
	if len(current) >= MaxMembers {
		return 0, &problem.Problem{What: fmt.Sprintf("the cluster has %d members, which is the limit", MaxMembers)}
	}
	c.Member.ID, c.Member.State = s.Members[len(s.Members)-1].ID+1, Joining
	s.Members = append(s.Members, c.Member)
	return c.Member.ID, nil
}

// Advance moves a member to a later state. Naming the state it has is no error.
type Advance struct {
	Node ident.NodeID `json:"node"`
	To   MemberState  `json:"to"`
}

func (Advance) kind() string { return "advance" }

func (c Advance) apply(s *State) (None, error) {
	m := s.member(c.Node)
	if m == nil {
		return None{}, noMember(c.Node)
	}
	if slices.Index(memberStates, c.To) < slices.Index(memberStates, m.State) {
		return None{}, &problem.Problem{What: fmt.Sprintf("node %q is %s and cannot become %s", m.Name, m.State, c.To)}
	}
	if m.State = c.To; c.To == Active {
		m.Join = nil
	}
	if !slices.ContainsFunc(s.Members, func(m Member) bool { return m.State == Active }) {
		return None{}, &problem.Problem{What: fmt.Sprintf("node %q is the last active member", m.Name)}
	}
	return None{}, nil
}

// Readdress changes how peers reach a member.
type Readdress struct {
	Node    ident.NodeID `json:"node"`
	Address string       `json:"address"`
	DSN     pg.DSN       `json:"dsn,omitempty"`
}

func (Readdress) kind() string { return "readdress" }

func (c Readdress) apply(s *State) (None, error) {
	m := s.member(c.Node)
	if m == nil {
		return None{}, noMember(c.Node)
	}
	m.Address, m.DSN = c.Address, c.DSN
	return None{}, nil
}

func addressTaken(m Member) error {
	return &problem.Problem{
		What: fmt.Sprintf("node %q already has the address %s", m.Name, m.Address),
		Fix:  fmt.Sprintf("give each node an --advertise address that its peers can reach, or, if this node replaces that one, run `mmctl leave %s --force` first", m.Name),
	}
}

func noMember(id ident.NodeID) error {
	return &problem.Problem{What: fmt.Sprintf("the cluster has no node with id %d", id)}
}
