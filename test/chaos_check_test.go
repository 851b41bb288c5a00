package test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"pgmm/internal/devcluster"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

type answer int

const (
	unknown answer = iota // the connection broke, or the node was then lost for good
	acknowledged
	refused
)

type outcome struct {
	node   string
	answer answer
}

// chaosHistory is what the clients were told of each token.
type chaosHistory struct {
	mu   sync.Mutex
	told map[string]outcome
	// checked are the tokens that every node has been seen to hold.
	checked map[string]bool
}

func newChaosHistory() *chaosHistory {
	return &chaosHistory{told: map[string]outcome{}, checked: map[string]bool{}}
}

func (h *chaosHistory) record(token string, o outcome) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.told[token] = o
}

func (h *chaosHistory) count(wanted answer) (n int) {
	for _, o := range h.told {
		if o.answer == wanted {
			n++
		}
	}
	return n
}

// lose allows for the last writes of a node that is gone for good, which may have reached no peer.
func (h *chaosHistory) lose(node string) {
	for token, o := range h.told {
		if o == (outcome{node, acknowledged}) && !h.checked[token] {
			h.told[token] = outcome{node, unknown}
		}
	}
}

// check judges one node against what the clients were told.
func (h *chaosHistory) check(t *testing.T, node *testcluster.Node) error {
	t.Helper()
	var found []error
	times := map[string]int{}
	for _, token := range node.Rows(t, "SELECT token FROM ledger") {
		times[token]++
		if _, ok := h.told[token]; !ok {
			found = append(found, fmt.Errorf("%s was written by nobody", token))
		}
	}
	for token, o := range h.told {
		n, due := times[token], o.answer == acknowledged || h.checked[token]
		if n > 1 || n == 0 && due || n == 1 && o.answer == refused {
			found = append(found, fmt.Errorf("%s took effect %d times; node %s had answered %s", token, n, o.node, []string{"nothing", "yes", "no"}[o.answer]))
		}
		h.checked[token] = h.checked[token] || n > 0
	}
	for _, complaint := range node.Rows(t, `
		SELECT * FROM (`+torn+`) t(part) WHERE part <> ''
		UNION ALL SELECT token || ' vanished from its register and is not in the conflict log' FROM (
			SELECT token FROM ledger EXCEPT SELECT replaced FROM ledger EXCEPT SELECT token FROM registers
			EXCEPT SELECT loser_row ->> 'token' FROM mm.conflicts WHERE table_name = 'registers') t
		UNION ALL SELECT coalesce('order ' || due.token || ' is missing', 'order ' || orders.token || ' should be gone')
			FROM (SELECT token FROM ledger EXCEPT SELECT cancelled FROM ledger) due FULL JOIN orders ON orders.token = due.token
			WHERE due.token IS NULL OR orders.token IS NULL
		UNION ALL SELECT 'the stock is damaged' FROM stock HAVING count(*) <> 100 OR sum(n) <> 5050`) {
		found = append(found, errors.New(complaint))
	}
	return errors.Join(found...)
}

// leftovers lists what a node at rest must not hold. $1 is how many peers it has.
const leftovers = `
	SELECT 'slots: ' || string_agg(slot_name, ' ') FROM pg_replication_slots HAVING count(*) <> $1
	UNION ALL SELECT 'origins: ' || string_agg(roname, ' ') FROM pg_replication_origin HAVING count(*) <> $1
	UNION ALL SELECT format('a lock of %s: %s', application_name, query) FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE NOT granted OR application_name = 'pgmm fence' AND locktype IN ('advisory', 'relation')
	UNION ALL SELECT format('an open transaction of %s: %s', application_name, query) FROM pg_stat_activity WHERE state LIKE 'idle in%'
	UNION ALL SELECT 'a fence' FROM mm.held
	UNION ALL SELECT 'closed to writes' FROM mm.closed
	UNION ALL SELECT 'pruning is held' FROM mm.settled WHERE held`

func leftOver(t *testing.T, node *testcluster.Node, peers int) error {
	t.Helper()
	if left := node.Rows(t, leftovers, peers); len(left) > 0 {
		return fmt.Errorf("node %s: %s", node.Name, strings.Join(left, "\n"))
	}
	return nil
}

// checkRecovery demands that the cluster gets well by itself, with nothing lost, doubled or left over.
func (c *chaosCluster) checkRecovery(t *testing.T, author *chaosNode) {
	t.Helper()
	c.WaitHealthy(t)
	for _, node := range c.Nodes {
		testpg.EventuallyNil(t, "nothing to be left over", func() error { return leftOver(t, node, len(c.Nodes)-1) })
	}
	// This needs the DDL turn and a fence, so neither is still held.
	testpg.EventuallyNil(t, "fenced DDL to work", func() error {
		return migrate(t, author, "ALTER TABLE migrated ADD probe int; ALTER TABLE migrated DROP probe")
	})
	c.Converge(t)
	c.EqualSchemas(t)
	if err := c.history.check(t, author.Node); err != nil {
		t.Fatalf("%.3000v", err)
	}
}

// answerClockStep does what status asks after a clock stepped back. Rows may
// differ only if status has said so, and only in tables that nodes overwrite.
func (c *chaosCluster) answerClockStep(t *testing.T) (repaired bool) {
	t.Helper()
	a := c.Nodes[0]
	c.Wait(t)
	c.Equal(t, "ledger", "accounts", "orders", "order_lines")
	var differences error
	for _, node := range c.Nodes[1:] {
		differences = errors.Join(differences, devcluster.CompareRows(t.Context(), a.DSN, node.DSN, "registers", "migrated"))
	}
	if differences != nil {
		awaitStatusText(t, a, "its server's clock stepped backward")
		testpg.EventuallyNil(t, "a repair", func() error { return a.Try(t, "repair", "--yes").Err() })
	}
	testpg.EventuallyNil(t, "a verify to clear the report of the step", func() error {
		return errors.Join(a.Try(t, "verify").Err(), a.Try(t, "status").Err())
	})
	return differences != nil
}

// checkTheChecker plants faults that all nodes share, so that no comparison of nodes could find them.
func (c *chaosCluster) checkTheChecker(t *testing.T) {
	t.Helper()
	a := c.Nodes[0]
	token := a.Rows(t, "SELECT min(token) FROM orders")[0]
	for _, plant := range []struct{ sql, complaint string }{
		{"DELETE FROM order_lines WHERE token = $1 AND line = 1", "order " + token + " has"},
		{"DELETE FROM orders WHERE token = $1", "order " + token + " is missing"},
		{"UPDATE registers SET token = $1", "vanished from its register"},
		{"INSERT INTO ledger SELECT * FROM ledger WHERE token = $1", token + " took effect 2 times"},
		{"DELETE FROM ledger WHERE token = $1", token + " took effect 0 times"},
	} {
		a.Exec(t, plant.sql, token)
		if err := c.history.check(t, a); err == nil || !strings.Contains(err.Error(), plant.complaint) {
			t.Errorf("after %s the checker found: %.3000v", plant.sql, err)
		}
	}
	a.Exec(t, "SELECT pg_replication_origin_create('planted')")
	if err := leftOver(t, a, len(c.Nodes)-1); err == nil || !strings.Contains(err.Error(), "planted") {
		t.Errorf("with an origin too many the checker found: %v", err)
	}
}
