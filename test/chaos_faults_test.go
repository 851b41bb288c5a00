package test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"pgmm/internal/pg"
	"pgmm/internal/proc"
	"pgmm/internal/proxy"
	"pgmm/internal/testpg"
)

// A chaosBlow is one fault's victim and circumstances.
type chaosBlow struct {
	t      *testing.T
	node   *chaosNode
	others []*chaosNode
	random *rand.Rand
}

// A chaosFault breaks something about a node, and returns what mends it.
type chaosFault struct {
	name   string
	inject func(chaosBlow) (mend func())
	// suits is nil if the fault can strike any node.
	suits func(*chaosNode) bool
}

var (
	refusal = proxy.Fault{Refuse: true}
	silence = proxy.Fault{HoldRequests: true, HoldReplies: true}
)

func onLinux(*chaosNode) bool { return runtime.GOOS == "linux" }

var chaosFaults = []chaosFault{
	{name: "kill -9 of mmnode", inject: func(b chaosBlow) func() {
		b.node.Kill(b.t)
		return func() { b.node.Start(b.t) }
	}},
	{name: "SIGTERM of mmnode", inject: func(b chaosBlow) func() {
		b.node.Stop(b.t)
		return func() { b.node.Start(b.t) }
	}},
	{name: "SIGSTOP of mmnode", inject: func(b chaosBlow) func() {
		b.node.Process().Signal(syscall.SIGSTOP)
		return func() { b.node.Process().Signal(syscall.SIGCONT) }
	}},
	{name: "kill -9 of PostgreSQL", inject: func(b chaosBlow) func() {
		b.node.Server.Kill()
		return func() { b.node.StartPostgres(b.t) }
	}},
	{name: "immediate stop of PostgreSQL", inject: func(b chaosBlow) func() {
		b.node.Server.StopImmediately()
		return func() { b.node.StartPostgres(b.t) }
	}},
	{name: "ended backends", inject: func(b chaosBlow) func() {
		b.node.Exec(b.t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE 'pgmm %' AND random() < 0.6")
		return func() {}
	}},
	{name: "full disk", inject: fillDisk, suits: func(n *chaosNode) bool { return n.disk != nil }},
	{name: "clock step forward", suits: func(n *chaosNode) bool { return n.clock != nil && n.skew < 300*time.Millisecond }, inject: func(b chaosBlow) func() {
		b.node.stepClock(b.t, 200*time.Millisecond+upTo(b.random, 500*time.Millisecond))
		return func() {}
	}},
	{name: "refused connections", inject: func(b chaosBlow) func() { return impose(b.channels()(b.node), refusal) }},
	{name: "far behind", inject: outrun},
	{name: "silence", inject: func(b chaosBlow) func() { return impose(b.channels()(b.node), silence) }},
	{name: "silence one way", inject: func(b chaosBlow) func() {
		return impose(b.channels()(b.node), pick(b.random, proxy.Fault{HoldRequests: true}, proxy.Fault{HoldReplies: true}))
	}},
	{name: "silence, then a reset", inject: func(b chaosBlow) func() {
		links := b.channels()(b.node)
		lift := impose(links, pick(b.random, silence, proxy.Fault{HoldReplies: true}))
		return func() {
			for _, link := range links {
				link.Reset()
			}
			lift()
		}
	}},
	{name: "delay", inject: func(b chaosBlow) func() {
		return impose(b.channels()(b.node), proxy.Fault{Delay: 150 * time.Millisecond})
	}},
	{name: "node cut off", suits: onLinux, inject: func(b chaosBlow) func() {
		return partition([]*chaosNode{b.node}, b.others, b.channels(), pick(b.random, refusal, silence))
	}},
	{name: "two nodes parted", suits: onLinux, inject: func(b chaosBlow) func() {
		return partition([]*chaosNode{b.node}, b.others[:1], b.channels(), pick(b.random, refusal, silence))
	}},
	{name: "cluster split", suits: onLinux, inject: func(b chaosBlow) func() {
		return partition([]*chaosNode{b.node, b.others[0]}, b.others[1:], b.channels(), pick(b.random, refusal, silence))
	}},
	{name: "flapping", inject: flap},
	{name: "every node cut off", inject: func(b chaosBlow) func() {
		links := slices.Clone(b.node.links)
		for _, node := range b.others {
			links = append(links, node.links...)
		}
		return impose(links, pick(b.random, refusal, silence))
	}},
}

// clockStepBack is not among chaosFaults, as a round has to allow for it.
var clockStepBack = chaosFault{name: "clock step back", inject: func(b chaosBlow) func() {
	b.node.stepClock(b.t, -300*time.Millisecond-upTo(b.random, 700*time.Millisecond))
	return func() {}
}}

// outrun gives a node's peers so much WAL to read that they fetch it.
func outrun(b chaosBlow) (mend func()) {
	lift := impose(b.node.links[1:], refusal)
	b.node.links[1].Reset()
	// Another fault may have struck the server.
	if conn, err := pg.Connect(b.t.Context(), b.node.DSN, "test", nil); err == nil {
		_, _ = conn.Exec(b.t.Context(), `SELECT pg_logical_emit_message(false, 'test', ''), pg_switch_wal() FROM generate_series(1, 4)`)
		pg.Close(conn)
	}
	return lift
}

// channels picks raft's connections, replication's or both.
func (b chaosBlow) channels() func(*chaosNode) []*proxy.Proxy {
	span := pick(b.random, [2]int{0, 1}, [2]int{1, 2}, [2]int{0, 2})
	return func(n *chaosNode) []*proxy.Proxy { return n.links[span[0]:span[1]] }
}

func impose(links []*proxy.Proxy, fault proxy.Fault) (lift func()) {
	var lifts []func()
	for _, link := range links {
		lifts = append(lifts, link.Add(fault))
	}
	return inTurn(lifts)
}

func inTurn(acts []func()) func() {
	return func() {
		for _, act := range acts {
			act()
		}
	}
}

// partition strikes the connections between two sides, whichever made them.
func partition(left, right []*chaosNode, channels func(*chaosNode) []*proxy.Proxy, fault proxy.Fault) (lift func()) {
	var lifts []func()
	for _, l := range left {
		for _, r := range right {
			for _, way := range [][2]*chaosNode{{l, r}, {r, l}} {
				fault.From = way[0].Process().PID()
				lifts = append(lifts, impose(channels(way[1]), fault))
			}
		}
	}
	return inTurn(lifts)
}

func flap(b chaosBlow) (mend func()) {
	var flapping sync.WaitGroup
	links, stop := b.channels()(b.node), make(chan struct{})
	flapping.Go(func() {
		for {
			lift := impose(links, refusal)
			time.Sleep(upTo(b.random, 150*time.Millisecond))
			lift()
			select {
			case <-stop:
				return
			case <-b.t.Context().Done():
				return
			case <-time.After(upTo(b.random, 300*time.Millisecond)):
			}
		}
	})
	return func() { close(stop); flapping.Wait() }
}

// fillDisk may end either process. Each is started again, as a service manager would.
func fillDisk(b chaosBlow) (mend func()) {
	free := b.node.disk.Fill(b.t)
	return func() {
		free()
		testpg.EventuallyNil(b.t, "PostgreSQL to recover from a full disk", func() error {
			b.node.StartPostgres(b.t)
			_, err := b.node.DB.Exec(b.t.Context(), "CHECKPOINT")
			return err
		})
		// It logs the reason before it begins to stop.
		if log := b.node.Log(b.t); strings.Contains(log[strings.LastIndex(log, "msg=started"):], "cannot write to the raft log") {
			_ = b.node.AwaitExit(b.t)
			wantText(b.t, proc.Tail(b.node.LogFile(), 5), "no space left on device")
			b.node.Start(b.t)
		}
	}
}

// strike injects so many faults, several at a time but never on all nodes. It tells
// count of each. With stepBack, one of them steps that node's clock back.
func strike(t *testing.T, clients *chaosClients, nodes []*chaosNode, random *rand.Rand, faults int, stepBack *chaosNode, count func(name string)) {
	t.Helper()
	var mends []func()
	hit := func(fault chaosFault, victim *chaosNode, order []*chaosNode) {
		t.Logf("%s node %s: %s", timeOfDay(), victim.Name, fault.name)
		others := slices.DeleteFunc(slices.Clone(order), func(n *chaosNode) bool { return n == victim })
		mends = append(mends, fault.inject(chaosBlow{t, victim, others, fork(random)}))
		count(fault.name)
		faults--
	}
	for stepAt := 1 + random.IntN(faults); faults > 0; mends = nil {
		order := slices.Clone(nodes)
		random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		clients.rush()
		time.Sleep(upTo(random, 80*time.Millisecond))
		for _, victim := range order[:1+random.IntN(len(order)-1)] {
			if faults == stepAt && stepBack != nil {
				hit(clockStepBack, stepBack, order)
			}
			// A step forward could hide the step back from anyone.
			suitable := slices.DeleteFunc(slices.Clone(chaosFaults), func(f chaosFault) bool {
				return f.suits != nil && !f.suits(victim) || victim == stepBack && f.name == "clock step forward"
			})
			if faults > 0 {
				hit(pick(random, suitable...), victim, order)
			}
		}
		// Some outlast an election, and the five seconds that calls and connects are given.
		time.Sleep(upTo(random, time.Duration(pick(random, 1, 1, 1, 1, 1, 1, 2, 2, 3, 8))*time.Second))
		inTurn(mends)()
		time.Sleep(upTo(random, 1200*time.Millisecond)) // the next may land in the recovery
	}
}
