package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

// Init returns every reason why the database cannot start a cluster, as one error.
func Init(ctx context.Context, db pg.DB, node string) error {
	s, err := Describe(ctx, db, node)
	if err != nil {
		return err
	}
	return problem.Join(s.InitProblems())
}

// InitProblems lists what keeps the server from starting a cluster. It asks
// for room for one peer, since making room later takes a restart.
func (s Server) InitProblems() []problem.Problem {
	return slices.Concat(s.Problems(), s.lacksRoom(1), s.alreadyUsed())
}

// JoinPlan is a join that has not begun. One that resumes needs no preflight.
type JoinPlan struct {
	// Name is the joining node's.
	Name  string
	Donor Server
	// Peers are the other members that have a database; the donor may be among them.
	Peers []Server
	// SchemaExists allows a target that already holds the donor's schema.
	SchemaExists bool
}

// Join returns every reason why the database cannot join, as one error.
func Join(ctx context.Context, db pg.DB, plan JoinPlan) error {
	s, err := Describe(ctx, db, plan.Name)
	if err != nil {
		return err
	}
	return problem.Join(plan.problems(s))
}

func (p JoinPlan) problems(joiner Server) []problem.Problem {
	members := []Server{p.Donor}
	for _, peer := range p.Peers {
		if peer.Node != p.Donor.Node {
			members = append(members, peer)
		}
	}
	for _, member := range members {
		if member.Instance == joiner.Instance && member.Database == joiner.Database {
			return []problem.Problem{{
				What: fmt.Sprintf("nodes %q and %q are connected to the same database", joiner.Node, member.Node),
				Why:  "each node needs a database of its own, which may be on the same server",
				Fix:  fmt.Sprintf("point --dsn of %q at an empty database, and check --peer-dsn of %q", joiner.Node, member.Node),
			}}
		}
	}
	return slices.Concat(joiner.Problems(), roomToJoin(joiner, members), joiner.alreadyUsed(), p.targetProblems(joiner))
}

// roomToJoin adds up, for each server, the new links of all nodes on it.
func roomToJoin(joiner Server, members []Server) []problem.Problem {
	links := map[string]int{joiner.Instance: len(members)}
	for _, member := range members {
		links[member.Instance]++
	}
	var found []problem.Problem
	for _, s := range append([]Server{joiner}, members...) {
		found = append(found, s.lacksRoom(links[s.Instance])...)
		delete(links, s.Instance)
	}
	return found
}

func (p JoinPlan) targetProblems(joiner Server) []problem.Problem {
	var found []problem.Problem
	create := fmt.Sprintf("CREATE DATABASE %s TEMPLATE template0 ENCODING %s LOCALE %s; and point --dsn at it",
		ident.Quote(joiner.Database+"_new"), pg.Literal(p.Donor.Encoding), pg.Literal(p.Donor.Collation))
	if joiner.Encoding != p.Donor.Encoding {
		found = append(found, problem.Problem{
			What: fmt.Sprintf("the database of node %q has encoding %s, and the cluster has %s", joiner.Node, joiner.Encoding, p.Donor.Encoding),
			Why:  "every node must be able to store all that another can",
			Fix:  create,
		})
	}
	if p.SchemaExists {
		return found
	}
	if joiner.ObjectCount > 0 {
		held := strings.Join(joiner.SomeObjects, ", ")
		if more := joiner.ObjectCount - len(joiner.SomeObjects); more > 0 {
			held += fmt.Sprintf(" and %d more", more)
		}
		found = append(found, problem.Problem{
			What: fmt.Sprintf("the database of node %q is not empty: it holds %s", joiner.Node, held),
			Why:  "a join copies schema and rows from the donor, and overwrites nothing",
			Fix:  create,
		})
	}
	if joiner.Major < p.Donor.Major {
		found = append(found, problem.Problem{
			What: fmt.Sprintf("node %q runs PostgreSQL %d, and its donor %q runs %d", joiner.Node, joiner.Major, p.Donor.Node, p.Donor.Major),
			Why:  "a schema can be copied to a newer major version, but not to an older one",
			Fix:  fmt.Sprintf("join through a member on PostgreSQL %d or older, or upgrade this server", joiner.Major),
		})
	}
	return found
}
