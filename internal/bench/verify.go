package main

import (
	"context"
	"errors"
	"strings"
)

// verifyLarge times mmctl verify on equal nodes, then with rows changed behind pgmm's back, and repairs those.
func verifyLarge(ctx context.Context, t trial) (figures, error) {
	return t.with(ctx, shape{nodes: 3, setup: pgbenchSetup(t.scaled(50 * accountsPerBranch))}, func(r *rig) (figures, error) {
		equal, err := timed(func() error { return r.nodes[0].Run(ctx, "verify").Err() })
		if err != nil {
			return nil, err
		}
		if err := r.exec(ctx, 1, "SELECT pg_replication_origin_create('other')", "SELECT pg_replication_origin_session_setup('other')",
			"UPDATE pgbench_accounts SET abalance = 1 WHERE aid <= 10", "SELECT pg_replication_origin_session_reset()"); err != nil {
			return nil, err
		}
		differing, err := timed(func() error {
			if result := r.nodes[0].Run(ctx, "verify"); !strings.Contains(result.Stdout, "differs in 10 rows") {
				return errors.Join(errors.New("verify did not find the 10 rows"), result.Err())
			}
			return nil
		})
		values := figures{seconds: equal, "seconds with 10 differing": differing}
		return values, errors.Join(err, r.nodes[0].Run(ctx, "repair", "--yes", "pgbench_accounts").Err(), r.notePeakMemory(values))
	})
}
