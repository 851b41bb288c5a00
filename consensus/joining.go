package consensus

import (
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
