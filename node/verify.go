package node

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/catalog"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/problem"
	tablesync "pgmm/sync"
)

const (
	// A wait for the links goes on for as long as they stream. This often it checks
	// that they do, and it gives up when they did not twice in a row.
	settleCheck = time.Second
	// dueCheck is how often the node looks for tables that are due to be verified.
	dueCheck = 10 * time.Second
)

func (m *member) verify(ctx context.Context, request admin.VerifyRequest, send func(admin.VerifyEvent) error) error {
	comparison, err := m.comparisonOf(ctx, request.Tables, request.Fence)
	if err != nil {
		return err
	}
	comparison.Throttle = request.Throttle
	comparison.Progress = func(at admin.ScanProgress) { _ = send(admin.VerifyEvent{Progress: &at}) } // a caller that has gone ends ctx
	began, allEqual := time.Now(), len(request.Tables) == 0
	err = tablesync.Verify(ctx, comparison, func(event admin.VerifyEvent) error {
		allEqual = allEqual && (event.Table == nil || event.Table.Differing == 0 && event.Table.Unverified == nil)
		return send(event)
	})
	for _, replica := range comparison.Replicas {
		if node, _ := m.group.State().Member(replica.ID); allEqual && err == nil {
			_, err = verifiedCall.Call(ctx, m.client, node.Address, verifiedRequest{m.to(node), time.Since(began)})
		}
	}
	return err
}

const verifiedCall admin.Endpoint[verifiedRequest, admin.None] = "verified"

// verifiedRequest tells a node that all tables have just been found equal.
type verifiedRequest struct {
	To   addressee     `json:"to"`
	Took time.Duration `json:"took"`
}

func (m *member) answerVerified(ctx context.Context, request verifiedRequest) (admin.None, error) {
	if err := m.checkAddressee(request.To); err != nil {
		return admin.None{}, err
	}
	return admin.None{}, m.trustClock(ctx, request.Took)
}

func (m *member) comparisonOf(ctx context.Context, typed []string, mayFence bool) (tablesync.Comparison, error) {
	comparison, err := m.comparison(m.group.State())
	if err != nil {
		return comparison, err
	}
	if mayFence {
		comparison.Fence = func(ctx context.Context, table ident.Table, step func(context.Context) error) error {
			return m.fenced(ctx, "comparison of "+table.String(), []ident.Table{table}, step)
		}
	}
	replicated, err := catalog.Replicated(ctx, m.db)
	if err != nil {
		return comparison, err
	}
	for _, name := range typed {
		family, err := catalog.Family(ctx, m.db, name)
		if err != nil {
			return comparison, err
		}
		if !slices.ContainsFunc(family, func(t ident.Table) bool { return slices.Contains(replicated, t) }) {
			return comparison, &problem.Problem{What: fmt.Sprintf("table %s does not replicate", family[0]), Fix: "`mmctl status` lists the tables that do not"}
		}
		comparison.Tables = append(comparison.Tables, family...)
	}
	return comparison, nil
}

// comparison covers the active nodes: a joining one does not claim to be equal yet.
func (m *member) comparison(state *consensus.State) (tablesync.Comparison, error) {
	c := tablesync.Comparison{Cluster: m.cluster, Scope: state.Scope, Names: map[ident.NodeID]string{}, Settle: m.settle, Progress: func(admin.ScanProgress) {}}
	self := m.self(state)
	if self.State != consensus.Active {
		return c, &problem.Problem{What: fmt.Sprintf("node %q is %s", self.Name, self.State), Fix: "name an active node with --node"}
	}
	for _, member := range state.Members {
		c.Names[member.ID] = member.Name
	}
	for _, member := range append([]consensus.Member{self}, state.Peers(m.id)...) {
		if member.State == consensus.Active {
			c.Replicas = append(c.Replicas, tablesync.Replica{ID: member.ID, Name: member.Name, DSN: m.dsnOf(member)})
		}
	}
	return c, nil
}

// settle is awaitDelivery for work with no deadline: it ends when a link is not running.
func (m *member) settle(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	delivered := make(chan error, 1)
	go func() { delivered <- m.awaitDelivery(ctx) }()
	for stoppedBefore := false; ; {
		select {
		case err := <-delivered:
			return err
		case <-time.After(settleCheck):
		}
		status := m.clusterStatus(ctx)
		active := func(name string) bool { node, _ := m.group.State().Named(name); return node.State == consensus.Active }
		stopped := slices.ContainsFunc(status.Links, func(l admin.LinkStatus) bool { return l.State != admin.LinkStreaming && active(l.From) && active(l.To) })
		if stopped && stoppedBefore {
			return fmt.Errorf("cannot tell lag from differences: %w", problem.Join(faults(status)))
		}
		stoppedBefore = stopped
	}
}

// verifyOnSchedule is no reconciler: a run that fails is not to be repeated at once.
func (m *member) verifyOnSchedule(ctx context.Context) {
	const what = "verify tables on schedule"
	defer m.troubles.set(what, nil)
	pause := dueCheck
	if m.cfg.VerifyInterval > 0 {
		pause = min(pause, m.cfg.VerifyInterval)
	}
	var attempted time.Time
	for sleep(ctx, pause) {
		due, err := m.dueTables(ctx, attempted)
		if err == nil && len(due) > 0 {
			attempted = time.Now()
			err = m.verifyQuietly(ctx, due)
		}
		if err != nil || len(due) > 0 {
			m.noteOutcome(ctx, what, err)
		}
	}
}

// dueTables are those on which a race has cast a doubt since they were last checked and, on the first
// active node, those whose interval is over. Tables that could not be checked wait a tenth of it.
func (m *member) dueTables(ctx context.Context, attempted time.Time) ([]ident.Table, error) {
	state, interval := m.group.State(), m.cfg.VerifyInterval
	if m.self(state).State != consensus.Active {
		return nil, nil
	}
	first := !slices.ContainsFunc(state.Peers(m.id), func(peer consensus.Member) bool { return peer.State == consensus.Active && peer.ID < m.id })
	rows, _ := m.db.Query(ctx, `
		SELECT n.nspname, c.relname FROM mm.tables t JOIN pg_class c ON c.oid = t.rel JOIN pg_namespace n ON n.oid = c.relnamespace
		LEFT JOIN mm.verified v USING (rel), coalesce(v.checked_at, '-infinity') checked
		WHERE $1 AND checked < now() - $2::interval OR t.rel IN (SELECT d.rel FROM mm.doubts d WHERE d.rel = t.rel AND d.row_text IS NULL AND d.since > greatest(checked, `+journal.IncludeDoubtSQL+`))`,
		first && interval > 0 && time.Since(attempted) > interval/10, interval)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[ident.Table])
}

func (m *member) verifyQuietly(ctx context.Context, tables []ident.Table) error {
	comparison, err := m.comparison(m.group.State())
	if err != nil {
		return err
	}
	comparison.Tables, comparison.Throttle = tables, true
	var differing []problem.Problem
	err = tablesync.Verify(ctx, comparison, func(event admin.VerifyEvent) error {
		for _, d := range event.Schema {
			differing = append(differing, problem.Problem{What: d.Object + " differs between the nodes", Fix: "`mmctl verify` shows how"})
		}
		if t := event.Table; t != nil && t.Differing > 0 {
			m.log.Error("rows differ between the nodes", "table", t.Table, "rows", t.Differing)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return problem.Join(differing)
}
