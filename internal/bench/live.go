package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"pgmm/internal/pg"
)

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func percentile(values []float64, p int) float64 {
	return slices.Sorted(slices.Values(values))[(len(values)-1)*p/100]
}

// duration scales a time, but to no less than a second.
func (t trial) duration(d time.Duration) time.Duration {
	return max(time.Second, time.Duration(float64(d)*t.size).Round(time.Second))
}

// nap can be shorter than time.Sleep, which takes a millisecond in an idle process.
func nap(d time.Duration) {
	timeout := unix.NsecToTimeval(d.Nanoseconds())
	_, _ = unix.Select(0, nil, nil, nil, &timeout) // a signal only shortens it
}

// latency runs from a commit's return on the source to the end of the first query that sees it on the target.
func latency(ctx context.Context, t trial) (figures, error) {
	const interval, pollInterval = 2 * time.Millisecond, 200 * time.Microsecond
	count := int(t.duration(10*time.Second) / interval)
	return t.with(ctx, shape{setup: itemsTable}, func(r *rig) (figures, error) {
		committed, seen := make([]time.Time, count), make([]time.Time, 0, count)
		start := time.Now()
		both, ctx := errgroup.WithContext(ctx)
		both.Go(func() error {
			for i := range count {
				time.Sleep(time.Until(start.Add(time.Duration(i) * interval)))
				if _, err := r.conns[0].Exec(ctx, "INSERT INTO items VALUES ($1, 0, 'note')", i+1); err != nil {
					return err
				}
				committed[i] = time.Now()
			}
			return nil
		})
		both.Go(func() error {
			// A plan made for the empty table would scan it.
			err := r.exec(ctx, 1, "SET enable_seqscan = off")
			for last := 0; err == nil && len(seen) < count; nap(pollInterval) {
				err = r.conns[1].QueryRow(ctx, "SELECT coalesce(max(id), 0) FROM items").Scan(&last)
				for now := time.Now(); len(seen) < last; {
					seen = append(seen, now)
				}
			}
			return err
		})
		if err := both.Wait(); err != nil {
			return nil, err
		}
		delays := make([]float64, count)
		for i := range delays {
			delays[i] = max(0, milliseconds(seen[i].Sub(committed[i])))
		}
		return figures{"p50 ms": percentile(delays, 50), "p99 ms": percentile(delays, 99), "tps": float64(count) / committed[count-1].Sub(start).Seconds()}, nil
	})
}

const ofPlainRate = "share of the plain rate"

// overhead runs pgbench with pgmm and without in short turns, since a machine
// can drift in a minute by more than the difference.
func overhead(ctx context.Context, t trial) (figures, error) {
	s := shape{setup: pgbenchSetup(branches(t.tableRows(10*accountsPerBranch)) * accountsPerBranch)}
	without := t
	without.kind = plain
	return t.with(ctx, s, func(ours *rig) (figures, error) {
		values, err := without.with(ctx, s, func(theirs *rig) (figures, error) {
			if err := errors.Join(ours.setPaused(ctx, ours, true), ours.everywhere(ctx, "CHECKPOINT"), theirs.everywhere(ctx, "CHECKPOINT")); err != nil {
				return nil, err
			}
			return alternate(ctx, t.tableRows(20), [2]*rig{ours, theirs})
		})
		return values, errors.Join(err, ours.setPaused(ctx, ours, false))
	})
}

// alternate sets the first rig's TPC-B rate against the second's, pair by pair.
func alternate(ctx context.Context, pairs int, rigs [2]*rig) (figures, error) {
	const turnSeconds = 2
	var shares, rates []float64
	for pair := range pairs {
		var done [2]int
		for _, i := range []int{pair % 2, 1 - pair%2} {
			var err error
			if done[i], err = rigs[i].nodes[0].Pgbench(ctx, "--no-vacuum", "--client=4", "--protocol=prepared", fmt.Sprint("--time=", turnSeconds)); err != nil {
				return nil, err
			}
		}
		shares, rates = append(shares, float64(done[0])/float64(max(1, done[1]))), append(rates, float64(done[0])/turnSeconds)
	}
	return figures{ofPlainRate: spreadOf(shares).Median, "tps": spreadOf(rates).Median}, nil
}

func idle(ctx context.Context, t trial) (figures, error) {
	length := t.duration(30 * time.Second)
	return t.with(ctx, shape{nodes: 3, setup: smallTables(10)}, func(r *rig) (figures, error) {
		time.Sleep(length / 10) // past the work of joining
		oursBefore, allBefore, errBefore := r.cpuSeconds()
		time.Sleep(length)
		oursAfter, allAfter, errAfter := r.cpuSeconds()
		percent := 100 / length.Seconds() / float64(len(r.nodes))
		return figures{"% of a core per node": (allAfter - allBefore) * percent, "% in mmnode": (oursAfter - oursBefore) * percent}, errors.Join(errBefore, errAfter)
	})
}

func joinLarge(ctx context.Context, t trial) (figures, error) {
	return join(ctx, t, shape{copied: true, schema: pgbenchSchema, setup: pgbenchSetup(t.scaled(50 * accountsPerBranch))})
}

func joinMany(ctx context.Context, t trial) (figures, error) {
	return join(ctx, t, shape{copied: true, setup: smallTables(t.scaled(1000))})
}

