package test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

var (
	chaosSeed       = flag.Uint64("chaos.seed", 0, "the seed of the faults and writes; default: random")
	chaosFaultCount = flag.Int("chaos.faults", 6, "how many faults to inject")
	chaosNodeCount  = flag.Int("chaos.nodes", 3, "nodes, besides the one that joins and leaves")
)

const faultsPerRound = 10

// One transaction appends to a table without a key, adds to a counter and
// overwrites a register. The ledger says what it did, and what it saw.
const chaosSchema = `
	CREATE TABLE ledger (token text, amount int, replaced text);
	CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL DEFAULT 0);
	CREATE TABLE registers (id int PRIMARY KEY, token text);
	CREATE TABLE migrated (id int PRIMARY KEY, n int);
	INSERT INTO accounts SELECT generate_series(0, 9);
	INSERT INTO registers SELECT generate_series(0, 49);
	CREATE FUNCTION book(new_token text, amount int, target int) RETURNS void LANGUAGE plpgsql AS $$
	BEGIN
		INSERT INTO ledger SELECT new_token, amount, token FROM registers WHERE id = target FOR UPDATE;
		UPDATE registers SET token = new_token WHERE id = target;
		UPDATE accounts SET balance = balance + amount WHERE id = target % 10;
		INSERT INTO migrated VALUES (target, amount) ON CONFLICT (id) DO UPDATE SET n = excluded.n;
	END $$`

const booksDifferBy = "SELECT (SELECT sum(balance) FROM accounts) - (SELECT coalesce(sum(amount), 0) FROM ledger)"

// TestChaos injects faults in rounds while every node writes, DDL runs
// and one more node joins or leaves. After each round the cluster must
// recover by itself, with nothing lost, doubled or left over.
func TestChaos(t *testing.T) {
	t.Parallel()
	seed := *chaosSeed
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("-chaos.seed=%d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	c := testcluster.New(t)
	members := formChaosCluster(t, c)
	history := &chaosHistory{}

	var spare chaosNode
	for round := 0; round*faultsPerRound < *chaosFaultCount; round++ {
		joining := round%2 == 0
		var change func() error
		if joining {
			spare = addChaosNode(t, c, testcluster.NodeOptions{Name: fmt.Sprint("spare", round)})
			donor := members[random.IntN(len(members))]
			change = func() error { return spare.Try(t, "join", donor.links[0].Address()).Err() }
		} else {
			change = func() error { return leaveOnce(t, members[0], spare) }
		}
		history.round(t, members, spare, change, random, min(faultsPerRound, *chaosFaultCount-round*faultsPerRound))
		if !joining {
			c.Forget(spare.Node)
			spare.AwaitRows(t, "SELECT slot_name FROM pg_replication_slots UNION SELECT roname FROM pg_replication_origin UNION SELECT nspname FROM pg_namespace WHERE nspname = 'mm'")
			spare.Stop(t)
			testpg.Must(t, errors.Join(spare.Server.Close(), os.RemoveAll(spare.Server.DataDir())))
		}
		checkRecovery(t, c, round)
		testpg.Must(t, history.check(t, c.Nodes[0]))
	}
	t.Logf("%d faults on %d nodes; %d transactions acknowledged", *chaosFaultCount, len(members), len(history.acknowledged))

	// The checker must notice what is wrong on all nodes alike.
	a, token := c.Nodes[0], history.acknowledged[0]
	for _, plant := range [][2]string{{"INSERT INTO ledger SELECT * FROM ledger WHERE token = $1", "took effect 2 times"}, {"DELETE FROM ledger WHERE token = $1", "took effect 0 times"}} {
		a.Exec(t, plant[0], token)
		if err := history.check(t, a); err == nil || !strings.Contains(err.Error(), token+" "+plant[1]) {
			t.Errorf("after %s the checker found: %v", plant[0], err)
		}
	}
}

func formChaosCluster(t *testing.T, c *testcluster.Cluster) []chaosNode {
	t.Helper()
	ahead, err := localpg.SkewedClock(t.Context(), 200*time.Millisecond, os.Stderr)
	testpg.Must(t, err)
	members := []chaosNode{addChaosNode(t, c, testcluster.NodeOptions{}), addChaosNode(t, c, testcluster.NodeOptions{Postgres: localpg.Options{Env: ahead}})}
	for len(members) < *chaosNodeCount {
		members = append(members, addChaosNode(t, c, testcluster.NodeOptions{}))
	}
	members[0].Exec(t, chaosSchema)
	members[0].Ctl(t, "init")
	for _, node := range members[1:] {
		node.Ctl(t, "join", members[0].links[0].Address())
	}
	members[0].Ctl(t, "table", "counter", "accounts", "balance")
	return members
}

// leaveOnce counts a leave whose answer was lost as done.
func leaveOnce(t *testing.T, member, leaver chaosNode) error {
	err := member.Try(t, "leave", leaver.Name, "--yes").Err()
	if status := member.Try(t, "--json", "status"); err != nil && status.Code == 0 && !strings.Contains(status.Stdout, `"`+leaver.Name+`"`) {
		return nil
	}
	return err
}

// chaosHistory is what the clients were told.
type chaosHistory struct {
	mu           sync.Mutex
	acknowledged []string
}

func (h *chaosHistory) round(t *testing.T, members []chaosNode, spare chaosNode, change func() error, random *rand.Rand, faults int) {
	t.Helper()
	var clients sync.WaitGroup
	stop := make(chan struct{})
	finish := sync.OnceFunc(func() { close(stop); clients.Wait() })
	defer finish()
	every := func(interval time.Duration, step func(*rand.Rand)) {
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		clients.Go(func() {
			for {
				select {
				case <-stop:
					return
				case <-time.After(interval):
					step(own)
				}
			}
		})
	}
	for _, node := range members {
		every(20*time.Millisecond, func(r *rand.Rand) { h.book(t, node, r) })
		every(250*time.Millisecond, func(*rand.Rand) {
			difference := 0
			if err := node.DB.QueryRow(t.Context(), booksDifferBy).Scan(&difference); err == nil && difference != 0 {
				t.Errorf("node %s showed part of a transaction: its books differ by %d", node.Name, difference)
			}
		})
	}
	every(time.Second, func(r *rand.Rand) { migrate(t, members[r.IntN(len(members))], r) })
	// Under faults a join or leave may fail. Given again, it must succeed.
	changed := false
	every(500*time.Millisecond, func(*rand.Rand) { changed = changed || change() == nil })
	strike(t, append(slices.Clone(members), spare), random, faults)
	finish()
	if !changed {
		testpg.EventuallyNil(t, "the join or leave to succeed once the faults are over", change)
	}
}

func (h *chaosHistory) book(t *testing.T, node chaosNode, random *rand.Rand) {
	ctx, cancel := context.WithTimeout(t.Context(), testpg.Patience)
	defer cancel()
	token := fmt.Sprintf("token-%016x", random.Uint64())
	_, err := node.DB.Exec(ctx, "SELECT book($1, $2, $3)", token, 1+random.IntN(1000), random.IntN(50))
	// Connections break, and a writer may be told to retry. Nothing else may happen to it.
	switch code := pg.Code(err); {
	case err == nil:
		h.mu.Lock()
		defer h.mu.Unlock()
		h.acknowledged = append(h.acknowledged, token)
	case errors.Is(err, context.DeadlineExceeded), code != "" && !strings.HasPrefix(code, "40") && !strings.HasPrefix(code, "57P"):
		t.Errorf("a write on node %s: %v", node.Name, err)
	}
}

// migrate runs additive or fenced DDL, which may fail but never on some nodes only.
func migrate(t *testing.T, node chaosNode, random *rand.Rand) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*testpg.Patience)
	defer cancel()
	statement := []string{"ALTER TABLE migrated ADD IF NOT EXISTS c%d int DEFAULT 7", "ALTER TABLE migrated DROP IF EXISTS c%d"}[random.IntN(2)]
	if _, err := node.DB.Exec(ctx, fmt.Sprintf(statement, random.IntN(3))); errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("DDL on node %s hung", node.Name)
	}
}

