package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"pgmm/internal/proxy"
)

// A backlog is written while replication is paused. The time to catch up is measured.
type backlog struct {
	shape
	changes int
	// writes gives the statements of one of several nodes that share the work.
	writes func(node, nodes int) []string
	shared bool   // all of pgmm's nodes write
	rival  string // run on the target first
	// instead, if set, prepares a step that is measured in place of pgmm's catching up.
	instead func(context.Context, *rig) (step func() error, err error)
}

func (b backlog) catchUp(ctx context.Context, t trial) (figures, error) {
	return t.with(ctx, b.shape, func(r *rig) (figures, error) {
		if err := errors.Join(r.setPaused(ctx, r, true), r.exec(ctx, 1, b.rival), r.everywhere(ctx, "CHECKPOINT")); err != nil {
			return nil, err
		}
		writers := 1
		if b.shared && r.kind == pgmm {
			writers = len(r.nodes)
		}
		values := figures{}
		var arrived func() error
		var err error
		values[sourceWAL], err = r.walDuring(ctx, 0, b.changes/writers, func() (err error) {
			for i := range writers {
				if err := errors.Join(r.exec(ctx, i, "SET synchronous_commit = off"), r.exec(ctx, i, b.writes(i, writers)...), r.exec(ctx, i, "RESET synchronous_commit")); err != nil {
					return err
				}
			}
			arrived, err = r.mark(ctx, writers)
			return err
		})
		// So that no system pays for cleaning up after the writes.
		if err := errors.Join(err, r.quieten(ctx, writers)); err != nil {
			return nil, err
		}
		catchUp := func() error {
			if err := r.setPaused(ctx, r, false); err != nil {
				return err
			}
			return arrived()
		}
		step, replaced := catchUp, b.instead != nil && r.kind == pgmm
		if replaced {
			if step, err = b.instead(ctx, r); err != nil {
				return nil, err
			}
		}
		if err := r.everywhere(ctx, readWALFiles); err != nil {
			return nil, err
		}
		release, err := touchMemory()
		defer release()
		if err != nil {
			return nil, err
		}
		for _, link := range r.proxies {
			link.Set(proxy.Fault{Delay: r.delay})
		}
		values[targetWAL], err = r.walDuring(ctx, 1, b.changes*max(1, writers-1)/writers, func() error { return r.watch(ctx, values, step) })
		if replaced && err == nil {
			return values, catchUp()
		}
		return values, errors.Join(err, r.notePeakMemory(values))
	})
}

func (r *rig) quieten(ctx context.Context, writers int) error {
	for i := range writers {
		if err := r.exec(ctx, i, "VACUUM (ANALYZE)", "CHECKPOINT"); err != nil {
			return err
		}
	}
	return nil
}

// walDuring returns the bytes of WAL that a node wrote during a step, for each change.
func (r *rig) walDuring(ctx context.Context, node, changes int, step func() error) (float64, error) {
	const position = "SELECT (pg_current_wal_insert_lsn() - '0/0')::float8"
	var before, after float64
	if err := r.conns[node].QueryRow(ctx, position).Scan(&before); err != nil {
		return 0, err
	}
	if err := step(); err != nil {
		return 0, err
	}
	err := r.conns[node].QueryRow(ctx, position).Scan(&after)
	return (after - before) / float64(max(1, changes)), err
}

// loop commits a body, which may use i and pick, count times. It runs in the
// server, which takes a fraction of a client's time and writes the same WAL.
func loop(seed, count, keys int, body string) []string {
	return []string{fmt.Sprintf(`DO $$ DECLARE pick int; BEGIN
		PERFORM setseed(%d / 100.0);
		FOR i IN 1..%d LOOP pick := 1 + floor(random() * %d); %s; COMMIT; END LOOP;
	END $$`, seed, count, keys, body)}
}

func alone(statements ...string) func(int, int) []string {
	return func(int, int) []string { return statements }
}

// pgbenchSchema is pgbench's, with balances that can be counters.
const pgbenchSchema = `
	CREATE TABLE pgbench_branches (bid int PRIMARY KEY, bbalance int NOT NULL, filler char(88));
	CREATE TABLE pgbench_tellers (tid int PRIMARY KEY, bid int, tbalance int NOT NULL, filler char(84));
	CREATE TABLE pgbench_accounts (aid int PRIMARY KEY, bid int, abalance int NOT NULL, filler char(84));
	CREATE TABLE pgbench_history (tid int, bid int, aid int, delta int, mtime timestamp, filler char(22));`

const accountsPerBranch = 100_000

