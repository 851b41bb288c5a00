// Package testcluster gives tests clusters of real binaries on real servers.
//
// A test fails by itself if an mmnode races, panics or ends unasked, or if a
// password or the secret shows in a log or in mmctl's output. A failed test
// keeps its folder and prints the end of each log.
package testcluster

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgmm/internal/devcluster"
	"pgmm/internal/proc"
	"pgmm/internal/testpg"
)

// NodeOptions describe one node. The zero value is the next of a, b, c... on a server of its own.
type NodeOptions = devcluster.NodeOptions

// Cluster is a set of nodes that share a secret. It ends with its test.
type Cluster struct {
	*devcluster.Cluster
	// Nodes are all that were added, and those that Wait and Equal cover until Forget.
	Nodes []*Node

	all       []*Node
	disks     []*Disk
	secret    string
	passwords sync.Map // a set, which grows while other goroutines run mmctl
}

// Options describe a cluster for Start.
type Options struct {
	Nodes     int           // default: 3, or len(Each)
	Schema    string        // run on the first node before init
	OneServer bool          // the nodes are databases of one server
	Args      []string      // more flags for every mmnode
	Each      []NodeOptions // for the first nodes, in order
	// Prepare runs before init, when servers are up and Schema is in: for roles, say.
	Prepare func(c *Cluster)
}

// Start returns a healthy cluster: Schema on node a, init there, and the others joined through it.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := New(t)
	count := max(options.Nodes, len(options.Each))
	if count == 0 {
		count = 3
	}
	for i := range count {
		var node NodeOptions
		if i < len(options.Each) {
			node = options.Each[i]
		}
		if options.OneServer && i > 0 {
			node.Server = c.Nodes[0].Server
		}
		node.Args = slices.Concat(options.Args, node.Args)
		c.AddDatabase(t, node)
	}
	if options.Schema != "" {
		c.Nodes[0].Session(t, options.Schema)
	}
	if options.Prepare != nil {
		options.Prepare(c)
	}
	for i, node := range c.Nodes {
		node.Start(t)
		if i == 0 {
			node.Ctl(t, "init")
		} else {
			node.Join(t, c.Nodes[0])
		}
	}
	return c
}

// New returns a cluster with no nodes, for tests that run init and join themselves.
func New(t testing.TB) *Cluster {
	t.Helper()
	dev, err := devcluster.New(Programs(t), "")
	testpg.Must(t, err)
	secret, err := os.ReadFile(dev.SecretFile())
	testpg.Must(t, err)
	c := &Cluster{Cluster: dev, secret: strings.TrimSpace(string(secret))}
	t.Cleanup(func() { c.finish(t) })
	return c
}

// AddNode starts a server with an empty database, and an mmnode that waits for init or join.
func (c *Cluster) AddNode(t testing.TB, options NodeOptions) *Node {
	t.Helper()
	node := c.AddDatabase(t, options)
	node.Start(t)
	return node
}

// AddDatabase is AddNode without starting mmnode.
func (c *Cluster) AddDatabase(t testing.TB, options NodeOptions) *Node {
	t.Helper()
	dev, err := c.Cluster.AddNode(t.Context(), options)
	testpg.Must(t, err)
	c.passwords.Store(dev.Server.Password, true)
	node := &Node{Node: dev, DB: newPool(t, dev.DSN), cluster: c}
	c.Nodes, c.all = append(c.Nodes, node), append(c.all, node)
	return node
}

// Forget takes a node that has left out of Nodes. Its processes run on.
func (c *Cluster) Forget(gone *Node) {
	c.Nodes = slices.DeleteFunc(slices.Clone(c.Nodes), func(node *Node) bool { return node == gone })
}

// ABC returns the first three nodes.
func (c *Cluster) ABC() (first, second, third *Node) { return c.Nodes[0], c.Nodes[1], c.Nodes[2] }

// Wait returns once everything committed so far is applied everywhere.
func (c *Cluster) Wait(t testing.TB) {
	t.Helper()
	c.Nodes[0].Ctl(t, "wait", "--timeout", (2 * testpg.Patience).String())
}

// WaitHealthy polls until every node reports a healthy cluster.
func (c *Cluster) WaitHealthy(t testing.TB) {
	t.Helper()
	for _, node := range c.Nodes {
		testpg.EventuallyNil(t, "node "+node.Name+" to report health", func() error { return node.Try(t, "status").Err() })
	}
}

// Converge is Wait, then Equal.
func (c *Cluster) Converge(t testing.TB) {
	t.Helper()
	c.Wait(t)
	c.Equal(t)
}

// WantRows fails the test unless a query gives these rows, such as "1|apple|NULL", on every node.
func (c *Cluster) WantRows(t testing.TB, sql string, want ...string) {
	t.Helper()
	for _, node := range c.Nodes {
		node.WantRows(t, sql, want...)
	}
}

func (c *Cluster) finish(t testing.TB) {
	t.Helper()
	// Read before the end, which fills the logs with broken connections.
	var report strings.Builder
	for _, node := range c.all {
		node.checkEnd(t)
		fmt.Fprintf(&report, "--- %s\n%s\n", node.LogFile(), proc.Tail(node.LogFile(), 8))
		fmt.Fprintf(&report, "--- %s\n%s\n", node.Server.LogFile(), proc.Tail(node.Server.LogFile(), 4))
	}
	c.Abort()
	for _, node := range c.all {
		node.DB.Close()
		log, _ := os.ReadFile(node.LogFile()) // absent if it never started
		c.inspect(t, "the log of node "+node.Name, string(log))
	}
	keepData := t.Failed() && os.Getenv("PGMM_KEEP_DATA") != ""
	for _, disk := range c.disks {
		if err := disk.remove(keepData); err != nil {
			t.Error(err)
		}
	}
	if !t.Failed() {
		testpg.Must(t, c.Remove())
		return
	}
	if !keepData {
		testpg.Must(t, c.RemoveData())
	}
	t.Logf("logs are kept in %s\n%s", c.Dir, report.String())
}

// inspect fails the test on what no output of ours may ever hold.
func (c *Cluster) inspect(t testing.TB, where, text string) {
	t.Helper()
	for _, mark := range []string{"WARNING: DATA RACE", "\npanic: ", "\nfatal error: ", "panic serving"} {
		if at := strings.Index("\n"+text, mark); at >= 0 {
			t.Errorf("%s shows a fault:\n%.4000s", where, text[max(0, at-1):])
		}
	}
	if strings.Contains(text, c.secret) {
		t.Errorf("%s shows the cluster secret", where)
	}
	c.passwords.Range(func(password, _ any) bool {
		if strings.Contains(text, fmt.Sprint(password)) {
			t.Errorf("%s shows a database password", where)
		}
		return true
	})
}
