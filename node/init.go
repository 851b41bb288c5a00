package node

// Init records a new cluster id, installs our schema, adopts the tables, and only
// then creates the raft log and becomes a member. If it fails before that, it
// leaves a plain database. After a crash the recorded id lets it run again.

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
	"pgmm/internal/preflight"
	"pgmm/internal/problem"
	"pgmm/internal/schema"
	"pgmm/internal/sequence"
)

const (
	settlePatience  = 30 * time.Second
	horizonPatience = 2500 * time.Millisecond
)

func (n *node) initCluster(ctx context.Context, request admin.InitRequest) (admin.InitResponse, error) {
	response := admin.InitResponse{Node: n.cfg.Name}
	scope, err := ident.ParseScope(string(request.Scope))
	if err != nil {
		return response, err
	}
	var m *member
	err = n.exclusively(ctx, func() error {
		m, response.Warnings, err = n.found(ctx, scope)
		return err
	})
	if err != nil {
		return response, fmt.Errorf("cannot init: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, settlePatience)
	defer cancel()
	status, err := m.awaitHealthy(ctx)
	if err != nil {
		return response, fmt.Errorf("the cluster exists, but is not healthy: %w", err)
	}
	n.awaitFirstHorizon(ctx)
	response.Cluster, response.Warnings = m.cluster, append(response.Warnings, status.Warnings...)
	return response, n.db.QueryRow(ctx, `SELECT count(*) FROM mm.tables`).Scan(&response.Tables)
}

// awaitFirstHorizon gives the existing rows a moment to settle. A join that
// comes sooner holds the horizon back, and has to copy the version of every row.
func (n *node) awaitFirstHorizon(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, horizonPatience)
	defer cancel()
	for {
		if settled, err := journal.Settled(ctx, n.db); err != nil || settled != 0 || !sleep(ctx, slowestPoll) {
			return
		}
	}
}

func (n *node) found(ctx context.Context, scope ident.Scope) (*member, []problem.Problem, error) {
	if n.current.Load() != nil {
		return nil, nil, n.alreadyMember()
	}
	if n.cfg.Witness {
		return nil, nil, &problem.Problem{What: "a witness has no database to start a cluster with", Fix: "run `mmctl init` on another node, and `mmctl join` on this one"}
	}
	conn, err := n.connectFirst(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer pg.Close(conn)
	warnings, err := n.checkInit(ctx, conn)
	if err != nil {
		return nil, nil, err
	}
	cluster := cmp.Or(n.folder.read().Cluster, newClusterID())
	if err := n.folder.update(func(r *record) { r.Cluster, r.Database = cluster, nil }); err != nil {
		return nil, nil, err
	}
	if err := n.adoptDatabase(ctx, conn, cluster); err != nil {
		return nil, nil, errors.Join(err, n.undoInit(cluster))
	}
	founder := consensus.Member{Name: n.cfg.Name, Address: n.cfg.Advertise, DSN: n.cfg.PeerDSN}
	m, err := n.becomeMember(ctx, cluster, consensus.Founder, func(dir string) error { return consensus.Found(dir, cluster, scope, founder) })
	return m, warnings, err
}

// checkInit returns every obstacle at once, or warnings.
func (n *node) checkInit(ctx context.Context, db pg.DB) ([]problem.Problem, error) {
	server, err := preflight.Describe(ctx, db, n.cfg.Name)
	if err != nil {
		return nil, err
	}
	if begun := n.folder.read().Cluster; begun != "" {
		id, _, err := schema.ReadIdentity(ctx, db)
		server.HasMMSchema = server.HasMMSchema && (err != nil || id.Cluster != begun)
	}
	problems := server.InitProblems()
	if server.Superuser && !server.Standby {
		tables, err := schema.Unadoptable(ctx, db)
		problems = append(append(problems, tables...), problem.All(err)...)
	}
	return server.Warnings(), problem.Join(problems)
}

func (n *node) adoptDatabase(ctx context.Context, db pg.DB, cluster ident.ClusterID) error {
	if err := n.install(ctx, db, schema.Identity{Cluster: cluster, Node: consensus.Founder}); err != nil {
		return err
	}
	if err := schema.AdoptAll(ctx, db); err != nil {
		return err
	}
	return sequence.AdoptAll(ctx, db)
}

// undoInit goes on after the caller has left, and spares the schema of an init that beat ours.
func (n *node) undoInit(cluster ident.ClusterID) error {
	ctx, cancel := context.WithTimeout(n.life, settlePatience)
	defer cancel()
	defer n.db.Reset()
	id, _, err := schema.ReadIdentity(ctx, n.db)
	if err == nil && id.Cluster == cluster {
		err = schema.Uninstall(ctx, n.db)
	}
	if err != nil {
		return &problem.Problem{What: fmt.Sprintf("what it had done could not be undone: %v", err), Fix: "run `mmctl init` again"}
	}
	return n.folder.reset()
}

func newClusterID() ident.ClusterID {
	var id [8]byte
	_, _ = rand.Read(id[:]) // it never fails
	return ident.ClusterID(hex.EncodeToString(id[:]))
}