// join times the command that makes a working copy: mmctl join, or CREATE SUBSCRIPTION and its sync.
func join(ctx context.Context, t trial, s shape) (figures, error) {
	return t.with(ctx, s, func(r *rig) (figures, error) {
		if r.kind != pgmm {
			return r.timeAndMemory(func() error { return r.connect(ctx, r) })
		}
		donor, joiner := r.nodes[0], r.nodes[1]
		if err := errors.Join(donor.Start(ctx), joiner.Start(ctx), donor.Run(ctx, "init").Err()); err != nil {
			return nil, err
		}
		return r.timeAndMemory(func() error { return joiner.Run(ctx, "join", donor.Address).Err() })
	})
}

func (r *rig) timeAndMemory(step func() error) (figures, error) {
	release, err := touchMemory()
	defer release()
	if err != nil {
		return nil, err
	}
	took, err := timed(step)
	if err != nil {
		return nil, err
	}
	values := figures{seconds: took}
	return values, r.notePeakMemory(values)
}

func smallDDL(ctx context.Context, t trial) (figures, error) {
	tables := t.scaled(1000)
	return t.with(ctx, shape{nodes: 3, setup: smallTables(tables)}, func(r *rig) (figures, error) {
		var statements []string
		for i := range min(tables, 20) {
			statements = append(statements,
				fmt.Sprintf("CREATE TABLE fresh%d (id int PRIMARY KEY, note text)", i),
				fmt.Sprintf("ALTER TABLE t%d ADD note text", i+1),
				fmt.Sprintf("CREATE INDEX ON t%d (n)", i+1))
		}
		took, err := timed(func() error { return r.exec(ctx, 0, statements...) })
		return figures{"ms a statement": took * 1000 / float64(len(statements))}, err
	})
}

// fence renames a column again and again while every node runs TPC-B, and takes
// the longest transaction that overlapped each rename.
func fence(ctx context.Context, t trial) (figures, error) {
	accounts := t.tableRows(10 * accountsPerBranch)
	return t.with(ctx, shape{nodes: 3, setup: pgbenchSetup(accounts), counters: balances}, func(r *rig) (figures, error) {
		const clientsPerNode = 2
		syscall.Sync() // else the disk is still busy with the join
		logs := make([]clientLog, clientsPerNode*len(r.nodes))
		clients, running := errgroup.WithContext(ctx)
		stop := make(chan struct{})
		for i := range logs {
			clients.Go(func() error { return logs[i].runTPCB(running, r, i, accounts, stop) })
		}
		time.Sleep(t.duration(5 * time.Second)) // until the load is steady
		var renames []interval
		var err error
		for i := 0; i < max(2, t.tableRows(20)) && err == nil; i++ {
			time.Sleep(300 * time.Millisecond)
			start, names := time.Now(), []string{"filler", "padding"}
			err = r.exec(running, 0, fmt.Sprintf("ALTER TABLE pgbench_tellers RENAME %s TO %s", names[i%2], names[1-i%2]))
			renames = append(renames, interval{start, time.Now().Add(100 * time.Millisecond)}) // peers open a little later
		}
		close(stop)
		if err := errors.Join(clients.Wait(), err); err != nil {
			return nil, err
		}
		held, refused := make([]float64, len(renames)), 0
		for _, log := range logs {
			refused += log.refused
			for _, tx := range log.transactions {
				for i, rename := range renames {
					if tx.start.Before(rename.end) && tx.end.After(rename.start) {
						held[i] = max(held[i], milliseconds(tx.end.Sub(tx.start)))
					}
				}
			}
		}
		return figures{"median ms": percentile(held, 50), "worst ms": slices.Max(held), "40001 errors": float64(refused)}, nil
	})
}

type interval struct{ start, end time.Time }

type clientLog struct {
	transactions []interval
	refused      int
}

// runTPCB makes up to 100 transactions a second. One that is refused is tried again, on the same clock.
func (l *clientLog) runTPCB(ctx context.Context, r *rig, client, accounts int, stop <-chan struct{}) error {
	conn, err := r.session(ctx, r.nodes[client%len(r.nodes)])
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	random := rand.New(rand.NewPCG(uint64(client), 0))
	for ticks := time.Tick(10 * time.Millisecond); ; {
		select {
		case <-stop:
			return nil
		case <-ticks:
		}
		sql := fmt.Sprintf(`
			UPDATE pgbench_accounts SET abalance = abalance + %[1]d WHERE aid = %[2]d;
			UPDATE pgbench_tellers SET tbalance = tbalance + %[1]d WHERE tid = %[3]d;
			UPDATE pgbench_branches SET bbalance = bbalance + %[1]d WHERE bid = %[4]d;
			INSERT INTO pgbench_history VALUES (%[3]d, %[4]d, %[2]d, %[1]d, now())`,
			random.IntN(10001)-5000, 1+random.IntN(accounts), 1+random.IntN(10*branches(accounts)), 1+random.IntN(branches(accounts)))
		start := time.Now()
		const serializationFailure = "40001"
		for _, err = conn.Exec(ctx, sql); pg.Code(err) == serializationFailure; _, err = conn.Exec(ctx, sql) {
			l.refused++
			time.Sleep(5 * time.Millisecond)
		}
		if err != nil {
			return err
		}
		l.transactions = append(l.transactions, interval{start, time.Now()})
	}
}
