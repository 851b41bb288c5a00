package test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// fenceSchema is a small bank. Each transaction writes to all three tables, in this order.
const fenceSchema = `
	CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL DEFAULT 0);
	CREATE TABLE branches (id int PRIMARY KEY, touched int);
	CREATE TABLE ledger (id bigserial PRIMARY KEY, delta int);
	INSERT INTO accounts SELECT generate_series(1, 50); INSERT INTO branches VALUES (1)`

// fenceLoad is applications that write on every node until stopped.
type fenceLoad struct {
	committed, retried atomic.Int64
	cancel             context.CancelFunc
	running            sync.WaitGroup
}

// startFenceLoad fails the test if an application gets any error but 40001.
func startFenceLoad(t *testing.T, nodes []*testcluster.Node, transaction func(*rand.Rand) string) *fenceLoad {
	t.Helper()
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	ctx, cancel := context.WithCancel(t.Context())
	load := &fenceLoad{cancel: cancel}
	for client := range 2 * len(nodes) {
		conn, random := nodes[client/2].Connect(t), rand.New(rand.NewPCG(seed, uint64(client)))
		t.Cleanup(load.stop) // before the connection is closed
		load.running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(40 * time.Millisecond) {
				switch _, err := conn.Exec(context.WithoutCancel(ctx), transaction(random)); {
				case err == nil:
					load.committed.Add(1)
				case pg.Code(err) == "40001":
					load.retried.Add(1)
				default:
					t.Errorf("an application on node %s: %s", nodes[client/2].Name, ddlErrorText(err))
					return
				}
			}
		})
	}
	return load
}

// flow returns once every client has had time for another transaction.
func (l *fenceLoad) flow(t *testing.T) {
	t.Helper()
	before := l.committed.Load()
	testpg.Eventually(t, "applications to write", func() bool { return l.committed.Load() > before+6 })
}

func (l *fenceLoad) stop() {
	l.cancel()
	l.running.Wait()
}

func fenceTransfer(random *rand.Rand) string {
	return fmt.Sprintf(`UPDATE accounts SET balance = balance + %d WHERE id = %d; UPDATE branches SET touched = %[2]d;
		INSERT INTO ledger (delta) VALUES (%[1]d)`, random.IntN(100), 1+random.IntN(50))
}

// fenceAsync runs SQL in the background and returns where its error will be.
func fenceAsync(t *testing.T, conn *pgx.Conn, sql string) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := conn.Exec(t.Context(), sql)
		done <- err
	}()
	return done
}

func fenceAwaitBlocked(t *testing.T, n *testcluster.Node, conn *pgx.Conn) {
	t.Helper()
	n.AwaitRows(t, fmt.Sprintf("SELECT pg_blocking_pids(%d) <> '{}'", conn.PgConn().PID()), "t")
}

