package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/devcluster"
	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/proxy"
)

type kind string

const (
	pgmm      kind = "pgmm"
	builtin   kind = "builtin"
	pglogical kind = "pglogical"
	plain     kind = "plain" // one server with wal_level = logical
)

type system struct {
	kind    kind
	install localpg.Install
}

func (s system) String() string { return fmt.Sprintf("%s-%d", s.kind, s.install.Major) }

// A trial is one run of a workload on a system.
type trial struct {
	system
	size     float64
	programs devcluster.Programs
	profiler []string
}

func (t trial) scaled(count int) int { return max(1, int(float64(count)*t.size)) }

// walFiles is how many WAL files each server has ready for reuse, as one in use does.
// Else that would depend on how it got its rows, and making a file holds up all writes.
const walFiles = 32

// serverSettings are the same for all systems, with fsync on.
var serverSettings = pg.Settings{
	"shared_buffers":              "1GB",
	"maintenance_work_mem":        "256MB",
	"min_wal_size":                fmt.Sprint(16*walFiles, "MB"),
	"max_wal_size":                "16GB",
	"checkpoint_timeout":          "1h",
	"max_locks_per_transaction":   "256",
	"max_worker_processes":        "16",
	"wal_retrieve_retry_interval": "20ms", // else a built-in worker waits up to 5 s to start
}

// A shape says what a rig replicates.
type shape struct {
	nodes int    // pgmm's; the other systems have one source and one target
	setup string // tables and first rows
	// copied leaves the targets without rows, and connect for the caller to time.
	copied    bool
	schema    string // for a peer's target, if copied
	counters  [][2]string
	conflicts bool
	args      []string // for mmnode
	delay     time.Duration
}

// A rig is a system's servers. nodes[0] is the source.
type rig struct {
	trial
	shape
	replicator
	cluster *devcluster.Cluster
	nodes   []*devcluster.Node
	conns   []*pgx.Conn
	proxies []*proxy.Proxy
	// remote is how each node's database is reached from another.
	remote []pg.DSN
}

// A replicator steers one kind of replication on a rig.
type replicator interface {
	connect(ctx context.Context, r *rig) error
	setPaused(ctx context.Context, r *rig, paused bool) error
}

// with builds a rig, measures on it, and checks that its nodes end equal.
func (t trial) with(ctx context.Context, s shape, measure func(*rig) (figures, error)) (values figures, err error) {
	r := &rig{trial: t, shape: s, replicator: map[kind]replicator{pgmm: &ours{}, builtin: subscription{}, pglogical: extension{}, plain: none{}}[t.kind]}
	if r.cluster, err = devcluster.New(t.programs, ""); err != nil {
		return nil, err
	}
	defer func() { err = r.close(err) }()
	if err := r.build(ctx); err != nil {
		return nil, err
	}
	if values, err = measure(r); err != nil {
		return nil, err
	}
	return values, r.verify(ctx)
}

func (r *rig) build(ctx context.Context) error {
	count := map[kind]int{pgmm: max(r.shape.nodes, 2), builtin: 2, pglogical: 2, plain: 1}[r.kind]
	for i := range count {
		if err := r.addNode(ctx); err != nil {
			return err
		}
		const marks = "CREATE EXTENSION pg_prewarm; CREATE TABLE marks (node int, n int, PRIMARY KEY (node, n));"
		var err error
		if i == 0 || r.kind != pgmm && !r.copied {
			err = r.exec(ctx, i, marks+r.setup, "VACUUM (FREEZE, ANALYZE)")
		} else if r.kind != pgmm {
			err = r.exec(ctx, i, marks+r.schema)
		}
		if err != nil {
			return err
		}
	}
	if r.copied {
		return r.everywhere(ctx, "CHECKPOINT")
	}
	if err := r.connect(ctx, r); err != nil {
		return err
	}
	// Joined nodes get the same start as those that were loaded: frozen rows, in shared buffers.
	const warm = "SELECT pg_prewarm(oid) FROM pg_class WHERE relnamespace = 'public'::regnamespace"
	return errors.Join(r.everywhere(ctx, "VACUUM (FREEZE, ANALYZE)"), r.everywhere(ctx, warm), r.settle(ctx))
}

