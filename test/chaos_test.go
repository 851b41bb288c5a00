package test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"pgmm/internal/testpg"
)

var (
	chaosFaultCount = flag.Int("chaos.faults", 6, "how many faults to inject")
	chaosLong       = flag.Bool("chaos.long", false, "kill the leader at every step of join, leave and DDL, and wait out silent connections")
	chaosNodeCounts = flag.String("chaos.nodes", "3", "each cluster's nodes in turn, besides the one that joins and leaves, such as '3 5'")
)

const (
	faultsPerRound   = 21
	faultsPerCluster = 6 * faultsPerRound
)

func chaosSizes(t *testing.T) (sizes []int) {
	t.Helper()
	for field := range strings.SplitSeq(*chaosNodeCounts, " ") {
		nodes, err := strconv.Atoi(field)
		if err != nil || nodes < 3 {
			t.Fatalf("-chaos.nodes=%q: want numbers of 3 or more", *chaosNodeCounts)
		}
		sizes = append(sizes, nodes)
	}
	return sizes
}

// tally counts what a run did.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (y *tally) add(what string, n int) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if y.counts == nil {
		y.counts = map[string]int{}
	}
	y.counts[what] += n
}

func (y *tally) String() string {
	var text strings.Builder
	for _, what := range slices.Sorted(maps.Keys(y.counts)) {
		fmt.Fprintf(&text, "\n%7d %s", y.counts[what], what)
	}
	return text.String()
}

// TestChaos injects faults in rounds while every node writes, DDL and resyncs
// run, and one more node joins or leaves. After each round the cluster must
// recover by itself, with nothing lost, doubled or left over. A long run is
// spread over clusters, of which -parallel run at once.
func TestChaos(t *testing.T) {
	t.Parallel()
	first, sizes, total := chaosSeed(), chaosSizes(t), &tally{}
	t.Cleanup(func() { t.Logf("in the clusters that passed:%s", total) })
	for i := 0; i*faultsPerCluster < *chaosFaultCount; i++ {
		nodes := sizes[i%len(sizes)]
		seed, faults := first+uint64(i), min(faultsPerCluster, *chaosFaultCount-i*faultsPerCluster)
		t.Run(fmt.Sprint("cluster", i), func(t *testing.T) {
			t.Parallel()
			t.Logf("to repeat: make chaos SEED=%d NODES=%d FAULTS=%d", seed, nodes, faults)
			own := &tally{}
			t.Cleanup(func() { // runs after the cluster's, which reads the logs
				for what, n := range own.counts {
					if !t.Failed() {
						total.add(what, n)
					}
				}
			})
			runChaos(t, rand.New(rand.NewPCG(seed, 0)), nodes, faults, own)
		})
	}
}

// A roundPlan says what an operator does in a round, besides DDL.
type roundPlan struct {
	faults int
	// change joins a spare or, if there is one, removes it.
	change, resync bool
	// A clock that steps back can put versions out of order, so its round has no deletes and no resync by version.
	clockStepsBack bool
}

// DDL waits for the others, so some rounds have only one of them.
var roundPlans = []roundPlan{{change: true, resync: true}, {resync: true}, {change: true}, {change: true}, {resync: true}, {change: true, resync: true}}

func runChaos(t *testing.T, random *rand.Rand, nodes, faults int, done *tally) {
	c := formChaosCluster(t, nodes)
	clockRound := random.IntN(len(roundPlans))
	for round := 0; round*faultsPerRound < faults && !t.Failed(); round++ {
		plan := roundPlans[round]
		plan.faults, plan.clockStepsBack = min(faultsPerRound, faults-round*faultsPerRound), round == clockRound
		c.round(t, random, plan, done)
	}
	done.add(fmt.Sprintf("faults on %d nodes", nodes), faults)
	done.add("transactions acknowledged", c.history.count(acknowledged))
	if !t.Failed() {
		c.checkTheChecker(t)
	}
}

// An errand is an operator's command. It may fail under faults, and must succeed once they are over.
type errand struct {
	name string
	try  func() error
	done bool
}

