package test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgmm/internal/testpg"
	"pgmm/internal/waypoint"
)

// commandSteps lists the steps of a raft command on the leader: before it is in the log, and before it is answered.
func commandSteps(name string) []string {
	return []string{"raft: received " + name, "raft: committed " + name}
}

// The steps that each operation must pass.
var (
	joinSteps = slices.Concat(commandSteps("admit"), commandSteps("advance join to 1"), commandSteps("advance join to 2"), commandSteps("advance to active"), []string{
		"raft: adding a non-voter", "join: admitted", "join: making slots", "join: reading the donor's schema", "join: creating tables",
		"join: waiting for the donor to catch up", "join: copying tables", "join: building indexes", "join: adding constraints and triggers",
		"join: taking sequences", "join: waiting for readers", "join: catching up", "join: caught up", "raft: adding a voter", "join: opening",
	})
	removalSteps = slices.Concat(commandSteps("expel"), commandSteps("report position"), []string{"raft: removing a server"})
	leaveSteps   = slices.Concat(commandSteps("depart"), removalSteps, []string{"leave: closing", "leave: delivering", "leave: stepping out", "leave: cleaning up"})
	turnSteps    = slices.Concat(commandSteps("take turn"), commandSteps("end turn"), []string{"ddl: has the turn", "ddl: ending the turn"})
	fenceSteps   = slices.Concat(turnSteps, []string{"ddl: holding writes", "ddl: draining", "ddl: fenced"})
)

// An arrival is an mmnode that is held at a step until its connection is closed.
type arrival struct {
	net.Conn
	pid  int
	step string
}

// regicide kills the leader while an mmnode is held at a step.
type regicide struct {
	*chaosCluster
	random *rand.Rand
	socket string
	done   *tally
	// throughLeader gives each command to the leader, and not to a follower.
	throughLeader bool
	// shortOfVotes is set while a node is dead, and the rest need the leader for a majority.
	shortOfVotes bool
}

// TestChaosLeaderLost kills the leader at the steps of join, leave and DDL,
// while every node writes. The leader is the node that was asked, or another.
// Without -chaos.long the seed picks one step.
func TestChaosLeaderLost(t *testing.T) {
	t.Parallel()
	seed, done := chaosSeed(), &tally{}
	t.Logf("-chaos.seed=%d", seed)
	t.Cleanup(func() { t.Logf("leaders killed:%s", done) })
	roles := []string{"leader", "follower"}
	parts := map[string][]func(*regicide, *testing.T){
		"join": {(*regicide).join}, "DDL": {(*regicide).fencedDDL, (*regicide).additiveDDL}, "leave": {(*regicide).leave, (*regicide).forcedLeave},
	}
	if !*chaosLong {
		roles = roles[seed%2:][:1]
		name := []string{"join", "DDL", "leave"}[seed%3]
		parts = map[string][]func(*regicide, *testing.T){name: parts[name][:1]}
	}
	for _, nodes := range chaosSizes(t) {
		for _, role := range roles {
			for name, operations := range parts {
				t.Run(fmt.Sprintf("%s on %d nodes through a %s", name, nodes, role), func(t *testing.T) {
					t.Parallel()
					dir, err := os.MkdirTemp("", "pgmm-") // t.TempDir is too long for a socket
					testpg.Must(t, err)
					defer os.RemoveAll(dir)
					r := &regicide{random: rand.New(rand.NewPCG(seed, 0)), socket: filepath.Join(dir, "steps"), throughLeader: role == "leader", done: done}
					r.chaosCluster = formChaosCluster(t, nodes, waypoint.Variable+"="+r.socket)
					for _, operate := range operations {
						operate(r, t)
						r.checkRecovery(t, r.members[0])
					}
				})
			}
		}
	}
}

// asked is the member that gets the next attempt.
func (r *regicide) asked(t *testing.T) *chaosNode {
	leader := loggedLeader(t, r.members)
	if r.throughLeader && leader != nil {
		return leader
	}
	return r.members[slices.IndexFunc(r.members, func(n *chaosNode) bool { return n != leader })]
}

func (r *regicide) join(t *testing.T) {
	r.addSpare(t)
	r.during(t, "join", joinSteps, func() error { return r.spare.join(t, r.asked(t)) })
}

func (r *regicide) fencedDDL(t *testing.T) {
	r.during(t, "fenced DDL", fenceSteps, func() error {
		return migrate(t, r.asked(t), "ALTER TABLE migrated DROP IF EXISTS c, ADD c float8 DEFAULT random()")
	})
}

func (r *regicide) additiveDDL(t *testing.T) {
	r.during(t, "additive DDL", turnSteps, func() error {
		return migrate(t, r.asked(t), "ALTER TABLE migrated ADD IF NOT EXISTS d int DEFAULT 7")
	})
}

func (r *regicide) needSpare(t *testing.T) {
	if r.spare == nil {
		r.addSpare(t)
		testpg.Must(t, r.spare.join(t, r.members[0]))
	}
}

