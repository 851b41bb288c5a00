package test

import (
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"pgmm/internal/proxy"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// A chaosNode is reached by its peers only through proxies: one for raft and
// the admin API, and one for replication.
type chaosNode struct {
	*testcluster.Node
	links []*proxy.Proxy
}

func addChaosNode(t *testing.T, c *testcluster.Cluster, options testcluster.NodeOptions) chaosNode {
	t.Helper()
	node := chaosNode{Node: c.AddDatabase(t, options)}
	for _, port := range []int{node.Port(), node.Server.Port} {
		link, err := proxy.Start(t.Context(), port)
		testpg.Must(t, err)
		t.Cleanup(link.Close)
		node.links = append(node.links, link)
	}
	node.Args = []string{"--advertise", node.links[0].Address(), "--journal-retention", "1s"}
	node.Env = []string{"MM_PEER_DSN=" + node.DSNThrough(node.links[1].Address()).Reveal()}
	node.Start(t)
	return node
}

// A chaosFault breaks something about a node, and returns what mends it.
type chaosFault struct {
	name   string
	inject func(t *testing.T, node chaosNode, all []chaosNode, random *rand.Rand) (mend func())
}

var chaosFaults = []chaosFault{
	{"kill -9 of mmnode", func(t *testing.T, node chaosNode, _ []chaosNode, _ *rand.Rand) func() {
		node.Kill(t)
		return func() { node.Start(t) }
	}},
	{"SIGTERM of mmnode", func(t *testing.T, node chaosNode, _ []chaosNode, _ *rand.Rand) func() {
		node.Stop(t)
		return func() { node.Start(t) }
	}},
	{"SIGSTOP of mmnode", func(_ *testing.T, node chaosNode, _ []chaosNode, _ *rand.Rand) func() {
		node.Process().Signal(syscall.SIGSTOP)
		return func() { node.Process().Signal(syscall.SIGCONT) }
	}},
	{"kill -9 of PostgreSQL", func(t *testing.T, node chaosNode, _ []chaosNode, _ *rand.Rand) func() {
		node.Server.Kill()
		return func() { node.StartPostgres(t) }
	}},
	{"immediate stop of PostgreSQL", func(t *testing.T, node chaosNode, _ []chaosNode, _ *rand.Rand) func() {
		node.Server.StopImmediately()
		return func() { node.StartPostgres(t) }
	}},
	{"ended backends", func(t *testing.T, node chaosNode, _ []chaosNode, _ *rand.Rand) func() {
		node.Exec(t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE 'pgmm %' AND random() < 0.6")
		return func() {}
	}},
	{"refused connections", linkFault(proxy.Fault{Refuse: true})},
	{"silence", linkFault(proxy.Fault{HoldRequests: true, HoldReplies: true})},
	{"silence on the way in", linkFault(proxy.Fault{HoldRequests: true})},
	{"silence on the way out", linkFault(proxy.Fault{HoldReplies: true})},
	{"delay", linkFault(proxy.Fault{Delay: 150 * time.Millisecond})},
	{"flapping", func(_ *testing.T, node chaosNode, _ []chaosNode, random *rand.Rand) func() {
		for i := range 10 {
			setLinks(node.links, proxy.Fault{Refuse: i%2 == 0})
			time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
		}
		return func() {}
	}},
	{"every node cut off", func(_ *testing.T, _ chaosNode, all []chaosNode, random *rand.Rand) func() {
		var links []*proxy.Proxy
		for _, node := range all {
			links = append(links, node.links...)
		}
		return setLinks(links, []proxy.Fault{{Refuse: true}, {HoldRequests: true, HoldReplies: true}}[random.IntN(2)])
	}},
}

// linkFault strikes the connections made to a node: raft's, replication's or both.
func linkFault(fault proxy.Fault) func(*testing.T, chaosNode, []chaosNode, *rand.Rand) func() {
	return func(_ *testing.T, node chaosNode, _ []chaosNode, random *rand.Rand) func() {
		return setLinks([][]*proxy.Proxy{node.links[:1], node.links[1:], node.links}[random.IntN(3)], fault)
	}
}

func setLinks(links []*proxy.Proxy, fault proxy.Fault) (mend func()) {
	for _, link := range links {
		link.Set(fault)
	}
	return func() { setLinks(links, proxy.Fault{}) }
}

// strike injects so many faults, up to two at a time, and mends each after up to two seconds.
func strike(t *testing.T, nodes []chaosNode, random *rand.Rand, count int) {
	t.Helper()
	for count > 0 {
		var mends []func()
		for _, victim := range random.Perm(len(nodes))[:min(count, 1+random.IntN(2))] {
			fault := chaosFaults[random.IntN(len(chaosFaults))]
			t.Logf("%s node %s: %s", time.Now().UTC().Format("15:04:05.000"), nodes[victim].Name, fault.name)
			mends = append(mends, fault.inject(t, nodes[victim], nodes, random))
			count--
		}
		time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
		for _, mend := range mends {
			mend()
		}
		time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond) // the next may land in the recovery
	}
}