func (r *rig) addNode(ctx context.Context) error {
	settings := maps.Clone(serverSettings)
	if r.kind != pgmm && (r.kind != pglogical || !r.conflicts) {
		settings["track_commit_timestamp"] = "off"
	}
	// The others take a large transaction in pieces, which lets built-in apply it meanwhile.
	if r.kind != pgmm && r.install.Major < 16 {
		settings["logical_decoding_work_mem"] = "512MB"
	}
	if r.kind == pglogical {
		settings["shared_preload_libraries"] = "pglogical"
		// "error" is what allows its batch inserts.
		settings["pglogical.conflict_resolution"] = map[bool]string{false: "error", true: "last_update_wins"}[r.conflicts]
	}
	node, err := r.cluster.AddNode(ctx, devcluster.NodeOptions{Postgres: localpg.Options{Install: r.install, Settings: settings, Durable: true}})
	if err != nil {
		return err
	}
	conn, err := r.session(ctx, node)
	if err != nil {
		return err
	}
	r.nodes, r.conns = append(r.nodes, node), append(r.conns, conn)
	remote := node.DSN
	if r.delay > 0 {
		link, err := proxy.Start(ctx, node.Server.Port)
		if err != nil {
			return err
		}
		r.proxies = append(r.proxies, link)
		remote = node.DSNThrough(link.Address())
	}
	r.remote = append(r.remote, remote)
	fill := fmt.Sprintf("SELECT pg_logical_emit_message(false, 'filler', ''), pg_switch_wal() FROM generate_series(1, %d)", walFiles)
	return r.exec(ctx, len(r.nodes)-1, fill, "CHECKPOINT")
}

// session connects as an application would.
func (r *rig) session(ctx context.Context, node *devcluster.Node) (*pgx.Conn, error) {
	return pgx.Connect(ctx, node.DSN.Reveal())
}

func (r *rig) exec(ctx context.Context, node int, statements ...string) error {
	for _, sql := range statements {
		if _, err := r.conns[node].Exec(ctx, sql); err != nil {
			start, _, _ := strings.Cut(sql, "'") // a literal may hold a password
			return fmt.Errorf("%.60s: %w", strings.TrimSpace(start), err)
		}
	}
	return nil
}

func (r *rig) everywhere(ctx context.Context, sql string) error {
	for i := range r.nodes {
		if err := r.exec(ctx, i, sql); err != nil {
			return err
		}
	}
	return nil
}

// await polls until a query is true on a node. Each poll takes CPU time from what
// is measured, so they are a hundredth of the wait apart, within limits.
func (r *rig) await(ctx context.Context, node int, sql string) error {
	for began := time.Now(); ; {
		var done bool
		if err := r.conns[node].QueryRow(ctx, sql).Scan(&done); err != nil || done {
			return err
		}
		time.Sleep(min(max(time.Since(began)/100, 10*time.Millisecond), 100*time.Millisecond))
	}
}

// mark ends the writes of the first nodes with a row each, and returns a wait for those rows on all nodes.
func (r *rig) mark(ctx context.Context, writers int) (arrived func() error, err error) {
	n := 0
	if err := r.conns[0].QueryRow(ctx, "SELECT coalesce(max(n), 0) + 1 FROM marks").Scan(&n); err != nil {
		return nil, err
	}
	for i := range writers {
		if err := r.exec(ctx, i, fmt.Sprintf("INSERT INTO marks VALUES (%d, %d)", i, n)); err != nil {
			return nil, err
		}
	}
	return func() error {
		for i := range r.nodes {
			if err := r.await(ctx, i, fmt.Sprintf("SELECT count(*) = %d FROM marks WHERE n = %d", writers, n)); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// settle returns once nothing is in flight.
func (r *rig) settle(ctx context.Context) error {
	if r.kind == pgmm {
		return r.nodes[0].Run(ctx, "wait", "--timeout", "1h").Err()
	}
	arrived, err := r.mark(ctx, 1)
	if err != nil {
		return err
	}
	return arrived()
}

func (r *rig) verify(ctx context.Context) error {
	if err := r.settle(ctx); err != nil {
		return err
	}
	for _, node := range r.nodes[1:] {
		if err := devcluster.CompareRows(ctx, r.nodes[0].DSN, node.DSN); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) close(failure error) error {
	for _, conn := range r.conns {
		pg.Close(conn)
	}
	r.cluster.Abort()
	for _, link := range r.proxies {
		link.Close()
	}
	if failure == nil || errors.Is(failure, context.Canceled) {
		return errors.Join(failure, r.cluster.Remove())
	}
	return errors.Join(fmt.Errorf("%w\nlogs are kept in %s", failure, r.cluster.Dir), r.cluster.RemoveData())
}

// timed returns how many seconds a step took.
func timed(step func() error) (float64, error) {
	start := time.Now()
	err := step()
	return time.Since(start).Seconds(), err
}