func (c *chaosCluster) round(t *testing.T, random *rand.Rand, plan roundPlan, done *tally) {
	t.Helper()
	joining, leaving := plan.change && c.spare == nil, plan.change && c.spare != nil
	if joining {
		c.addSpare(t)
	}
	spare, member, victims := c.spare, pick(random, c.members...), c.everyone()
	forced := leaving && random.IntN(3) == 0
	var errands []*errand
	switch {
	case joining:
		errands = append(errands, &errand{name: "joins", try: func() error { return spare.join(t, member) }})
	case forced:
		victims = c.members
		die := sync.OnceFunc(func() { spare.Kill(t); spare.Server.Kill() })
		errands = append(errands, &errand{name: "leaves by force", try: func() error { die(); return member.remove(t, spare, "--force") }})
	case leaving:
		errands = append(errands, &errand{name: "leaves", try: func() error { return member.remove(t, spare) }})
	}
	if plan.resync {
		errands = append(errands, c.planResync(t, random, member, joining, plan.clockStepsBack))
	}
	var stepBack *chaosNode
	if plan.clockStepsBack {
		stepBack = c.members[1]
	}

	clients := c.startClients(t, random, !plan.clockStepsBack)
	defer clients.finish()
	clients.every(3*time.Second, func(r *rand.Rand) {
		if migrate(t, pick(r, c.members...), randomDDL(r)) == nil {
			done.add("DDL transactions", 1)
		}
	})
	for _, e := range errands {
		begin := time.Now().Add(upTo(random, time.Duration(plan.faults)*300*time.Millisecond))
		clients.every(time.Second, func(*rand.Rand) {
			if !e.done && time.Now().After(begin) {
				_ = e.attempt(t) // it is tried again
			}
		})
	}
	strike(t, clients, victims, random, plan.faults, stepBack, func(fault string) { done.add("fault: "+fault, 1) })
	clients.finish()
	for _, e := range errands {
		if !e.done {
			testpg.EventuallyNil(t, e.name+" to succeed once the faults are over", func() error { return e.attempt(t) })
		}
		done.add(e.name, 1)
	}

	if forced {
		c.history.lose(spare.Name)
	}
	if leaving {
		c.dropSpare(t, !forced)
	}
	if plan.clockStepsBack && c.answerClockStep(t) {
		done.add("repairs after a clock stepped back", 1)
	}
	c.checkRecovery(t, member)
	t.Logf("%s the round is clean", timeOfDay())
}

func (e *errand) attempt(t *testing.T) error {
	began, err := timeOfDay(), e.try()
	if e.done = err == nil; e.done {
		t.Logf("%s %s: done, by an attempt begun at %s", timeOfDay(), e.name, began)
	}
	return err
}

// planResync picks a table that is being written to, or damages one that is not.
func (c *chaosCluster) planResync(t *testing.T, random *rand.Rand, joinDonor *chaosNode, joining, fencedOnly bool) *errand {
	t.Helper()
	order := random.Perm(len(c.members))
	target, donor := c.members[order[0]], c.members[order[1]]
	table := pick(random, "ledger", "accounts")
	if !fencedOnly {
		table = pick(random, table, table, "registers", "orders", "order_lines", "stock")
	}
	if table == "stock" {
		if joining && target == joinDonor { // the spare would copy the damage
			target, donor = donor, target
		}
		damage(t, target.Node, "DELETE FROM stock WHERE id < 10; UPDATE stock SET n = 0 WHERE id > 90; INSERT INTO stock VALUES (-1, 1)")
	}
	t.Logf("%s resync of %s on %s from %s", timeOfDay(), table, target.Name, donor.Name)
	return &errand{name: "resyncs", try: func() error { return target.Try(t, "resync", table, "--from", donor.Name).Err() }}
}

// TestChaosStrandedConnections silences every connection between nodes for good.
// Nothing closes and keepalives are answered, so only the nodes' own timeouts can tell.
func TestChaosStrandedConnections(t *testing.T) {
	t.Parallel()
	if !*chaosLong {
		t.Skip("it waits half a minute; make chaos runs it")
	}
	seed := chaosSeed()
	t.Logf("-chaos.seed=%d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	c := formChaosCluster(t, 3)
	clients := c.startClients(t, random, true)
	defer clients.finish()
	clients.rush()
	for _, node := range c.members {
		node.links[0].Strand()
		node.links[1].Strand()
	}
	for _, node := range c.members {
		node.Exec(t, "INSERT INTO migrated VALUES ($1, 0)", -node.Port())
	}
	for _, node := range c.members {
		node.AwaitRows(t, "SELECT count(*) FROM migrated WHERE id < 0", "3")
		wantText(t, node.Log(t), "has been silent")
	}
	clients.finish()
	c.checkRecovery(t, c.members[0])
}
