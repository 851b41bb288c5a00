package node

import (
	"context"
	"fmt"
	"slices"
	"time"

	"pgmm/apply"
	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/ddl"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

const (
	// counterPatience is how long `table counter` waits for the other nodes.
	counterPatience = 30 * time.Second
	// turnPatience is how long a join or a leave waits for DDL.
	turnPatience = 20 * time.Second
	// epochPatience is how long a table command waits for this node to apply DDL.
	epochPatience = 5 * time.Second
	// logPatience is how long `ddl log` waits for a node's answer.
	logPatience = 2 * time.Second
)

func (n *node) ddlRoutes(s *admin.Server) {
	admin.DDL.Handle(s, withData(n, (*member).runDDL))
	admin.DDLLog.Handle(s, asMember(n, (*member).ddlLog))
	admin.DDLLogOfNode.Handle(s, withData(n, (*member).ownDDLLog))
	admin.TableCounter.Handle(s, withData(n, (*member).setCounters))

	admin.FenceHold.Handle(s, withDDL(n, (*ddl.Service).Hold))
	admin.FenceDrain.Handle(s, withDDL(n, (*ddl.Service).Drain))
	admin.FenceLift.Handle(s, withDDL(n, (*ddl.Service).Lift))
	admin.DDLNeeds.Handle(s, withDDL(n, (*ddl.Service).Lacks))
}

func withDDL[Request, Response any](n *node, answer func(*ddl.Service, context.Context, Request) (Response, error)) func(context.Context, Request) (Response, error) {
	return asMember(n, func(m *member, ctx context.Context, request Request) (Response, error) {
		service := m.ddl.Load()
		if service == nil {
			return *new(Response), m.detached()
		}
		return answer(service, ctx, request)
	})
}

// serveDDL gives the database's transactions the turn and their fences.
func (m *member) serveDDL(ctx context.Context) {
	service, err := ddl.NewService(ctx, ddl.Config{
		Self: m.id, Group: m.group, Client: m.client, Links: fenceLinks{m}, DSN: m.dsn(), DB: m.db, Log: m.log,
	})
	if err != nil {
		m.halt(err)
		return
	}
	defer service.Close()
	m.ddl.Store(service)
	defer m.ddl.Store(nil)
	runAll(ctx, []task{
		m.persist("answer DDL", service.Listen),
		m.persist("end a DDL turn or lift its fence", service.Settle),
	})
}

// persist makes a task of a loop that returns only on failure.
func (m *member) persist(what string, loop func(context.Context) error) task {
	return m.reconciler(what, 0, func(ctx context.Context, _ *consensus.State) error {
		mended := time.AfterFunc(2*lastRetry+10*time.Second, func() { m.troubles.set(what, nil) })
		defer mended.Stop()
		return loop(ctx)
	})
}

// fenced runs step while no application on any node can write to the tables,
// and every node has applied all that was written to them.
func (m *member) fenced(ctx context.Context, purpose string, tables []ident.Table, step func(context.Context) error) error {
	service := m.ddl.Load()
	if service == nil {
		return m.detached()
	}
	return service.Fenced(ctx, purpose, tables, step)
}

// hasEpoch reports whether a database has applied all DDL that raft knows of.
func (m *member) hasEpoch(ctx context.Context, db pg.DB) (bool, error) {
	reached, err := ddl.Epoch(ctx, db)
	log := m.group.State().DDL
	return log.SkipLost(reached) >= log.Epoch, err
}

func (m *member) awaitEpoch(ctx context.Context, db pg.DB) error {
	for {
		if has, err := m.hasEpoch(ctx, db); has || err != nil {
			return err
		}
		if !sleep(ctx, slowestPoll) {
			return ctx.Err()
		}
	}
}

func (m *member) awaitEpochOn(ctx context.Context, dsn pg.DSN) error {
	conn, err := pg.Connect(ctx, dsn, "epoch", nil)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	return m.awaitEpoch(ctx, conn)
}

// fenceLinks is a member's links as a fence needs them.
type fenceLinks struct{ m *member }

func (l fenceLinks) Barrier(ctx context.Context) (ident.LSN, error) {
	return apply.Barrier(ctx, l.m.db)
}

func (l fenceLinks) From(peer ident.NodeID) (admin.LinkState, ident.LSN) {
	if w := l.m.worker(peer); w != nil {
		status := w.Status()
		if status.State == apply.Waiting {
			return admin.LinkStreaming, status.Position // it passes by itself
		}
		return linkStates[status.State], status.Position
	}
	if paused := l.m.folder.read().Paused; paused.covers(peer) {
		return admin.LinkPaused, 0
	}
	return admin.LinkConnecting, 0
}

func (m *member) runDDL(ctx context.Context, request admin.DDLRequest) (admin.DDLResponse, error) {
	done, err := ddl.Run(ctx, m.dsn(), request)
	if err != nil {
		return done, err
	}
	if done.Epoch, err = ddl.Epoch(ctx, m.db); err != nil {
		return done, err
	}
	return done, m.awaitDDL(ctx, request.Timeout)
}

func (m *member) setCounters(ctx context.Context, request admin.CounterRequest) (admin.CounterResponse, error) {
	now, err := ddl.SetCounters(ctx, m.dsn(), request)
	if err != nil {
		return now, err
	}
	return now, m.awaitDDL(ctx, counterPatience)
}

func (m *member) awaitDDL(ctx context.Context, timeout time.Duration) error {
	if _, err := m.wait(ctx, admin.WaitRequest{Timeout: timeout}); err != nil {
		return problem.Join(append([]problem.Problem{{
			What: fmt.Sprintf("it has committed on node %q, but not every node has applied it yet", m.cfg.Name),
			Fix:  "do not run it again: the others catch up by themselves, as `mmctl ddl log` shows",
		}}, problem.All(err)...))
	}
	return nil
}

func (m *member) ownDDLLog(ctx context.Context, request admin.DDLLogRequest) (admin.NodeDDLLog, error) {
	return ddl.ReadLog(ctx, m.db, request.Limit)
}

// ddlLog is the log of the node that has got furthest, and how far the others have.
func (m *member) ddlLog(ctx context.Context, request admin.DDLLogRequest) ([]admin.DDLEntry, error) {
	ctx, cancel := context.WithTimeout(ctx, logPatience)
	defer cancel()
	nodes := m.group.State().DataNodes()
	logs, failures := make([]admin.NodeDDLLog, len(nodes)), make([]error, len(nodes))
	_ = onEach(ctx, nodes, func(ctx context.Context, i int) error {
		logs[i], failures[i] = admin.DDLLogOfNode.Call(ctx, m.client, nodes[i].Address, request)
		return nil
	})
	if !slices.Contains(failures, nil) {
		return nil, failures[0]
	}
	var furthest admin.NodeDDLLog
	for _, log := range logs {
		if log.Epoch > furthest.Epoch {
			furthest = log
		}
	}
	entries := append([]admin.DDLEntry{}, furthest.Entries...)
	for e := range entries {
		entry := &entries[e]
		entry.AppliedOn, entry.PendingOn = []string{}, []string{}
		for i, node := range nodes {
			switch {
			case failures[i] != nil:
				entry.Unknown = append(entry.Unknown, node.Name)
			case logs[i].Epoch >= entry.Epoch:
				entry.AppliedOn = append(entry.AppliedOn, node.Name)
			default:
				entry.PendingOn = append(entry.PendingOn, node.Name)
			}
		}
	}
	return entries, nil
}

// submitBetweenTurns submits a change of membership that DDL under way would have refused.
func submitBetweenTurns[Result any](ctx context.Context, group *consensus.Group, command consensus.Command[Result]) (Result, error) {
	waiting, cancel := context.WithTimeout(ctx, turnPatience)
	defer cancel()
	for {
		before := group.State().DDL
		result, err := consensus.Submit(ctx, group, command)
		now := group.State().DDL
		if err == nil || waiting.Err() != nil || before.Turn == nil && now.Turn == nil && before.Turns == now.Turns {
			return result, err
		}
		_, _ = group.Await(waiting, func(s *consensus.State) bool { return s.DDL.Turn == nil }) // the last try says why
	}
}
