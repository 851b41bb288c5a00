package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/problem"
)

const (
	// waitRounds covers the changes, and then what applying them made nodes send.
	waitRounds   = 2
	slowestPoll  = 20 * time.Millisecond
	refreshLimit = time.Second
)

const passCall admin.Endpoint[passRequest, admin.None] = "pass"

// passRequest is answered once the node has applied each peer up to a position.
type passRequest struct {
	To        addressee                  `json:"to"`
	Positions map[ident.NodeID]ident.LSN `json:"positions"`
}

func (m *member) wait(ctx context.Context, request admin.WaitRequest) (admin.None, error) {
	limited, cancel := context.WithTimeout(ctx, request.Timeout)
	defer cancel()
	var err error
	for again := true; again; again = errors.As(err, new(*admin.NoAnswerError)) && sleep(limited, firstRetry) {
		if err = m.awaitDelivery(limited); err == nil {
			err = m.mendEverywhere(limited)
		}
	}
	if err == nil || limited.Err() == nil || ctx.Err() != nil {
		return admin.None{}, err
	}
	timeout := problem.Problem{What: fmt.Sprintf("the nodes have not caught up within %s", request.Timeout)}
	reasons := faults(m.clusterStatus(ctx))
	if len(reasons) == 0 {
		timeout.Why, timeout.Fix = "every link is streaming", "see the lag in `mmctl status`, and wait again with a longer --timeout"
	}
	return admin.None{}, problem.Join(append([]problem.Problem{timeout}, reasons...))
}

// awaitDelivery returns once all that was committed anywhere before the call,
// and its consequences, is applied on every node that has all its tables.
func (m *member) awaitDelivery(ctx context.Context) error {
	// This hears of a node that has just joined. No leader is needed otherwise.
	refreshing, cancel := context.WithTimeout(ctx, refreshLimit)
	_, _ = m.group.Refresh(refreshing)
	cancel()
	for round := 0; round < waitRounds; {
		// A removed node's last changes count too.
		state, err := m.group.Await(ctx, func(s *consensus.State) bool { return len(s.Relaying()) == 0 })
		if err != nil {
			return err
		}
		if m.self(state).State == consensus.Removed {
			return fmt.Errorf("node %q was removed from the cluster", m.cfg.Name)
		}
		if err := m.deliverRound(ctx, state); err == nil {
			round++
		} else if !sleep(ctx, firstRetry) {
			return errors.Join(err, ctx.Err())
		}
	}
	nodes := slices.DeleteFunc(m.group.State().DataNodes(), func(node consensus.Member) bool { return node.State != consensus.Active })
	return onEach(ctx, nodes, func(ctx context.Context, i int) error {
		_, err := recountCall.Call(ctx, m.client, nodes[i].Address, m.to(nodes[i]))
		return err
	})
}

// deliverRound fails if one of the nodes is removed meanwhile.
func (m *member) deliverRound(ctx context.Context, state *consensus.State) error {
	nodes := slices.DeleteFunc(state.DataNodes(), func(node consensus.Member) bool { return !node.Applies() })
	ctx, cancel := m.while(ctx, func(now *consensus.State) bool {
		return !slices.ContainsFunc(nodes, func(node consensus.Member) bool { node, _ = now.Member(node.ID); return !node.Applies() })
	})
	defer cancel()
	barriers := make([]ident.LSN, len(nodes))
	err := onEach(ctx, nodes, func(ctx context.Context, i int) (err error) {
		barriers[i], err = m.barrierOn(ctx, nodes[i])
		return err
	})
	if err != nil {
		return err
	}
	return onEach(ctx, nodes, func(ctx context.Context, i int) error {
		request := passRequest{To: m.to(nodes[i]), Positions: map[ident.NodeID]ident.LSN{}}
		for j, from := range nodes {
			if j != i {
				request.Positions[from.ID] = barriers[j]
			}
		}
		_, err := passCall.Call(ctx, m.client, nodes[i].Address, request)
		return err
	})
}

// onEach runs do for all nodes at once, and stops at the first failure.
func onEach(ctx context.Context, nodes []consensus.Member, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for i, node := range nodes {
		group.Go(func() error {
			if err := do(ctx, i); err != nil {
				return fmt.Errorf("node %s: %w", node.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (m *member) answerPass(ctx context.Context, request passRequest) (admin.None, error) {
	if err := m.checkAddressee(request.To); err != nil {
		return admin.None{}, err
	}
	for pause := time.Millisecond; ; pause = min(2*pause, slowestPoll) {
		if !m.attached.Load() {
			return admin.None{}, m.detached()
		}
		positions, err := journal.Positions(ctx, m.db)
		if err != nil {
			return admin.None{}, err
		}
		passed := true
		for peer, wanted := range request.Positions {
			passed = passed && positions[peer] >= wanted
		}
		if passed {
			return admin.None{}, nil
		}
		if !sleep(ctx, pause) {
			return admin.None{}, ctx.Err()
		}
	}
}
