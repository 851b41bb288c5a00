package node

// The table commands start a task in raft and watch it; tables_run.go takes its steps.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/catalog"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
	tablesync "pgmm/sync"
)

func (m *member) listTables(ctx context.Context, _ admin.None) ([]admin.TableInfo, error) {
	rows, _ := m.db.Query(ctx, `
		SELECT n.nspname, c.relname, CASE
				WHEN t.rel IS NOT NULL THEN 'replicated'
				WHEN c.oid IN (SELECT rel FROM mm.excluded) THEN 'excluded'
				WHEN c.relpersistence = 'u' THEN 'unlogged'
				WHEN c.oid NOT IN (SELECT mm_private.user_tables()) THEN 'extension'
				ELSE 'local' END,
			coalesce(t.key_columns, '{}')::text[], coalesce(t.counters, '{}')::text[]
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace LEFT JOIN mm.tables t ON t.rel = c.oid
		WHERE c.relkind = 'r' AND c.relpersistence <> 't' AND n.nspname NOT IN ('mm', 'mm_private', 'pg_catalog', 'information_schema')
		ORDER BY 1, 2`)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (info admin.TableInfo, err error) {
		var name ident.Table
		err = row.Scan(&name.Schema, &name.Name, &info.State, &info.Key, &info.Counters)
		info.Name, info.Replicated = name.String(), info.State == "replicated"
		return info, err
	})
}

// tableTree is a table that a user named, followed by its partitions.
type tableTree struct {
	tables []ident.Table
	// excluded and replicated count those that hold rows.
	excluded, replicated int
	// counters is set if one of them has any, and besideCounters if any partition of their root has.
	counters, besideCounters bool
	obstacles                []problem.Problem
}

func (m *member) readTree(ctx context.Context, name string) (tree tableTree, err error) {
	root, err := catalog.Parse(ctx, m.db, name)
	if err != nil {
		return tree, err
	}
	if tree.tables, err = catalog.WithPartitions(ctx, m.db, root); err != nil {
		return tree, err
	}
	names := make([]string, len(tree.tables))
	for i, table := range tree.tables {
		names[i] = table.SQL()
	}
	err = m.db.QueryRow(ctx, `
		WITH own(rel) AS (SELECT unnest($2::text[]::regclass[]))
		SELECT count(*) FILTER (WHERE rel IN (SELECT rel FROM mm.excluded)), count(t.rel), coalesce(bool_or(t.counters <> '{}'), false),
			EXISTS (SELECT FROM pg_partition_tree(pg_partition_root($1::text::regclass)) JOIN mm.tables ON rel = relid WHERE counters <> '{}'),
			(SELECT jsonb_agg(o) FROM own, mm_private.obstacles(own.rel) o)
		FROM own LEFT JOIN mm.tables t USING (rel)`,
		root.SQL(), names).Scan(&tree.excluded, &tree.replicated, &tree.counters, &tree.besideCounters, &tree.obstacles)
	if code := pg.Code(err); code == pg.UndefinedTable || code == pg.UndefinedSchema {
		err = &problem.Problem{What: fmt.Sprintf("there is no table %s", root), Fix: "`mmctl table list` shows the tables"}
	} else if err == nil && !slices.Contains(tree.tables, root) {
		err = &problem.Problem{What: fmt.Sprintf("table %s cannot replicate", root), Why: "it is unlogged or no table, or belongs to an extension or to pgmm"}
	}
	return tree, err
}

// tableCommand makes the handler that carries out an action.
func (n *node) tableCommand(action consensus.TableAction) func(context.Context, admin.TableRequest, func(admin.JoinProgress) error) error {
	return func(ctx context.Context, request admin.TableRequest, send func(admin.JoinProgress) error) error {
		m, err := n.dataMember()
		if err != nil {
			return err
		}
		out := &reporter{send: send, last: admin.JoinProgress{Node: n.cfg.Name}}
		id, err := m.startTableTask(ctx, action, request, out)
		if err != nil {
			return fmt.Errorf("cannot %s %s: %w", action, request.Table, err)
		}
		return m.watchTableTask(ctx, id, out)
	}
}

// startTableTask returns 0 if there is nothing to do.
func (m *member) startTableTask(ctx context.Context, action consensus.TableAction, request admin.TableRequest, out *reporter) (uint64, error) {
	for {
		state, err := m.group.Refresh(ctx)
		if err != nil {
			return 0, err
		}
		task, err := m.planTableTask(ctx, state, action, request)
		if err != nil || task == nil {
			return 0, err
		}
		if id, err := consensus.Submit(ctx, m.group, consensus.StartTableTask{Task: *task}); err != nil || id != 0 {
			return id, err
		}
		if delay := m.group.State().TableTaskDelay(*task); delay != nil {
			if err := out.say("waiting: " + delay.What); err != nil {
				return 0, err
			}
		}
		if _, err := m.group.Await(ctx, func(s *consensus.State) bool { return s.TableTaskDelay(*task) == nil }); err != nil {
			return 0, err
		}
	}
}