func (r *regicide) leave(t *testing.T) {
	r.needSpare(t)
	if r.throughLeader { // it is then the leader that leaves
		leader := r.awaitLeader(t)
		r.members = slices.DeleteFunc(r.everyone(), func(n *chaosNode) bool { return n == leader })
		r.spare = leader
	}
	r.during(t, "leave", leaveSteps, func() error { return r.asked(t).remove(t, r.spare) })
	r.dropSpare(t, true)
}

func (r *regicide) forcedLeave(t *testing.T) {
	r.needSpare(t)
	gone := r.spare
	// One survivor lacks the dead node's last write, so there is something to relay.
	r.members[0].Pause(t, gone.Node)
	r.book(t, gone, r.random, true, false)
	r.members[1].AwaitRows(t, "SELECT count(*) FROM ledger", gone.Rows(t, "SELECT count(*) FROM ledger")...)
	gone.Kill(t)
	r.dropSpare(t, false)
	r.shortOfVotes = len(r.members) == 3
	r.during(t, "leave by force", append(slices.Clone(removalSteps), "leave: relaying"), func() error { return r.asked(t).remove(t, gone, "--force") })
}

// loggedLeader returns a running node whose log says that it leads, or nil. That
// costs less than status, and may be half a second behind.
func loggedLeader(t *testing.T, among []*chaosNode) *chaosNode {
	for _, node := range among {
		news := leaderNews.FindAllStringSubmatch(node.Log(t), -1)
		if node.Process().Running() && news[len(news)-1][1] == node.Name {
			return node
		}
	}
	return nil
}

var leaderNews = regexp.MustCompile(`msg=started|no leader is known|left the cluster|has a leader" leader=(\S+)`)

func (r *regicide) awaitElection(t *testing.T) {
	t.Helper()
	testpg.Eventually(t, "an election", func() bool { return loggedLeader(t, r.everyone()) != nil })
}

func (r *regicide) awaitLeader(t *testing.T) (leader *chaosNode) {
	t.Helper()
	testpg.Eventually(t, "a leader", func() bool {
		leader = loggedLeader(t, r.everyone())
		return leader != nil && leader.Status(t).Leader == leader.Name
	})
	return leader
}

// during tries an operation until it has succeeded and passed all its steps.
// The leader dies when a step is first reached.
func (r *regicide) during(t *testing.T, name string, steps []string, try func() error) {
	t.Helper()
	fatal := slices.Clone(steps)
	if !*chaosLong {
		fatal = []string{pick(r.random, steps...)}
	}
	clients := r.startClients(t, r.random, true)
	defer clients.finish()
	arrivals, release := r.listen(t)
	defer release()
	outcome, missing := make(chan error, 1), slices.Clone(steps)
	attempt := func() { clients.running.Go(func() { outcome <- try() }) }
	attempt()
	var last error
	for succeeded, deadline := false, time.After(2*testpg.Patience); !succeeded || len(missing) > 0; {
		select {
		case last = <-outcome:
			if succeeded = last == nil; !succeeded {
				time.Sleep(300 * time.Millisecond)
				attempt()
			}
		case at := <-arrivals:
			isStep := func(step string) bool { return step == at.step }
			alive := slices.ContainsFunc(r.everyone(), func(n *chaosNode) bool { return n.Process().PID() == at.pid })
			if alive {
				missing = slices.DeleteFunc(missing, isStep)
			}
			if alive && slices.Contains(fatal, at.step) {
				fatal = slices.DeleteFunc(fatal, isStep)
				r.kill(t, name, at)
				deadline = time.After(2 * testpg.Patience)
			}
			_ = at.Close()
		case <-deadline:
			t.Fatalf("the %s did not reach %q; its last attempt gave: %v", name, missing, last)
		}
	}
}

// kill lets the step go on without a leader, and brings the old one back once there is a new one.
func (r *regicide) kill(t *testing.T, name string, at arrival) {
	t.Helper()
	leader := r.awaitLeader(t)
	t.Logf("%s %s, at %q: kill -9 of the leader, %s", timeOfDay(), name, at.step, leader.Name)
	leader.Kill(t)
	_ = at.Close()
	if !r.shortOfVotes {
		r.awaitElection(t)
	}
	leader.Start(t)
	r.done.add(name, 1)
}

func (r *regicide) listen(t *testing.T) (_ <-chan arrival, release func()) {
	t.Helper()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: r.socket})
	testpg.Must(t, err)
	arrivals := make(chan arrival)
	go func() {
		defer close(arrivals)
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			line, _ := bufio.NewReader(conn).ReadString('\n') // empty if it was killed
			pid, step, _ := strings.Cut(strings.TrimSpace(line), " ")
			number, _ := strconv.Atoi(pid)
			arrivals <- arrival{conn, number, step}
		}
	}()
	return arrivals, func() {
		_ = listener.Close()
		for at := range arrivals {
			_ = at.Close()
		}
	}
}
