package node

import (
	"context"
	"fmt"
	"slices"

	"pgmm/apply"
	"pgmm/consensus"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	tablesync "pgmm/sync"
)

// followTableTask takes this node's step in the cluster's table task, if it owes one.
func (m *member) followTableTask(ctx context.Context, state *consensus.State) error {
	task := state.TableTask
	// Gathering needs every node's tombstones and versions from its adoption on.
	gathering := task != nil && slices.Contains(task.Steps, consensus.Gather)
	if err := tablesync.HoldPruning(ctx, m.db, gathering); err != nil {
		return err
	}
	if !slices.ContainsFunc(state.Owing(), func(owing consensus.Member) bool { return owing.ID == m.id }) {
		return nil
	}
	step := consensus.FinishTableStep{Task: task.ID, Step: task.Steps[0], Donor: task.Donor, Node: m.id}
	// A step that waits for a node starts again when that is removed.
	stepping, cancel := m.while(ctx, func(now *consensus.State) bool {
		t := now.TableTask
		return t != nil && t.ID == task.ID && t.Donor == task.Donor && len(now.Current()) == len(state.Current())
	})
	defer cancel()
	progress := tablesync.NewProgress(m.log)
	m.tableWork.Store(progress)
	defer m.tableWork.Store(nil)
	if err := m.takeTableStep(stepping, state, progress); stepping.Err() != nil {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s %s: %w", task.Action, task.Tables[0], err)
	}
	_, err := consensus.Submit(ctx, m.group, step)
	return err
}

func (m *member) takeTableStep(ctx context.Context, state *consensus.State, progress *tablesync.Progress) error {
	task := state.TableTask
	fence := func(ctx context.Context, table ident.Table, do func(context.Context) error) error {
		progress.SetStep("holding the writes to " + table.String())
		return m.fenced(ctx, fmt.Sprintf("the %s of %s", task.Action, table), []ident.Table{table}, do)
	}
	progress.SetStep("waiting for a lock on " + task.Tables[0].String())
	switch task.Steps[0] {
	case consensus.Unpublish:
		return tablesync.Unpublish(ctx, m.db, task.Tables)
	case consensus.Disown:
		if err := m.applySent(ctx, state); err != nil {
			return err
		}
		return tablesync.Exclude(ctx, m.db, task.Tables)
	case consensus.Adopt:
		return tablesync.Include(ctx, m.db, task.Tables)
	case consensus.Gather:
		return m.copyFrom(ctx, state, state.Peers(m.id), progress, func(s *tablesync.Source) error { return s.Gather(ctx, task.Tables, fence) })
	case consensus.Spread, consensus.Resync:
	}
	donor, _ := state.Member(task.Donor)
	return m.copyFrom(ctx, state, []consensus.Member{donor}, progress, func(s *tablesync.Source) error { return s.Resync(ctx, task.Tables, fence) })
}

func (m *member) copyFrom(ctx context.Context, state *consensus.State, donors []consensus.Member, progress *tablesync.Progress, run func(*tablesync.Source) error) error {
	m.syncOrigins.RLock()
	defer m.syncOrigins.RUnlock()
	for _, donor := range donors {
		source := m.source(state, donor, progress)
		err := run(&source)
		if source.DropOrigins(context.WithoutCancel(ctx), m.db); err != nil {
			return err
		}
	}
	return nil
}

// applySent waits for what the peers have sent so far, but not on a link that
// does not run: the table that is being excluded may be what stalls it.
func (m *member) applySent(ctx context.Context, state *consensus.State) error {
	for _, peer := range state.Peers(m.id) {
		if !peer.Applies() {
			continue
		}
		barrier, err := m.barrierOn(ctx, peer)
		if err != nil {
			return err
		}
		for w := m.worker(peer.ID); w != nil && w.Status().State != apply.Stalled; w = m.worker(peer.ID) {
			positions, err := journal.Positions(ctx, m.db)
			if err != nil {
				return err
			}
			if positions[peer.ID] >= barrier || !sleep(ctx, slowestPoll) {
				break
			}
		}
	}
	return ctx.Err()
}
