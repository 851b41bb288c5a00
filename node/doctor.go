package node

import (
	"context"
	"sync"

	"pgmm/internal/admin"
	"pgmm/internal/doctor"
)

// checkup reads each peer's database by the DSN that links use, and so tests that too.
func (n *node) checkup(ctx context.Context, _ admin.None) (admin.Checkup, error) {
	m := n.current.Load()
	if m == nil {
		database := doctor.Examine(ctx, n.cfg.DSN, n.cfg.Name)
		return admin.Checkup{OK: len(database.Problems) == 0, Databases: []admin.DatabaseCheckup{database}}, nil
	}
	members := m.group.State().DataNodes()
	databases := make([]admin.DatabaseCheckup, len(members))
	var examining sync.WaitGroup
	for i, member := range members {
		examining.Go(func() { databases[i] = doctor.Examine(ctx, m.dsnOf(member), member.Name) })
	}
	status := m.fullStatus(ctx)
	examining.Wait()
	ok := status.Healthy
	for _, database := range databases {
		ok = ok && len(database.Problems) == 0
	}
	return admin.Checkup{OK: ok, Databases: databases, Cluster: &status}, nil
}