func pgbenchSetup(accounts int) string {
	return pgbenchSchema + fmt.Sprintf(`
		INSERT INTO pgbench_branches SELECT generate_series(1, %[1]d), 0;
		INSERT INTO pgbench_tellers SELECT tid, (tid - 1) / 10 + 1, 0 FROM generate_series(1, %[1]d * 10) tid;
		INSERT INTO pgbench_accounts SELECT aid, (aid - 1) / %[3]d + 1, 0, '' FROM generate_series(1, %[2]d) aid`,
		branches(accounts), accounts, accountsPerBranch)
}

func branches(accounts int) int { return max(1, accounts/accountsPerBranch) }

// tableRows is a table's size: a smaller run shrinks it, and a larger one only adds work.
func (t trial) tableRows(count int) int { return min(count, t.scaled(count)) }

func (t trial) accounts() int     { return t.tableRows(10 * accountsPerBranch) }
func (t trial) transactions() int { return t.scaled(100_000) }

func tpcb(t trial) backlog {
	accounts, transactions := t.accounts(), t.transactions()
	body := fmt.Sprintf(`DECLARE change int := floor(random() * 10001) - 5000; teller int := 1 + floor(random() * %[1]d * 10); branch int := 1 + floor(random() * %[1]d);
		BEGIN
			UPDATE pgbench_accounts SET abalance = abalance + change WHERE aid = pick;
			UPDATE pgbench_tellers SET tbalance = tbalance + change WHERE tid = teller;
			UPDATE pgbench_branches SET bbalance = bbalance + change WHERE bid = branch;
			INSERT INTO pgbench_history VALUES (teller, branch, pick, change, clock_timestamp());
		END`, branches(accounts))
	return backlog{
		shape: shape{setup: pgbenchSetup(accounts)}, changes: 4 * transactions,
		writes: func(node, nodes int) []string { return loop(node, transactions/nodes, accounts, body) },
	}
}

var balances = [][2]string{{"pgbench_accounts", "abalance"}, {"pgbench_tellers", "tbalance"}, {"pgbench_branches", "bbalance"}}

func tpcbWithCounters(t trial, nodes int) backlog {
	b := tpcb(t)
	b.nodes, b.counters, b.shared = nodes, balances, true
	return b
}

const itemsTable = "CREATE TABLE items (id int PRIMARY KEY, n int NOT NULL, note text);"

func insertItems(rows int) string {
	return fmt.Sprintf("INSERT INTO items SELECT id, 0, md5(id::text) FROM generate_series(1, %d) id", rows)
}

func singleUpdates(t trial) backlog {
	rows, updates := t.tableRows(1_000_000), t.scaled(200_000)
	return backlog{shape: shape{setup: itemsTable + insertItems(rows)}, changes: updates, writes: alone(loop(0, updates, rows, "UPDATE items SET n = n + 1 WHERE id = pick")...)}
}

// conflicting has the source overwrite every row that the target changed, so that one-way systems end equal too.
func conflicting(t trial) backlog {
	updates := t.scaled(200_000)
	return backlog{
		shape: shape{setup: itemsTable + insertItems(5*updates), conflicts: true}, changes: updates,
		rival:  "UPDATE items SET n = -1 WHERE id % 50 = 0",
		writes: alone(loop(0, updates, 1, "UPDATE items SET n = n + 1 WHERE id = i * 5")...),
	}
}

func uniqueColumn(t trial) backlog {
	rows, updates := t.tableRows(1_000_000), t.scaled(200_000)
	const body = `IF i % 100 = 0 THEN UPDATE items SET note = md5(note) WHERE id = pick;
		ELSE UPDATE items SET n = n + 1 WHERE id = pick; END IF`
	setup := itemsTable + insertItems(rows) + "; ALTER TABLE items ADD UNIQUE (note)"
	return backlog{shape: shape{setup: setup}, changes: updates, writes: alone(loop(0, updates, rows, body)...)}
}

func jobQueue(t trial) backlog {
	const body = "INSERT INTO items VALUES (i, 0); UPDATE items SET n = 1 WHERE id = i - 10; DELETE FROM items WHERE id = i - 20"
	jobs := t.transactions()
	// Planned for an empty table, each statement would read all the dead rows.
	writes := slices.Concat([]string{"SET enable_seqscan = off"}, loop(0, jobs, 1, body), []string{"RESET enable_seqscan"})
	return backlog{shape: shape{setup: itemsTable}, changes: 3 * jobs, writes: alone(writes...)}
}

func bulkInsert(t trial) backlog {
	rows := t.scaled(1_000_000)
	return backlog{shape: shape{setup: itemsTable}, changes: rows, writes: alone(insertItems(rows))}
}

func bulkChange(t trial) backlog {
	rows := t.scaled(1_000_000)
	return backlog{shape: shape{setup: itemsTable + insertItems(rows)}, changes: 2 * rows, writes: alone("UPDATE items SET n = n + 1", "DELETE FROM items")}
}

