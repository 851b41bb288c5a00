package testcluster

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"pgmm/internal/admin"
	"pgmm/internal/devcluster"
	"pgmm/internal/pg"
	"pgmm/internal/proc"
	"pgmm/internal/testpg"
)

// ctlPatience ends an mmctl that hangs, so that its test fails with logs.
const ctlPatience = 3 * testpg.Patience

// Node is one database and its mmnode. Steer the database with Server.Kill and the like.
type Node struct {
	*devcluster.Node
	// DB is an application's pool, as the superuser. It outlives restarts. Leave no session state in it.
	DB *pgxpool.Pool

	cluster *Cluster
	// ended is the process whose end the test asked for or saw.
	ended *proc.Child
}

func newPool(t testing.TB, dsn pg.DSN) *pgxpool.Pool {
	t.Helper()
	config, err := pgxpool.ParseConfig(dsn.Reveal())
	testpg.Must(t, err)
	config.MaxConns = 16
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
	testpg.AsApplication(config.ConnConfig)
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(t.Context()), config)
	testpg.Must(t, err)
	return pool
}

// Start starts mmnode, unless it runs.
func (n *Node) Start(t testing.TB) {
	t.Helper()
	n.checkEnd(t)
	testpg.Must(t, n.Node.Start(t.Context()))
}

// StartRefused starts an mmnode that must end by itself with an error, and returns the end of its log.
func (n *Node) StartRefused(t testing.TB) string {
	t.Helper()
	_ = n.Node.Start(t.Context()) // it may or may not get as far as listening
	if n.AwaitExit(t) == nil {
		t.Fatalf("mmnode %s exited 0", n.Name)
	}
	return proc.Tail(n.LogFile(), 10)
}

// AwaitExit waits for mmnode to end by itself, and returns how it did.
func (n *Node) AwaitExit(t testing.TB) error {
	t.Helper()
	testpg.Eventually(t, "mmnode "+n.Name+" to end", func() bool { return !n.Process().Running() })
	n.ended = n.Process()
	return n.ended.Wait()
}

// Stop ends mmnode with SIGTERM, and wants a clean exit.
func (n *Node) Stop(t testing.TB) {
	t.Helper()
	n.checkEnd(t)
	n.ended = n.Process()
	testpg.Must(t, n.Node.Stop())
}

// Kill is kill -9 of mmnode.
func (n *Node) Kill(t testing.TB) {
	t.Helper()
	n.checkEnd(t)
	n.ended = n.Process()
	n.Node.Kill()
}

// StartPostgres starts the node's server again after Server.Kill or Server.Stop.
func (n *Node) StartPostgres(t testing.TB) {
	t.Helper()
	testpg.Must(t, n.Server.Start(t.Context()))
}

func (n *Node) checkEnd(t testing.TB) {
	t.Helper()
	if child := n.Process(); child != nil && child != n.ended && !child.Running() {
		n.ended = child
		t.Errorf("mmnode %s ended unasked: %v", n.Name, child.Wait())
	}
}

// Log is all that mmnode has logged.
func (n *Node) Log(t testing.TB) string {
	t.Helper()
	text, err := os.ReadFile(n.LogFile())
	testpg.Must(t, err)
	return string(text)
}

// Try runs mmctl against this node, whatever its exit status. Any goroutine may call it.
func (n *Node) Try(t testing.TB, args ...string) devcluster.Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), ctlPatience) // cleanups call it too
	defer cancel()
	result := n.Run(ctx, args...)
	n.cluster.inspect(t, "the output of mmctl", result.Stdout+result.Stderr)
	return result
}

// Ctl runs mmctl against this node, wants exit status 0 and returns standard output.
func (n *Node) Ctl(t testing.TB, args ...string) string {
	t.Helper()
	result := n.Try(t, args...)
	if err := result.Err(); err != nil {
		t.Fatalf("node %s: %v\nstatus:\n%s", n.Name, err, n.Try(t, "status").Stdout)
	}
	return result.Stdout
}

