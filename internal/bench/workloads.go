package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// A workload runs on pgmm and on its peers.
type workload struct {
	name, about string
	peers       []kind
	metrics     []metric
	run         func(context.Context, trial) (figures, error)
}

const (
	seconds   = "seconds"
	cpuTime   = "CPU seconds"
	serverCPU = "CPU seconds in PostgreSQL"
	sourceWAL = "source WAL B/change"
	targetWAL = "target WAL B/change"
	peakMB    = "mmnode MB"
)

var replicators = []kind{builtin, pglogical}

func workloads() []workload {
	catchUp := func(name, about string, goal float64, peers []kind, plan func(trial) backlog) workload {
		return workload{
			name, about, peers, []metric{{name: seconds, atLeastRatio: goal}, {name: cpuTime}, {name: serverCPU}, {name: sourceWAL}, {name: targetWAL}, {name: peakMB, under: 256}},
			func(ctx context.Context, t trial) (figures, error) { return plan(t).catchUp(ctx, t) },
		}
	}
	mesh := func(nodes int, goal float64) workload {
		about := fmt.Sprintf("the TPC-B backlog spread over %d nodes, with counters, against one-way built-in", nodes)
		return catchUp(fmt.Sprint("counters-", nodes), about, goal, []kind{builtin}, func(t trial) backlog { return tpcbWithCounters(t, nodes) })
	}
	floor := func(of string, writers int) workload {
		return workload{
			"floor-" + of, "the least that PostgreSQL alone must do for " + of + ", in pgmm's place", []kind{builtin}, []metric{{name: seconds}, {name: serverCPU}},
			func(ctx context.Context, t trial) (figures, error) { return floorOf(t, writers).catchUp(ctx, t) },
		}
	}
	core := []workload{
		catchUp("tpcb", "catch up on 100,000 TPC-B transactions, scale 10", 2, replicators, tpcb),
		catchUp("updates", "200,000 single-row updates over 1,000,000 rows", 1.5, replicators, singleUpdates),
		catchUp("bulk-insert", "1,000,000 rows inserted in one transaction", 1.5, replicators, bulkInsert),
		catchUp("bulk-change", "1,000,000 rows updated, then deleted, in one transaction each", 1, replicators, bulkChange),
		mesh(3, 1),
	}
	all := append(slices.Clone(core),
		workload{"latency", "commit to visible on a peer, at 500 transactions a second", replicators,
			[]metric{{name: "p50 ms", under: 5}, {name: "p99 ms", under: 25}, {name: "tps", higherIsBetter: true}}, latency},
		workload{"overhead", "the application's TPC-B rate with links paused, against a server without pgmm", nil,
			[]metric{{name: ofPlainRate, higherIsBetter: true, atLeast: 0.9}, {name: "tps", higherIsBetter: true}}, overhead},
		workload{"memory", "mmnode's memory during a transaction of 10,000,000 rows", nil, []metric{{name: peakMB, under: 256}, {name: seconds}},
			func(ctx context.Context, t trial) (figures, error) {
				t.size *= 10
				return bulkInsert(t).catchUp(ctx, t)
			}},
		workload{"idle", "an idle cluster of three, mmnode and PostgreSQL together", nil,
			[]metric{{name: "% of a core per node", under: 3}, {name: "% in mmnode"}}, idle},

		workload{"join", "join pgbench's scale 50, against built-in initial sync", []kind{builtin},
			[]metric{{name: seconds, atLeastRatio: 1.5}, {name: peakMB, under: 256}}, joinLarge},
		workload{"join-tables", "join 1,000 small tables", nil, []metric{{name: seconds, under: 60}, {name: peakMB, under: 256}}, joinMany},
		workload{"verify", "verify 5,000,000 rows on three nodes", nil,
			[]metric{{name: seconds, under: 30}, {name: "seconds with 10 differing"}, {name: peakMB, under: 256}}, verifyLarge},
		workload{"ddl", "small DDL in a database of 1,000 tables", []kind{plain}, []metric{{name: "ms a statement", under: 100}}, smallDDL},
		workload{"fence", "how long a fence under TPC-B holds writers", nil, []metric{{name: "median ms"}, {name: "worst ms", under: 250}, {name: "40001 errors"}}, fence},

		catchUp("conflicts", "200,000 single-row updates, a tenth of which conflict", 0, replicators, conflicting),
		catchUp("wide", "50,000 updates of rows with 100 columns", 0, replicators, wideRows),
		catchUp("toast", "10,000 updates of rows with 32 kB out of line; one in ten changes it", 0, replicators, toastedRows),
		catchUp("tables", "100,000 single-row updates over 1,000 tables", 0, replicators, manyTables),
		catchUp("churn", "100,000 transactions that each insert a row and delete one, over 1,000 tables", 0, replicators, manyTablesChurn),
		catchUp("readings", "1,000,000 rows of times and fractions, inserted 100 at a time", 0, replicators, readings),
		catchUp("unique", "updates in a table that has a second unique column; one in a hundred changes it", 0, replicators, uniqueColumn),
		catchUp("queue", "100,000 transactions that each insert a job, update an earlier one and delete a third", 0, replicators, jobQueue),
		workload{"steady", "twenty equal backlogs of inserts, updates and deletes, one after another", nil,
			[]metric{{name: "late over early time", under: 1.1}, {name: "early mm MB"}, {name: "late mm MB"}}, steady},
		mesh(2, 0), mesh(5, 0),
		floor("tpcb", 1), floor("counters-3", 3),
		catchUp("delay", "the TPC-B backlog over a link with 50 ms of delay each way", 0, replicators, func(t trial) backlog {
			b := tpcb(t)
			b.delay = 50 * time.Millisecond
			return b
		}),
	)
	for _, w := range core {
		all = append(all, growth(w))
	}
	return all
}

// growth divides the time for ten times the work by ten times the time.
func growth(w workload) workload {
	const perWork = "time per work"
	metrics := []metric{{name: perWork, under: 1.1}, {name: seconds}, {name: peakMB, under: 256}}
	return workload{"x10-" + w.name, w.name + " at ten times its size, against itself", nil, metrics, func(ctx context.Context, t trial) (figures, error) {
		small, err := w.run(ctx, t)
		if err != nil {
			return nil, err
		}
		t.size *= 10
		large, err := w.run(ctx, t)
		if err != nil {
			return nil, err
		}
		large[perWork] = large[seconds] / small[seconds] / 10
		return large, nil
	}}
}
