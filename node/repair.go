package node

import (
	"context"
	"fmt"
	"slices"

	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/ident"
	"pgmm/internal/problem"
	tablesync "pgmm/sync"
)

func (m *member) repair(ctx context.Context, request admin.RepairRequest, send func(admin.RepairEvent) error) error {
	began := m.group.State()
	comparison, err := m.comparisonOf(ctx, request.Tables, request.Fence)
	if err != nil {
		return err
	}
	if !request.DryRun {
		if err := checkUndisturbed(began, m.group.State(), comparison); err != nil {
			return err
		}
		comparison = m.undisturbed(began, comparison)
	}
	comparison.Progress = func(at admin.ScanProgress) { _ = send(admin.RepairEvent{Progress: &at}) } // a caller that has gone ends ctx
	return tablesync.Repair(ctx, comparison, request.From, request.DryRun, func(table admin.TableRepair) error {
		return send(admin.RepairEvent{Table: &table})
	})
}

// undisturbed checks after each wait for the links, which comes between reading rows and writing them.
func (m *member) undisturbed(began *consensus.State, comparison tablesync.Comparison) tablesync.Comparison {
	settle := comparison.Settle
	comparison.Settle = func(ctx context.Context) error {
		if err := settle(ctx); err != nil {
			return err
		}
		return checkUndisturbed(began, m.group.State(), comparison)
	}
	return comparison
}

// checkUndisturbed ends a repair beside any copy, which may take a wrong row and would
// not be sent its mending, and once a node's rows no longer follow the others'.
func checkUndisturbed(began, now *consensus.State, comparison tablesync.Comparison) error {
	for _, node := range now.DataNodes() {
		if node.State != consensus.Leaving && !slices.ContainsFunc(comparison.Replicas, func(r tablesync.Replica) bool { return r.ID == node.ID }) {
			return &problem.Problem{
				What: fmt.Sprintf("node %q has begun to join, and would keep the wrong rows that it copies", node.Name),
				Fix:  "repair again once it has joined",
			}
		}
	}
	for _, replica := range comparison.Replicas {
		if node, _ := now.Member(replica.ID); node.State != consensus.Active {
			return &problem.Problem{What: fmt.Sprintf("node %q has left during the repair, so its rows no longer count", replica.Name), Fix: "repair again"}
		}
	}
	ended := now.TableTasks - began.TableTasks
	if task := now.TableTask; task != nil {
		if len(comparison.Tables) == 0 || slices.ContainsFunc(task.Tables, func(t ident.Table) bool { return slices.Contains(comparison.Tables, t) }) {
			return task.Busy()
		}
		ended -= min(ended, 1)
	}
	if ended > 0 {
		return &problem.Problem{What: "a resync, include or exclude has run during the repair, and may have copied a wrong row", Fix: "repair again"}
	}
	return nil
}
