package apply_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/apply"
	"pgmm/internal/ident"
	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/schema"
	"pgmm/internal/testpg"
)

// rig is nodes without raft: databases of one server, their keepers and their
// links. A link runs only while a test delivers over it, so tests choose the order.
type rig struct {
	t       *testing.T
	server  *localpg.Server
	cluster ident.ClusterID
	nodes   []*rigNode
	spool   string
}

type rigNode struct {
	id     ident.NodeID
	dsn    pg.DSN
	app    *pgx.Conn
	keeper *apply.Keeper
}

func newRig(t *testing.T, nodes int, tables string) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{t: t, server: testpg.Server(t), spool: t.TempDir(), cluster: ident.ClusterID(strings.ToLower(rand.Text()[:16]))}
	var ids []ident.NodeID
	for id := range ident.NodeID(nodes) { //nolint:gosec // a handful
		ids = append(ids, id+1)
	}
	for _, id := range ids {
		n := &rigNode{id: id, dsn: testpg.DatabaseOn(t, r.server)}
		n.app = testpg.Connect(t, n.dsn)
		testpg.Exec(t, n.app, tables)
		conn, err := pg.Connect(t.Context(), n.dsn, "test", nil)
		testpg.Must(t, err)
		testpg.Must(t, schema.Install(t.Context(), conn, schema.Identity{Cluster: r.cluster, Node: id}))
		testpg.Must(t, schema.AdoptAll(t.Context(), conn))
		pg.Close(conn)
		peers := slices.DeleteFunc(slices.Clone(ids), func(peer ident.NodeID) bool { return peer == id })
		n.keeper = apply.NewKeeper(apply.KeeperConfig{
			Self: id, Local: n.dsn, Peers: func() []ident.NodeID { return peers }, Log: r.log(),
			JournalRetention: time.Hour, // else a slow test finds the tombstones that it counts settled and pruned
		})
		t.Cleanup(background(n.keeper.Run))
		r.nodes = append(r.nodes, n)
	}
	r.eachLink(func(from, to int) { testpg.Must(t, apply.Prepare(t.Context(), r.config(from, to))) })
	return r
}

func background(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() { run(ctx) })
	return func() { cancel(); done.Wait() }
}

func (r *rig) log() *slog.Logger {
	return slog.New(slog.NewTextHandler(r.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (r *rig) eachLink(do func(from, to int)) {
	for from := range r.nodes {
		for to := range r.nodes {
			if from != to {
				do(from, to)
			}
		}
	}
}

func (r *rig) config(from, to int) apply.Config {
	return apply.Config{
		Link:     ident.Link{Cluster: r.cluster, From: r.nodes[from].id, To: r.nodes[to].id},
		PeerName: fmt.Sprint(from), Local: r.nodes[to].dsn, Peer: r.nodes[from].dsn, Log: r.log(), SpoolDir: r.spool,
	}
}

func (r *rig) exec(node int, sql string) {
	r.t.Helper()
	testpg.Exec(r.t, r.nodes[node].app, sql)
}

// commitSlowly leaves a transaction open that has taken its commit time. Only one with an origin can.
func (r *rig) commitSlowly(node int, sql string) (commit func()) {
	r.t.Helper()
	conn := testpg.Connect(r.t, r.nodes[node].dsn)
	testpg.Exec(r.t, conn, `SELECT pg_replication_origin_session_setup('tool') FROM pg_replication_origin_create('tool')`)
	testpg.Exec(r.t, conn, `BEGIN; SELECT pg_replication_origin_xact_setup('0/1', clock_timestamp());`+sql)
	return func() { testpg.Exec(r.t, conn, `COMMIT`) }
}

func (r *rig) start(from, to int) (w *apply.Worker, stop func()) {
	w = apply.NewWorker(r.config(from, to))
	stop = background(w.Run)
	r.t.Cleanup(stop)
	return w, stop
}

// catchUp waits until a worker has applied all that its peer has committed.
func (r *rig) catchUp(from int, w *apply.Worker) {
	r.t.Helper()
	position, err := r.nodes[from].keeper.Barrier(r.t.Context())
	testpg.Must(r.t, err)
	testpg.Eventually(r.t, "the link catches up", func() bool {
		status := w.Status()
		if status.State == apply.Stalled && time.Since(status.Since) > 20*time.Second {
			r.t.Fatal(status.Problem)
		}
		return status.Position >= position
	})
}

func (r *rig) deliver(from, to int) {
	r.t.Helper()
	w, stop := r.start(from, to)
	defer stop()
	r.catchUp(from, w)
}

// settle delivers everything, and then its consequences.
func (r *rig) settle() {
	r.t.Helper()
	r.eachLink(r.deliver)
	r.eachLink(r.deliver)
}

func (r *rig) wantEverywhere(sql string, want ...string) {
	r.t.Helper()
	for _, n := range r.nodes {
		testpg.WantRows(r.t, n.app, sql, want...)
	}
}

func (r *rig) wantEqual(tables ...string) {
	r.t.Helper()
	for _, table := range tables {
		sql := fmt.Sprintf(`SELECT count(*), md5(string_agg(r::text, '' ORDER BY r::text)) FROM %s r`, table)
		r.wantEverywhere(sql, testpg.Rows(r.t, r.nodes[0].app, sql)...)
	}
}
