package consensus

import (
	"cmp"
	"fmt"

	"pgmm/internal/ident"
	"pgmm/internal/problem"
)

// Join is what a member that has never been active was asked to do. It is kept
// here so that the join goes on by itself after a restart.
type Join struct {
	Donor            ident.NodeID `json:"donor"`
	SchemaExists     bool         `json:"schema_exists,omitempty"`
	NoOwner          bool         `json:"no_owner,omitempty"`
	NoPrivileges     bool         `json:"no_privileges,omitempty"`
	NoTablespaces    bool         `json:"no_tablespaces,omitempty"`
	NoSecurityLabels bool         `json:"no_security_labels,omitempty"`

	Phase JoinPhase `json:"phase"`
}

// JoinPhase says which links of a joining member may run.
type JoinPhase int

// The phases of a join, in order.
const (
	// Copying runs no link. A peer's slot on the joiner would only hold back the copy's WAL.
	Copying JoinPhase = iota
	// Copied runs those out of the joiner, so that each peer has its slot there.
	Copied
	// CatchingUp runs those into it too. What it applies can cause evictions, which the peers must get.
	CatchingUp
)

// Streams reports whether the link between two members should run.
func Streams(from, to Member) bool {
	return from.reached(Copied) && to.reached(CatchingUp)
}

// Applies reports whether the member has all the tables, and applies changes to them.
func (m Member) Applies() bool { return m.reached(CatchingUp) }

func (m Member) reached(phase JoinPhase) bool {
	return !m.Witness && m.State != Removed && (m.Join == nil || m.State == Joining && m.Join.Phase >= phase)
}

func init() { register(AdvanceJoin{}) }

// AdvanceJoin moves a join on to a phase, unless it is past that.
type AdvanceJoin struct {
	Node ident.NodeID `json:"node"`
	To   JoinPhase    `json:"to"`
	// TableTasks is the state's when the copy began: it has to take in any exclusion since.
	TableTasks uint64 `json:"table_tasks,omitempty"`
}

func (AdvanceJoin) kind() string { return "advance join" }

func (c AdvanceJoin) apply(s *State) (None, error) {
	if m := s.member(c.Node); m != nil && m.Join != nil {
		if m.Join.Phase == Copying && c.TableTasks != s.TableTasks {
			return None{}, &problem.Problem{What: "a table was excluded during the copy"}
		}
		m.Join.Phase = max(m.Join.Phase, c.To)
	}
	return None{}, nil
}

// Joiner returns the member with a database that is joining, if there is one.
func (s *State) Joiner() (Member, bool) {
	for _, m := range s.DataNodes() {
		if m.State == Joining {
			return m, true
		}
	}
	return Member{}, false
}

// JoinDelay returns why a node with a database cannot be admitted just now, if so.
func (s *State) JoinDelay() *problem.Problem {
	if s.TableTask != nil {
		return s.TableTask.Busy()
	}
	return cmp.Or(s.turnTaken(), s.Unsettled())
}

// Unsettled returns the change of membership that is under way, if any. A join
// waits its turn behind it, so that it meets a fixed set of peers, each of which
// has every row.
func (s *State) Unsettled() *problem.Problem {
	for _, m := range s.Members {
		switch {
		case m.Relay != nil:
			return &problem.Problem{
				What: fmt.Sprintf("the last changes of the removed node %q are being handed on", m.Name),
				Fix:  "start the nodes that `mmctl status` shows as unreachable",
			}
		case !m.Witness && (m.State == Joining || m.State == Leaving):
			return &problem.Problem{
				What: fmt.Sprintf("node %q is %s", m.Name, m.State),
				Fix:  fmt.Sprintf("let it finish, or, if it is gone, run `mmctl leave %s --force`", m.Name),
			}
		}
	}
	return nil
}