func (m *member) planTableTask(ctx context.Context, state *consensus.State, action consensus.TableAction, request admin.TableRequest) (*consensus.TableTask, error) {
	if self := m.self(state); self.State != consensus.Active {
		return nil, &problem.Problem{What: fmt.Sprintf("node %q is %s", self.Name, self.State), Fix: "name an active node with --node"}
	}
	if err := m.requireEpoch(ctx, action); err != nil {
		return nil, err
	}
	tree, err := m.readTree(ctx, request.Table)
	if err != nil {
		return nil, err
	}
	task, busy := &consensus.TableTask{Action: action, Tables: tree.tables}, state.TableTask != nil
	switch action {
	case consensus.ExcludeTable:
		if tree.counters {
			return nil, &problem.Problem{
				What: "it has counters", Why: "what the nodes add to them apart could not be added up later",
				Fix: "make them plain columns first, with `mmctl table counter --remove`",
			}
		} else if tree.excluded == len(tree.tables) && !busy {
			return nil, nil
		}
	case consensus.IncludeTable:
		if task.Donor = m.id; tree.obstacles != nil || tree.excluded == 0 && tree.replicated > 0 && !busy {
			return nil, problem.Join(tree.obstacles)
		} else if tree.besideCounters && tree.excluded > 0 {
			return nil, &problem.Problem{
				What: "other partitions of its table have counters", Why: "the one that is included would have none, and lose increments",
				Fix: "make them plain columns meanwhile, with `mmctl table counter --remove`",
			}
		}
	case consensus.ResyncTable:
		if tree.replicated == 0 {
			return nil, &problem.Problem{What: "it does not replicate", Fix: "`mmctl table include` makes its rows equal too"}
		}
		donor, err := m.chooseDonor(state, request.From)
		if err != nil {
			return nil, err
		}
		task.Donor, task.Target = donor.ID, m.id
		if now := state.TableTask; busy && request.From != "" && now.Target == m.id && now.Tables[0] == task.Tables[0] && now.Donor != donor.ID {
			return nil, &problem.Problem{What: "it is being copied from another node", Fix: now.Busy().Fix}
		}
		if err := m.requireRunning(ctx, state, consensus.Member.Applies); err != nil {
			return nil, err
		}
		return task, tablesync.CheckResync(ctx, m.db, m.dsnOf(donor), tree.tables)
	}
	return task, m.requireRunning(ctx, state, consensus.Member.Applies)
}

// requireEpoch keeps a table from being found by a name that it no longer has, or judged fit to replicate by an old definition.
func (m *member) requireEpoch(ctx context.Context, action consensus.TableAction) error {
	if fenced, err := m.holdsFence(ctx); err != nil || !fenced && action != consensus.IncludeTable {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, epochPatience)
	defer cancel()
	err := m.awaitEpoch(waiting, m.db)
	if err != nil && waiting.Err() != nil && ctx.Err() == nil {
		return &problem.Problem{What: fmt.Sprintf("node %q has yet to apply the latest DDL", m.cfg.Name), Fix: "`mmctl status` shows the link that it waits for"}
	}
	return err
}

func (m *member) chooseDonor(state *consensus.State, name string) (consensus.Member, error) {
	var names []string
	for _, peer := range state.Peers(m.id) {
		if peer.State == consensus.Active && (name == "" || name == peer.Name) {
			return peer, nil
		} else if peer.State == consensus.Active {
			names = append(names, peer.Name)
		}
	}
	if len(names) == 0 {
		return consensus.Member{}, &problem.Problem{What: "there is no other node to copy from"}
	}
	return consensus.Member{}, &problem.Problem{What: fmt.Sprintf("%q is no peer of node %q", name, m.cfg.Name), Fix: "use --from with one of " + strings.Join(names, ", ")}
}

func (m *member) watchTableTask(ctx context.Context, id uint64, out *reporter) error {
	seen := map[[2]string]admin.TableSync{}
	for began := time.Now(); ; {
		state, changed := m.group.Watch()
		if id != 0 && state.DroppedTableTask == id {
			return &problem.Problem{What: "it was given up, as the table was excluded or the donor removed"}
		}
		if state.TableTask == nil || state.TableTask.ID != id {
			return out.show(admin.JoinProgress{Step: "done", Tables: ready(slices.Collect(maps.Values(seen)))})
		}
		var now admin.JoinProgress
		reports := m.gatherFrom(ctx, state.Owing())
		for _, member := range state.Owing() {
			r := reports[member.ID]
			now.Step = cmp.Or(now.Step, fmt.Sprintf("%s: %s", member.Name, cmp.Or(r.Doing, "starting")))
			now.Tables = append(now.Tables, r.Tables...)
			now.Warnings = append(now.Warnings, about("node "+member.Name, r.Warnings...)...)
		}
		for _, t := range now.Tables {
			seen[[2]string{t.Node, t.Name}] = t
		}
		if err := out.showWaiting(ctx, m, now); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		case <-time.After(min(2*progressInterval+time.Since(began)/10, time.Second)):
		}
	}
}

// tableTaskWarnings says what a task under way waits for.
func tableTaskWarnings(state *consensus.State, reports map[ident.NodeID]report) []problem.Problem {
	var warnings []problem.Problem
	for _, member := range state.Owing() {
		warnings = append(warnings, problem.Problem{
			What: state.TableTask.Busy().What,
			Why:  fmt.Sprintf("node %s: %s", member.Name, cmp.Or(reports[member.ID].Doing, "has yet to take its step")),
		})
	}
	return warnings
}