func wideRows(t trial) backlog {
	rows, updates := t.tableRows(50_000), t.scaled(50_000)
	var columns []string
	for i := range 49 {
		columns = append(columns, fmt.Sprintf("id + %[1]d AS number%[1]d, left(md5((id + %[1]d)::text), 16) AS text%[1]d", i))
	}
	setup := fmt.Sprintf("CREATE TABLE wide AS SELECT id, 0 AS n, %s FROM generate_series(1, %d) id; ALTER TABLE wide ADD PRIMARY KEY (id)", strings.Join(columns, ", "), rows)
	return backlog{shape: shape{setup: setup}, changes: updates, writes: alone(loop(0, updates, rows, "UPDATE wide SET n = n + 1 WHERE id = pick")...)}
}

func toastedRows(t trial) backlog {
	rows, updates := t.tableRows(5_000), t.scaled(10_000)
	setup := fmt.Sprintf(`%s ALTER TABLE items ALTER note SET STORAGE EXTERNAL;
		INSERT INTO items SELECT id, 0, repeat(md5(id::text), 1024) FROM generate_series(1, %d) id`, itemsTable, rows)
	const body = `IF i % 10 = 0 THEN UPDATE items SET note = repeat(md5(i::text), 1024) WHERE id = pick;
		ELSE UPDATE items SET n = n + 1 WHERE id = pick; END IF`
	return backlog{shape: shape{setup: setup}, changes: updates, writes: alone(loop(0, updates, rows, body)...)}
}

func smallTables(count int) string {
	return fmt.Sprintf(`DO $$ BEGIN FOR i IN 1..%d LOOP
		EXECUTE format('CREATE TABLE t%%s (id int PRIMARY KEY, n int); INSERT INTO t%%1$s SELECT generate_series(1, 100), 0', i);
	END LOOP; END $$`, count)
}

func manyTables(t trial) backlog {
	tables, updates := t.tableRows(1000), t.scaled(100_000)
	const body = "EXECUTE format('UPDATE t%s SET n = n + 1 WHERE id = $1', pick) USING 1 + i % 100"
	return backlog{shape: shape{setup: smallTables(tables)}, changes: updates, writes: alone(loop(0, updates, tables, body)...)}
}

func manyTablesChurn(t trial) backlog {
	tables, transactions := t.tableRows(1000), t.transactions()
	const body = "EXECUTE format('INSERT INTO t%s VALUES ($1, 0); DELETE FROM t%1$s WHERE id = $2', pick) USING 100 + i, 1 + i % 100"
	return backlog{shape: shape{setup: smallTables(tables)}, changes: 2 * transactions, writes: alone(loop(0, transactions, tables, body)...)}
}

func readings(t trial) backlog {
	const setup = "CREATE TABLE readings (sensor bigint, at timestamptz, x float8, y float8, cost numeric, PRIMARY KEY (sensor, at))"
	const body = "INSERT INTO readings SELECT sensor, clock_timestamp(), random(), random(), random() FROM generate_series(1, 100) sensor"
	transactions := t.scaled(10_000)
	return backlog{shape: shape{setup: setup}, changes: 100 * transactions, writes: alone(loop(0, transactions, 1, body)...)}
}

// steady sets the last quarter of a long run against the first: in time, and in the size of pgmm's own tables.
func steady(ctx context.Context, t trial) (figures, error) {
	const rounds = 20
	const size = "SELECT sum(pg_total_relation_size(oid))::float8 / 2^20 FROM pg_class WHERE relkind = 'r' AND relnamespace = 'mm'::regnamespace"
	rows := t.scaled(30_000)
	writes := loop(0, rows, rows, "DELETE FROM items WHERE id = pick; INSERT INTO items VALUES (pick, 0); UPDATE items SET n = n + 1 WHERE id = i")
	return t.with(ctx, shape{setup: itemsTable + insertItems(rows), args: []string{"--journal-retention=1s"}}, func(r *rig) (figures, error) {
		var times, sizes [rounds]float64
		for i := range rounds {
			err := errors.Join(r.setPaused(ctx, r, true), r.exec(ctx, 0, "SET synchronous_commit = off"), r.exec(ctx, 0, writes...), r.exec(ctx, 0, "RESET synchronous_commit"))
			if err != nil {
				return nil, err
			}
			times[i], err = timed(func() error { return errors.Join(r.setPaused(ctx, r, false), r.settle(ctx)) })
			if err := errors.Join(err, r.conns[1].QueryRow(ctx, size).Scan(&sizes[i])); err != nil {
				return nil, err
			}
		}
		const quarter = rounds / 4
		return figures{
			"late over early time": percentile(times[rounds-quarter:], 50) / percentile(times[:quarter], 50),
			"early mm MB":          sizes[quarter-1], "late mm MB": sizes[rounds-1],
		}, nil
	})
}