func checkRecovery(t *testing.T, c *testcluster.Cluster, round int) {
	t.Helper()
	c.WaitHealthy(t)
	// This needs the DDL turn and a fence, so neither is still held.
	testpg.EventuallyNil(t, "fenced DDL to work", func() error {
		_, err := c.Nodes[round%len(c.Nodes)].DB.Exec(t.Context(), "ALTER TABLE migrated ADD probe int; ALTER TABLE migrated DROP probe")
		return err
	})
	c.Converge(t)
	c.EqualSchemas(t)
	for _, node := range c.Nodes {
		node.AwaitRows(t, `SELECT (SELECT count(*) FROM pg_replication_slots), (SELECT count(*) FROM pg_replication_origin), (SELECT count(*) FROM pg_locks WHERE NOT granted)`,
			fmt.Sprintf("%d|%[1]d|0", len(c.Nodes)-1))
	}
}

// check judges one node against what the clients were told.
func (h *chaosHistory) check(t *testing.T, node *testcluster.Node) error {
	t.Helper()
	var found []error
	times := map[string]int{}
	for _, token := range h.acknowledged {
		times[token] = 0
	}
	for _, token := range node.Rows(t, "SELECT token FROM ledger") {
		times[token]++
	}
	for token, count := range times {
		if count != 1 {
			found = append(found, fmt.Errorf("%s took effect %d times", token, count))
		}
	}
	if difference := node.Int(t, booksDifferBy); difference != 0 {
		found = append(found, fmt.Errorf("the counters differ from the ledger by %d", difference))
	}
	for _, token := range node.Rows(t, `SELECT token FROM ledger EXCEPT SELECT replaced FROM ledger EXCEPT SELECT token FROM registers
		EXCEPT SELECT loser_row ->> 'token' FROM mm.conflicts WHERE table_name = 'registers'`) {
		found = append(found, fmt.Errorf("%s vanished from its register and is not in the conflict log", token))
	}
	return errors.Join(found[:min(len(found), 10)]...)
}
