package test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgmm/internal/pg"
	"pgmm/internal/testpg"
)

// One transaction appends to a table without a key, adds to a counter, overwrites
// a register, places an order of several lines and may cancel another. The
// ledger says what it did, and what it saw.
const chaosSchema = `
	CREATE TABLE ledger (token text, amount int, replaced text, cancelled text);
	CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL DEFAULT 0);
	CREATE TABLE registers (id int PRIMARY KEY, token text);
	CREATE TABLE orders (token text PRIMARY KEY, lines int);
	CREATE TABLE order_lines (token text, line int, PRIMARY KEY (token, line));
	CREATE TABLE migrated (id int PRIMARY KEY, n int);
	CREATE TABLE stock (id serial PRIMARY KEY, n int);
	INSERT INTO stock (n) SELECT generate_series(1, 100);
	INSERT INTO accounts SELECT generate_series(0, 9);
	INSERT INTO registers SELECT generate_series(0, 19);
	CREATE FUNCTION book(new_token text, amount int, target int, lines int, cancel bool) RETURNS void LANGUAGE plpgsql AS $$
	DECLARE
		old text;
	BEGIN
		INSERT INTO orders VALUES (new_token, lines);
		IF cancel THEN
			DELETE FROM orders WHERE token = (SELECT min(token) FROM orders WHERE token > new_token) RETURNING token INTO old;
			DELETE FROM order_lines WHERE token = old;
		END IF;
		INSERT INTO ledger SELECT new_token, amount, token, old FROM registers WHERE id = target FOR UPDATE;
		UPDATE registers SET token = new_token WHERE id = target;
		UPDATE accounts SET balance = balance + amount WHERE id = target % 10;
		INSERT INTO migrated VALUES (target, amount) ON CONFLICT (id) DO UPDATE SET n = excluded.n;
		INSERT INTO order_lines SELECT new_token, generate_series(1, lines);
		-- A database that has left takes writes again, and owes them to nobody.
		IF NOT EXISTS (SELECT FROM pg_replication_slots) THEN
			RAISE read_only_sql_transaction;
		END IF;
	END $$`

// torn says how one snapshot shows a part of a transaction, or is empty.
const torn = `SELECT concat(
	(SELECT 'the counters differ from the ledger by ' || nullif(sum(balance) - (SELECT coalesce(sum(amount), 0) FROM ledger), 0) || '; ' FROM accounts),
	(SELECT format('order %s has %s of %s lines', token, coalesce(found, 0), coalesce(lines, 0))
	 FROM orders FULL JOIN (SELECT token, count(*) AS found FROM order_lines GROUP BY token) l USING (token)
	 WHERE lines IS DISTINCT FROM found LIMIT 1))`

// chaosClients are the applications and operators of one round.
type chaosClients struct {
	random  *rand.Rand
	stop    chan struct{}
	running sync.WaitGroup
	rushes  []chan struct{}
	finish  func()
}

// startClients has every node take writes, and every member be read, until finish.
func (c *chaosCluster) startClients(t *testing.T, random *rand.Rand, cancelOrders bool) *chaosClients {
	clients := &chaosClients{random: fork(random), stop: make(chan struct{})}
	clients.finish = sync.OnceFunc(func() { close(clients.stop); clients.running.Wait() })
	for _, node := range c.everyone() {
		passing := node == c.spare
		rush := make(chan struct{}, 1)
		clients.rushes = append(clients.rushes, rush)
		clients.everyOr(rush, 2500*time.Millisecond, func(r *rand.Rand) {
			for range 1 + r.IntN(6) {
				c.book(t, node, r, cancelOrders, passing)
			}
		})
	}
	for _, node := range c.members {
		clients.every(1200*time.Millisecond, func(*rand.Rand) {
			var part string
			if err := node.DB.QueryRow(t.Context(), torn).Scan(&part); part != "" {
				t.Errorf("%s node %s showed part of a transaction: %s", timeOfDay(), node.Name, part)
			} else if err != nil && !bearable(err) && t.Context().Err() == nil {
				t.Errorf("a read on node %s: %v", node.Name, err)
			}
		})
	}
	return clients
}

