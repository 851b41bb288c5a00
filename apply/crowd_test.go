package apply_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"pgmm/apply"
	"pgmm/internal/pg"
	"pgmm/internal/testpg"
)

const crowdTables = `
	CREATE TABLE first (id int PRIMARY KEY, n int, note text); INSERT INTO first SELECT generate_series(1, %d), 0;
	CREATE TABLE second (LIKE first INCLUDING ALL); INSERT INTO second TABLE first; CREATE TABLE done ()`

// keepWriting repeats a transaction on a node until table done has a row. It tries again after a deadlock.
func (r *rig) keepWriting(node int, declare, body string) (wait func()) {
	conn, ended := testpg.Connect(r.t, r.nodes[node].dsn), make(chan error, 1)
	testpg.Exec(r.t, conn, `SET synchronous_commit = off`)
	sql := fmt.Sprintf(`DO $$ DECLARE %s BEGIN WHILE NOT EXISTS (TABLE done) LOOP %s; COMMIT; END LOOP; END $$`, declare, body)
	r.t.Cleanup(background(func(ctx context.Context) {
		_, err := conn.Exec(ctx, sql)
		for pg.Code(err) == pg.DeadlockDetected {
			_, err = conn.Exec(ctx, sql)
		}
		ended <- err
	}))
	return func() { testpg.Must(r.t, <-ended) }
}

// deliverWithoutStalling runs a link until table done has a row.
func (r *rig) deliverWithoutStalling(from, to int) {
	r.t.Helper()
	w, stop := r.start(from, to)
	defer stop()
	testpg.Eventually(r.t, "the transaction to arrive", func() bool {
		if status := w.Status(); status.State == apply.Stalled {
			r.t.Fatal(status.Problem)
		}
		return testpg.Value[bool](r.t, r.nodes[to].app, `SELECT EXISTS (TABLE done)`)
	})
}

// Each writer holds a row ahead of the worker while it waits for one behind.
func TestABulkUpdateGetsPastWritersThatNeverRest(t *testing.T) {
	t.Parallel()
	const (
		writers       = 8
		both          = `UPDATE first SET note = 'bulk'; UPDATE second SET note = 'bulk'`
		firstToSecond = `UPDATE first SET n = n + 1 WHERE id = high; PAUSE; UPDATE second SET n = n + 1 WHERE id = low`
		secondToFirst = `UPDATE second SET n = n + 1 WHERE id = high; PAUSE; UPDATE first SET n = n + 1 WHERE id = low`
	)
	for name, c := range map[string]struct {
		rows   int
		bulk   string
		bodies []string
	}{
		"whole":           {20_000, `UPDATE first SET note = 'bulk'`, []string{strings.ReplaceAll(firstToSecond, "second", "first")}},
		"in parts":        {60_000, `UPDATE first SET note = 'bulk'`, []string{`PERFORM FROM first WHERE id = high FOR UPDATE; PAUSE; UPDATE first SET n = n + 1 WHERE id = low`}},
		"in two tables":   {30_000, both, []string{secondToFirst}},
		"in either order": {5_000, both, []string{firstToSecond, secondToFirst}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2, fmt.Sprintf(crowdTables, c.rows))
			r.exec(0, c.bulk+`; INSERT INTO done DEFAULT VALUES`)
			var waits []func()
			for i := range writers {
				body := strings.Replace(c.bodies[i%len(c.bodies)], "PAUSE", "PERFORM pg_sleep(0.005)", 1)
				waits = append(waits, r.keepWriting(1, fmt.Sprintf(`low int := 1 + %d; high int := %d - low;`, i, c.rows), body))
			}
			r.await(1, "all to write", fmt.Sprintf(`SELECT count(DISTINCT id) = %d FROM (TABLE first UNION ALL TABLE second) t WHERE id <= %[1]d AND n > 0`, writers))
			r.deliver(0, 1)
			for _, wait := range waits {
				wait()
			}
			r.deliver(1, 0)
			r.wantEqual("first", "second")
		})
	}
}

