package ddl

import (
	"context"
	"fmt"
	"sync"
	"time"

	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/ident"
	"pgmm/internal/problem"
)

// silentFor is how long a peer that did not answer is not asked again, so that
// a migration does not wait for it at every statement.
const silentFor = 10 * time.Second

// checkPeers refuses DDL that needs what a peer lacks. A peer that is away
// cannot be asked; if it lacks something, its link stalls and says what.
func (s *Service) checkPeers(ctx context.Context, q question) error {
	var needs admin.Needs
	err := s.DB.QueryRow(ctx, `
		SELECT ARRAY(SELECT rolname FROM pg_roles WHERE oid = ANY ($1)),
		       ARRAY(SELECT rolname FROM pg_roles WHERE oid = ANY ($2) AND rolsuper),
		       CASE WHEN $3::oid[] <> '{}' THEN ARRAY(SELECT name FROM pg_available_extensions WHERE hashtext(name)::oid = ANY ($3)) END,
		       ARRAY(SELECT spcname FROM pg_tablespace WHERE oid = ANY ($4))`,
		q.items[itemRole], q.items[askCheck], q.items[itemExtension], q.items[itemTablespace],
	).Scan(&needs.Roles, &needs.Superusers, &needs.Extensions, &needs.Tablespaces)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, peerPatience)
	defer cancel()
	peers := s.Group.State().Peers(s.Self)
	found := make([]*problem.Problem, len(peers))
	silent := make([]bool, len(peers))
	var asking sync.WaitGroup
	for i, peer := range peers {
		if time.Since(s.silent[peer.ID]) < silentFor {
			continue
		}
		asking.Go(func() {
			lacks, err := admin.DDLNeeds.Call(ctx, s.Client, peer.Address, needs)
			if err == nil {
				found[i] = describeLack(peer, lacks)
			}
			silent[i] = err != nil && ctx.Err() != nil
		})
	}
	asking.Wait()
	for i, lack := range found {
		if silent[i] {
			s.silent[peers[i].ID] = time.Now()
		}
		if lack != nil {
			return refusal{lack, notSupported}
		}
	}
	return nil
}

func describeLack(peer consensus.Member, lacks admin.Needs) *problem.Problem {
	p := &problem.Problem{Why: "the statement could not be applied there"}
	switch {
	case len(lacks.Roles) > 0:
		p.What = fmt.Sprintf("role %q does not exist on node %q", lacks.Roles[0], peer.Name)
		p.Fix = fmt.Sprintf("CREATE ROLE %s there; `mmctl ddl` creates a role on every node", ident.Quote(lacks.Roles[0]))
	case len(lacks.Superusers) > 0:
		p.What = fmt.Sprintf("role %q is not a superuser on node %q", lacks.Superusers[0], peer.Name)
		p.Fix = "run the statement as a role that has the same rights on every node"
	case len(lacks.Extensions) > 0:
		p.What = fmt.Sprintf("extension %q is not available on node %q", lacks.Extensions[0], peer.Name)
		p.Fix = "install its files on that node's server"
	case len(lacks.Tablespaces) > 0:
		p.What = fmt.Sprintf("tablespace %q does not exist on node %q", lacks.Tablespaces[0], peer.Name)
		p.Fix = "create it on that node's server"
	default:
		return nil
	}
	return p
}

// Lacks answers admin.DDLNeeds.
func (s *Service) Lacks(ctx context.Context, needs admin.Needs) (admin.Needs, error) {
	var lacks admin.Needs
	err := s.DB.QueryRow(ctx, `
		SELECT ARRAY(SELECT unnest($1::text[]) EXCEPT SELECT rolname FROM pg_roles ORDER BY 1),
		       ARRAY(SELECT unnest($2::text[]) EXCEPT SELECT rolname FROM pg_roles WHERE rolsuper ORDER BY 1),
		       CASE WHEN $3::text[] <> '{}' THEN ARRAY(SELECT unnest($3) EXCEPT SELECT name FROM pg_available_extensions ORDER BY 1) END,
		       ARRAY(SELECT unnest($4::text[]) EXCEPT SELECT spcname FROM pg_tablespace ORDER BY 1)`,
		needs.Roles, needs.Superusers, needs.Extensions, needs.Tablespaces,
	).Scan(&lacks.Roles, &lacks.Superusers, &lacks.Extensions, &lacks.Tablespaces)
	return lacks, err
}