// every repeats an action, with pauses of up to the limit.
func (c *chaosClients) every(limit time.Duration, act func(*rand.Rand)) { c.everyOr(nil, limit, act) }

// rush has every node write now, so that a fault meets changes in flight.
func (c *chaosClients) rush() {
	for _, rush := range c.rushes {
		select {
		case rush <- struct{}{}:
		default:
		}
	}
}

func (c *chaosClients) everyOr(wake <-chan struct{}, limit time.Duration, act func(*rand.Rand)) {
	random := fork(c.random)
	c.running.Go(func() {
		for {
			select {
			case <-c.stop:
				return
			case <-wake:
			case <-time.After(upTo(random, limit)):
			}
			act(random)
		}
	})
}

// bearable is all that may happen to an application: its connection breaks, it
// is told to retry, or its server's disk is full.
func bearable(err error) bool {
	const diskFull = "53100"
	code := pg.Code(err)
	return code == "" && !errors.Is(err, context.DeadlineExceeded) ||
		strings.HasPrefix(code, "40") || strings.HasPrefix(code, "57P") ||
		code == diskFull || strings.Contains(err.Error(), "No space left on device") ||
		strings.Contains(err.Error(), "could not write init file") // how a new backend reports a full disk
}

func TestOnlyExpectedErrorsAreBearable(t *testing.T) {
	t.Parallel()
	for err, want := range map[*pgconn.PgError]bool{
		{Code: "53100", Message: `could not extend file "base/16384/17009": wrote only 4096 of 8192 bytes at block 78`}: true,
		{Code: "53200", Message: "out of memory"}:                false,
		{Code: "42601", Message: "syntax error at end of input"}: false,
	} {
		if got := bearable(err); got != want {
			t.Errorf("bearable(%v) = %t, want %t", err, got, want)
		}
	}
}

// book makes one transaction. A passing node may be closed, or lack the tables.
func (c *chaosCluster) book(t *testing.T, node *chaosNode, random *rand.Rand, cancelOrders, passing bool) {
	ctx, cancel := context.WithTimeout(t.Context(), testpg.Patience)
	defer cancel()
	token, lines := fmt.Sprintf("token-%016x", random.Uint64()), 2+random.IntN(3)
	if random.IntN(50) == 0 {
		lines = 600
	}
	_, err := node.DB.Exec(ctx, "SELECT book($1, $2, $3, $4, $5)", token, 1+random.IntN(1000), random.IntN(20), lines, cancelOrders && random.IntN(10) > 0)
	var refusal *pgconn.PgError
	switch {
	case err == nil:
		c.history.record(token, outcome{node.Name, acknowledged})
		return
	case errors.As(err, &refusal) && refusal.Severity == "ERROR":
		c.history.record(token, outcome{node.Name, refused})
	default:
		c.history.record(token, outcome{node.Name, unknown})
	}
	if !bearable(err) && (!passing || !slices.Contains([]string{"25006", "42883", "42P01", "42P10"}, pg.Code(err))) {
		t.Errorf("%s a write on node %s: %v", timeOfDay(), node.Name, err)
	}
}

// migrate runs DDL, which may fail but must end.
func migrate(t *testing.T, node *chaosNode, sql string) error {
	ctx, cancel := context.WithTimeout(t.Context(), 2*testpg.Patience)
	defer cancel()
	_, err := node.DB.Exec(ctx, sql)
	if errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("DDL on node %s hung: %s", node.Name, sql)
	}
	return err
}

func randomDDL(random *rand.Rand) string {
	return fmt.Sprintf(pick(random,
		"ALTER TABLE migrated ADD IF NOT EXISTS c%d int DEFAULT 7",
		"ALTER TABLE migrated DROP IF EXISTS c%d",
		"ALTER TABLE migrated DROP IF EXISTS c%[1]d, ADD c%[1]d float8 DEFAULT random()",
		"CREATE TABLE IF NOT EXISTS made%[1]d (id serial PRIMARY KEY); INSERT INTO made%[1]d DEFAULT VALUES",
		"DROP TABLE IF EXISTS made%d",
	), random.IntN(3))
}

func timeOfDay() string { return time.Now().UTC().Format("15:04:05.000") }