// CtlFails runs mmctl, wants exit status 1 and returns all its output.
func (n *Node) CtlFails(t testing.TB, args ...string) string {
	t.Helper()
	result := n.Try(t, args...)
	if result.Code != 1 {
		t.Fatalf("node %s: mmctl %q exited %d, want 1:\n%s%s", n.Name, args, result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout + result.Stderr
}

// JSON runs mmctl --json and decodes its output.
func JSON[T any](t testing.TB, n *Node, args ...string) T {
	t.Helper()
	var value T
	testpg.Must(t, json.Unmarshal([]byte(n.Ctl(t, append([]string{"--json"}, args...)...)), &value))
	return value
}

// Status is the cluster as this node sees it, healthy or not.
func (n *Node) Status(t testing.TB) admin.ClusterStatus {
	t.Helper()
	status, err := n.ReadStatus(t.Context())
	testpg.Must(t, err)
	return status
}

// LinkFrom is the link on which this node applies what a peer wrote.
func (n *Node) LinkFrom(t testing.TB, peer *Node) admin.LinkStatus {
	t.Helper()
	links := n.Status(t).Links
	at := slices.IndexFunc(links, func(link admin.LinkStatus) bool { return link.From == peer.Name && link.To == n.Name })
	if at < 0 {
		t.Fatalf("status has no link from %s to %s: %+v", peer.Name, n.Name, links)
	}
	return links[at]
}

// Join joins this node through a donor.
func (n *Node) Join(t testing.TB, donor *Node, flags ...string) {
	t.Helper()
	n.Ctl(t, append([]string{"join", donor.Address}, flags...)...)
}

// Pause stops this node applying what the peers wrote, or what any did if none is given.
func (n *Node) Pause(t testing.TB, peers ...*Node) {
	t.Helper()
	n.steer(t, "pause", peers)
}

// Resume undoes Pause.
func (n *Node) Resume(t testing.TB, peers ...*Node) {
	t.Helper()
	n.steer(t, "resume", peers)
}

func (n *Node) steer(t testing.TB, command string, peers []*Node) {
	t.Helper()
	if len(peers) == 0 {
		n.Ctl(t, command)
	}
	for _, peer := range peers {
		n.Ctl(t, command, "--from", peer.Name)
	}
}

// Connect opens a session of its own, which ends with the test.
func (n *Node) Connect(t testing.TB) *pgx.Conn {
	t.Helper()
	return testpg.Connect(t, n.DSN)
}

// Exec runs one statement, or several as one transaction if there are no arguments.
func (n *Node) Exec(t testing.TB, sql string, args ...any) {
	t.Helper()
	if _, err := n.DB.Exec(t.Context(), sql, args...); err != nil {
		t.Fatalf("node %s: %.500s: %v", n.Name, sql, err)
	}
}

// Session is Exec in a session of its own, for scripts that SET things.
func (n *Node) Session(t testing.TB, script string) {
	t.Helper()
	conn := n.Connect(t)
	defer pg.Close(conn)
	if _, err := conn.Exec(t.Context(), script); err != nil {
		t.Fatalf("node %s: %.500s: %v", n.Name, script, err)
	}
}

// Rows returns each row of a query as text, such as "1|apple|NULL".
func (n *Node) Rows(t testing.TB, sql string, args ...any) []string {
	t.Helper()
	return testpg.Rows(t, n.DB, sql, args...)
}

// Int returns the one number that a query gives.
func (n *Node) Int(t testing.TB, sql string, args ...any) int {
	t.Helper()
	return testpg.Value[int](t, n.DB, sql, args...)
}

// WantRows fails the test unless a query gives these Rows now.
func (n *Node) WantRows(t testing.TB, sql string, want ...string) {
	t.Helper()
	testpg.Must(t, n.compareRows(t, sql, want))
}

// AwaitRows polls until a query gives these Rows. Until then it may fail, as
// it does while the DDL for what it names is still on its way.
func (n *Node) AwaitRows(t testing.TB, sql string, want ...string) {
	t.Helper()
	testpg.EventuallyNil(t, "rows", func() error { return n.compareRows(t, sql, want) })
}

func (n *Node) compareRows(t testing.TB, sql string, want []string) error {
	t.Helper()
	got, err := testpg.TryRows(t, n.DB, sql)
	if err != nil {
		return fmt.Errorf("node %s: %s: %w", n.Name, sql, err)
	}
	if !slices.Equal(got, want) {
		return fmt.Errorf("node %s: %s\n got: %.200q\nwant: %.200q", n.Name, sql, got, want)
	}
	return nil
}

// LoadPgbench makes and fills pgbench's tables, at scale 1.
func (n *Node) LoadPgbench(t testing.TB) {
	t.Helper()
	_, err := n.Pgbench(t.Context(), "--initialize", "--init-steps=dtGp")
	testpg.Must(t, err)
}