func TestFence(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Schema: fenceSchema + `;
		CREATE TABLE stock (id int PRIMARY KEY, n int NOT NULL); INSERT INTO stock VALUES (1, 86), (2, 0), (3, 0);
		CREATE TABLE unfit (id int PRIMARY KEY, maybe int, word text NOT NULL, checked int NOT NULL CHECK (checked > 0),
			base int NOT NULL, twice int GENERATED ALWAYS AS (2 * base) STORED, code int UNIQUE);
		CREATE TABLE bag (n int NOT NULL)`})
	a, b, third := c.ABC()

	t.Run("a table that does not qualify for counters is refused with each reason", func(t *testing.T) {
		said := a.CtlFails(t, "table", "counter", "unfit", "id", "maybe", "word", "checked", "base", "twice", "absent") +
			a.CtlFails(t, "table", "counter", "bag", "n") + a.CtlFails(t, "table", "counter", "nowhere", "n")
		for _, reason := range []string{
			"id is in the key", "maybe may be NULL", "word has type text", "checked is in the CHECK", "base is used by the generated",
			"twice is generated", "absent does not exist", "unfit_code_key is a second unique", "no primary key", `"public.nowhere" does not exist`,
		} {
			if !strings.Contains(said, reason) {
				t.Errorf("%q is missing from:\n%s", reason, said)
			}
		}
		c.WantRows(t, "SELECT count(*) FROM mm.tables WHERE counters <> '{}'", "0")
	})

	t.Run("concurrent increments add up", func(t *testing.T) {
		b.Ctl(t, "table", "counter", "stock", "n")
		a.Pause(t)
		b.Pause(t)
		a.Exec(t, "UPDATE stock SET n = n + 10 WHERE id = 1")
		b.Exec(t, "UPDATE stock SET n = n + 5 WHERE id = 1")
		a.Resume(t)
		b.Resume(t)
		c.Wait(t)
		c.WantRows(t, "SELECT n FROM stock WHERE id = 1", "101")
	})

	t.Run("counter rows are removed only under a fence", func(t *testing.T) {
		conn := third.Connect(t)
		for _, sql := range []string{"DELETE FROM stock WHERE id = 2", "UPDATE stock SET id = 4 WHERE id = 1", "TRUNCATE stock"} {
			_, err := conn.Exec(t.Context(), sql)
			ddlWantError(t, err, "0A000", "mm.fence('public.stock')")
		}
		testpg.Exec(t, conn, "SELECT mm.fence('stock'); DELETE FROM stock WHERE id = 2; UPDATE stock SET id = 4 WHERE id = 1")
		c.Wait(t)
		c.WantRows(t, "TABLE stock ORDER BY id", "3|0", "4|101")
		testpg.Exec(t, conn, "SELECT mm.fence('stock'); TRUNCATE stock; INSERT INTO stock VALUES (4, 1)")
		c.Wait(t)
		c.WantRows(t, "TABLE stock", "4|1")
	})

	t.Run("counters follow DDL", func(t *testing.T) {
		_, err := a.Connect(t).Exec(t.Context(), "ALTER TABLE stock ADD CHECK (n >= 0)")
		ddlWantError(t, err, "0A000", "n is in the CHECK")
		a.Exec(t, `ALTER TABLE stock RENAME n TO "how many";
			CREATE TABLE hits (day int PRIMARY KEY, n int NOT NULL) PARTITION BY LIST (day); CREATE TABLE hits_1 PARTITION OF hits FOR VALUES IN (1)`)
		b.Ctl(t, "table", "counter", "hits", "n")
		third.Exec(t, "CREATE TABLE hits_2 PARTITION OF hits FOR VALUES IN (2)")
		c.Wait(t)
		const counters = "SELECT rel, counters FROM mm.tables WHERE counters <> '{}' ORDER BY rel::text"
		c.WantRows(t, counters, "hits_1|{n}", "hits_2|{n}", `stock|{"how many"}`)
		a.Ctl(t, "table", "counter", "--remove", "hits", "n")
		c.WantRows(t, counters, `stock|{"how many"}`)
	})

	for _, end := range []string{"COMMIT", "ROLLBACK"} {
		t.Run("writers wait for a fence and go on at "+end, func(t *testing.T) {
			author := a.Connect(t)
			testpg.Exec(t, author, "BEGIN; SELECT mm.fence('bag')")
			var writes []<-chan error
			for _, n := range []*testcluster.Node{a, b} {
				conn := n.Connect(t)
				writes = append(writes, fenceAsync(t, conn, "INSERT INTO bag VALUES (1)"))
				fenceAwaitBlocked(t, n, conn)
			}
			c.WantRows(t, "SELECT count(*) FROM bag", "0")
			testpg.Exec(t, author, end)
			for _, done := range writes {
				testpg.Must(t, <-done)
			}
			c.Wait(t)
			c.WantRows(t, "SELECT count(*) FROM bag", "2")
			a.Exec(t, "DELETE FROM bag")
			c.Wait(t)
		})
	}

	t.Run("a fence waits for an open writer and applies what it wrote", func(t *testing.T) {
		writer, author := b.Connect(t), a.Connect(t)
		testpg.Exec(t, writer, "BEGIN; INSERT INTO bag VALUES (-1)")
		done := fenceAsync(t, author, "ALTER TABLE bag ADD CHECK (n > 0)")
		b.AwaitRows(t, "SELECT count(*) FROM pg_locks WHERE relation = 'bag'::regclass AND NOT granted", "1")
		testpg.Exec(t, writer, "COMMIT")
		ddlWantError(t, <-done, "23514", "violated by some row")
	})

	t.Run("additive DDL does not fail a peer's open transaction", func(t *testing.T) {
		writer := b.Connect(t)
		testpg.Exec(t, writer, "BEGIN; INSERT INTO bag VALUES (1)")
		a.Session(t, "BEGIN; ALTER TABLE bag ADD tag text DEFAULT 'old'; COMMIT")
		testpg.Exec(t, writer, "INSERT INTO bag VALUES (2); COMMIT")
		c.Wait(t)
		c.WantRows(t, "TABLE bag ORDER BY n", "-1|old", "1|old", "2|old")
	})

	t.Run("a late fence that the author's own locks block raises 40001", func(t *testing.T) {
		author := a.Connect(t)
		testpg.Exec(t, author, "BEGIN; UPDATE branches SET touched = 1")
		b.Exec(t, "UPDATE branches SET touched = 2")
		_, err := author.Exec(t.Context(), "ALTER TABLE branches ALTER touched SET NOT NULL")
		ddlWantError(t, err, "40001", "mm.fence")
		testpg.Exec(t, author, "ROLLBACK")
	})

	t.Run("fenced DDL under load loses no write", func(t *testing.T) {
		a.Ctl(t, "table", "counter", "accounts", "balance")
		load := startFenceLoad(t, c.Nodes, fenceTransfer)
		for i, statements := range [][]string{
			{"ALTER TABLE ledger ADD CHECK (delta >= 0)"},
			{"ALTER TABLE accounts ALTER balance TYPE bigint"},
			{"BEGIN", "ALTER TABLE ledger ADD kind text DEFAULT 'new'", "UPDATE ledger SET kind = 'old'", "ALTER TABLE ledger ALTER kind SET NOT NULL", "COMMIT"},
			{"ALTER TABLE ledger ADD token uuid DEFAULT gen_random_uuid() UNIQUE"},
			{"BEGIN", "ALTER TABLE ledger DROP token", "ALTER TABLE branches ADD note text", "ALTER TABLE accounts ADD UNIQUE (id), DROP CONSTRAINT accounts_pkey", "COMMIT"},
			{"CREATE TABLE audit (n bigint); UPDATE branches SET note = 'x'; ALTER TABLE branches ALTER note SET NOT NULL"},
		} {
			load.flow(t)
			author := c.Nodes[i%len(c.Nodes)].Connect(t)
			for _, sql := range statements {
				testpg.Exec(t, author, sql)
			}
		}
		load.flow(t)
		load.stop()
		t.Logf("%d transactions committed, %d got 40001", load.committed.Load(), load.retried.Load())
		c.Converge(t)
		c.WantRows(t, "SELECT count(*), sum(delta) = (SELECT sum(balance) FROM accounts) FROM ledger", fmt.Sprintf("%d|t", load.committed.Load()))
	})
	ddlWantNothingHeld(t, c)
}