func TestABulkUpdateWithoutAKeyGetsPastRowsThatKeepChanging(t *testing.T) {
	r := newRig(t, 2, `CREATE TABLE bag (id int, n int, note text); CREATE INDEX ON bag (id); CREATE TABLE done ();
		INSERT INTO bag SELECT generate_series(1, 10000), 0`)
	r.exec(0, `UPDATE bag SET note = 'bulk'; INSERT INTO done DEFAULT VALUES`)
	wait := r.keepWriting(1, `i int := 0;`, `i := i % 10000 + 1; UPDATE bag SET n = 0 WHERE id = i; PERFORM pg_sleep(0.001)`)
	r.await(1, "it to write", `SELECT count(DISTINCT xmin::text) > 1 FROM bag`)
	r.deliverWithoutStalling(0, 1)
	wait()
	testpg.WantRows(t, r.nodes[1].app, `SELECT count(*) FROM bag WHERE note = 'bulk'`, "10000")
}

func TestALargeTransactionGetsPastAWorkerWithoutHoldingUpWriters(t *testing.T) {
	r := newRig(t, 3, fmt.Sprintf(crowdTables, 100_000))
	r.exec(0, `UPDATE second SET note = 'bulk'; UPDATE first SET note = 'last' WHERE id = 1; INSERT INTO done DEFAULT VALUES`)
	r.keepWriting(2, ``, `UPDATE first SET n = n + 1 WHERE id = 2; UPDATE second SET n = n + 1 WHERE id = 2; PERFORM pg_sleep(0.01)`)
	r.start(2, 1)
	r.await(1, "the other link to flow", `SELECT n > 0 FROM first WHERE id = 2`)
	testpg.Exec(t, testpg.Connect(t, r.nodes[1].dsn), `BEGIN; LOCK first, second IN ROW EXCLUSIVE MODE`)
	r.deliver(0, 1)
	testpg.WantRows(t, r.nodes[1].app, `SELECT note FROM first WHERE id = 1`, "last")
}

// Each attempt finds a value free that a writer takes before the insert gets there.
func TestABulkInsertGetsPastWritersThatTakeItsValues(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]string{"of the key": `(i, -i, 'local')`, "of another constraint": `(-i, i, 'local')`} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2, `CREATE TABLE items (id int PRIMARY KEY, code int UNIQUE, note text); CREATE TABLE done ()`)
			r.exec(0, `INSERT INTO items SELECT i, i, 'bulk' FROM generate_series(1, 20000) i; INSERT INTO done DEFAULT VALUES`)
			wait := r.keepWriting(1, `i int := 20001;`, `i := i - 1; INSERT INTO items VALUES `+row+` ON CONFLICT DO NOTHING; PERFORM pg_sleep(0.005)`)
			r.await(1, "it to write", `SELECT EXISTS (TABLE items)`)
			r.deliverWithoutStalling(0, 1)
			wait()
			r.settle()
			r.wantEqual("items")
			r.wantEverywhere(`SELECT count(*) FROM items WHERE id BETWEEN 1 AND 20000 OR code BETWEEN 1 AND 20000`, "20000")
		})
	}
}

func TestAWorkerThatKeepsWritersOutEndsAnAutovacuum(t *testing.T) {
	r := newRig(t, 2, `CREATE TABLE items (id int PRIMARY KEY, note text); CREATE TABLE done ();
		INSERT INTO items SELECT -generate_series(1, 100000);
		ALTER TABLE items SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)`)
	r.exec(0, `INSERT INTO items SELECT generate_series(1, 20000); INSERT INTO done DEFAULT VALUES`)
	r.exec(1, `ALTER SYSTEM SET autovacuum_naptime = 1`)
	r.exec(1, `SELECT pg_reload_conf()`)
	r.await(1, "a vacuum that takes minutes", `SELECT EXISTS (SELECT FROM pg_stat_progress_vacuum WHERE datname = current_database() AND relid = 'items'::regclass)`)
	wait := r.keepWriting(1, `i int := 20001;`, `i := i - 1; INSERT INTO items VALUES (i) ON CONFLICT DO NOTHING; PERFORM pg_sleep(0.005)`)
	r.await(1, "it to write", `SELECT max(id) > 0 FROM items`)
	r.deliverWithoutStalling(0, 1)
	wait()
	testpg.WantRows(t, r.nodes[1].app, `SELECT count(*) FROM items`, "120000")
}
