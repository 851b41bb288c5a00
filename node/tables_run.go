package node

import (
	"context"
	"fmt"
	"slices"

	"pgmm/apply"
	"pgmm/consensus"
	"pgmm/internal/catalog"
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
	if task == nil || task.Action != consensus.IncludeTable {
		if err := journal.EndIncludeDoubts(ctx, m.db); err != nil {
			return err
		}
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
	tables, err := m.taskTables(ctx, task, progress)
	if err != nil || len(tables) == 0 {
		return err
	}
	progress.SetStep("waiting for a lock on " + task.Tables[0].String())
	switch task.Steps[0] {
	case consensus.Unpublish:
		return tablesync.Unpublish(ctx, m.db, tables)
	case consensus.Disown:
		if err := m.applySent(ctx, state, true); err != nil {
			return err
		}
		return m.excludeTree(ctx, task.Tables[0])
	case consensus.Adopt:
		return m.adopt(ctx, state, tables, progress)
	case consensus.Gather:
		if err := m.copyFrom(ctx, state, state.Peers(m.id), progress, func(s *tablesync.Source) error { return s.Gather(ctx, tables, fence) }); err != nil {
			return err
		}
		return journal.ForgetIncludeDoubts(ctx, m.db)
	case consensus.Spread, consensus.Resync:
	}
	donor, _ := state.Member(task.Donor)
	return m.copyFrom(ctx, state, []consensus.Member{donor}, progress, func(s *tablesync.Source) error { return s.Resync(ctx, tables, fence) })
}

// taskTables returns the task's table and its partitions, or none if it has been dropped. The node that began
// the task may have been behind in DDL, and so may this one. An exclude waits for no more than the table and
// its name, since the table may be what stalls the link; later partitions then follow their parent.
func (m *member) taskTables(ctx context.Context, task *consensus.TableTask, progress *tablesync.Progress) ([]ident.Table, error) {
	for {
		current, err := m.hasEpoch(ctx, m.db)
		if err != nil {
			return nil, err
		}
		fenced, err := m.holdsFence(ctx)
		if err != nil {
			return nil, err
		}
		tables, err := catalog.WithPartitions(ctx, m.db, task.Tables[0])
		if err != nil || current || task.Action == consensus.ExcludeTable && len(tables) > 0 && !fenced {
			return tables, err
		}
		progress.SetStep("waiting to apply the latest DDL")
		if !sleep(ctx, slowestPoll) {
			return nil, ctx.Err()
		}
	}
}

// holdsFence is true of a node that has yet to apply fenced DDL, which alone can rename or move a table that replicates.
func (m *member) holdsFence(ctx context.Context) (held bool, err error) {
	err = m.db.QueryRow(ctx, `SELECT EXISTS (TABLE mm.held)`).Scan(&held)
	return held, err
}

// adopt first has the changes from before an exclusion dropped: the table may have had any DDL since,
// and Gather brings their rows. Changes to a table that is merely local stall a link until it is adopted.
func (m *member) adopt(ctx context.Context, state *consensus.State, tables []ident.Table, progress *tablesync.Progress) error {
	excluded, err := catalog.Excluded(ctx, m.db)
	if err != nil {
		return err
	}
	local := slices.DeleteFunc(slices.Clone(tables), func(t ident.Table) bool { return slices.Contains(excluded, t) })
	if err := tablesync.Include(ctx, m.db, local); err != nil || len(local) == len(tables) {
		return err
	}
	progress.SetStep("applying what the peers have sent")
	if err := m.applySent(ctx, state, false); err != nil {
		return err
	}
	progress.SetStep("waiting for a lock on " + tables[0].String())
	return tablesync.Include(ctx, m.db, tables)
}

// excludeTree looks again for partitions, as DDL that arrives before the parent is excluded makes one replicate.
func (m *member) excludeTree(ctx context.Context, root ident.Table) error {
	for done := []ident.Table(nil); ; {
		tables, err := catalog.WithPartitions(ctx, m.db, root)
		if err != nil || slices.Equal(tables, done) {
			return err
		}
		if err := tablesync.Exclude(ctx, m.db, tables); err != nil {
			return err
		}
		done = tables
	}
}

func (m *member) copyFrom(ctx context.Context, state *consensus.State, donors []consensus.Member, progress *tablesync.Progress, run func(*tablesync.Source) error) error {
	m.syncOrigins.RLock()
	defer m.syncOrigins.RUnlock()
	for _, donor := range donors {
		progress.SetStep(fmt.Sprintf("waiting for %s to apply the latest DDL", donor.Name))
		if err := m.awaitEpochOn(ctx, m.dsnOf(donor)); err != nil {
			return err
		}
		source := m.source(state, donor, progress)
		err := run(&source)
		if source.DropOrigins(context.WithoutCancel(ctx), m.db); err != nil {
			return err
		}
	}
	return nil
}

// applySent waits for what the peers have sent so far. For an exclude it does not on
// a link that is held up, as the table may be what stalls it.
func (m *member) applySent(ctx context.Context, state *consensus.State, excluding bool) error {
	for _, peer := range state.Peers(m.id) {
		if !peer.Applies() {
			continue
		}
		barrier, err := m.barrierOn(ctx, peer)
		if err != nil {
			return err
		}
		for {
			positions, err := journal.Positions(ctx, m.db)
			if err != nil {
				return err
			}
			current, err := m.hasEpoch(ctx, m.db)
			if err != nil {
				return err
			}
			if positions[peer.ID] >= barrier || excluding && m.heldUp(state, peer, current) || !sleep(ctx, slowestPoll) {
				break
			}
		}
	}
	return ctx.Err()
}

// heldUp reports whether a link is paused or stalled, or may be waiting for DDL that comes through one that is, or through a relay.
func (m *member) heldUp(state *consensus.State, peer consensus.Member, hasEpoch bool) bool {
	stopped := func(from consensus.Member) bool {
		w := m.worker(from.ID)
		return from.Applies() && (w == nil || w.Status().State == apply.Stalled)
	}
	w := m.worker(peer.ID)
	if w == nil || stopped(peer) {
		return true
	}
	return !hasEpoch && w.Status().State == apply.Waiting && (len(m.group.State().Relaying()) > 0 || slices.ContainsFunc(state.Peers(m.id), stopped))
}
