package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/ident"
	"pgmm/internal/problem"
	"pgmm/internal/transport"
)

const (
	nonVoter         = "non-voter"
	electionPatience = 30 * time.Second
)

func (n *node) status(ctx context.Context, _ admin.None) (admin.ClusterStatus, error) {
	m, err := n.member()
	if err != nil {
		return admin.ClusterStatus{Node: n.cfg.Name, Problems: problem.All(err)}, nil
	}
	for deadline := time.Now().Add(electionPatience); ; {
		status := m.fullStatus(ctx)
		if !electing(status) || time.Now().After(deadline) || !sleep(ctx, firstRetry) {
			return status, nil
		}
	}
}

// electing reports whether there is no leader although a majority answers.
func electing(s admin.ClusterStatus) bool {
	margin := 0
	for _, node := range s.Nodes {
		switch {
		case node.Role == nonVoter:
		case node.State == admin.NodeUnreachable:
			margin--
		default:
			margin++
		}
	}
	return s.Leader == "" && margin > 0
}

func (m *member) clusterStatus(ctx context.Context) admin.ClusterStatus {
	state := m.group.State()
	reports := m.gather(ctx, state)
	return summarize(state, m.id, m.group.Voters(), reports)
}

// awaitHealthy returns once the cluster is healthy, or says why it was not when ctx ended.
func (m *member) awaitHealthy(ctx context.Context) (admin.ClusterStatus, error) {
	for {
		// The last look must be whole, or it would blame the deadline.
		status := m.clusterStatus(context.WithoutCancel(ctx))
		if status.Healthy {
			return status, nil
		}
		if !sleep(ctx, 25*time.Millisecond) {
			return status, problem.Join(faults(status))
		}
	}
}

// summarize puts the members' reports together.
func summarize(state *consensus.State, self ident.NodeID, voters []ident.NodeID, reports map[ident.NodeID]report) admin.ClusterStatus {
	me, _ := state.Member(self)
	s := admin.ClusterStatus{Cluster: state.Cluster, Node: me.Name}
	if me.State == consensus.Removed {
		s.Problems = append(s.Problems, *removed(me.Name))
	}
	s.Warnings = slices.Concat(fragility(state), relayWarnings(state), tableTaskWarnings(state, reports))
	for _, member := range state.Current() {
		r := reports[member.ID]
		if r.Leads {
			s.Leader = member.Name
		}
		s.Nodes = append(s.Nodes, nodeStatus(member, slices.Contains(voters, member.ID), r))
		s.Tables = append(s.Tables, r.Tables...)
		if len(r.Problems) > 1 {
			s.Problems = append(s.Problems, about("node "+member.Name, r.Problems[1:]...)...)
		}
		s.Warnings = append(s.Warnings, about("node "+member.Name, r.Warnings...)...)
	}
	if s.Leader == "" {
		s.Problems = append(s.Problems, problem.All(consensus.ErrNoMajority)...)
	}
	for _, from := range state.DataNodes() {
		for _, to := range state.Peers(from.ID) {
			s.Links = append(s.Links, linkStatus(state.Cluster, from, to, reports))
		}
	}
	addClocks(&s, reports)
	s.Healthy = len(faults(s)) == 0
	return s
}

func nodeStatus(member consensus.Member, votes bool, r report) admin.NodeStatus {
	s := admin.NodeStatus{
		Name: member.Name, ID: member.ID, Address: member.Address, State: admin.NodeState(member.State),
		Role: nonVoter, Version: r.Version, Postgres: r.Postgres,
	}
	switch {
	case r.Leads:
		s.Role = "leader"
	case member.Witness:
		s.Role = "witness"
	case votes:
		s.Role = "voter"
	}
	if r.unreachable != nil {
		s.State, s.Problem = admin.NodeUnreachable, unreachable(member, r.unreachable)
	} else if len(r.Problems) > 0 {
		s.Problem = &r.Problems[0]
	}
	return s
}

func unreachable(member consensus.Member, err error) *problem.Problem {
	ifGone := fmt.Sprintf("; if it is gone for good, run `mmctl leave %s --force`", member.Name)
	p := &problem.Problem{What: problem.From(err).What, Fix: "start its mmnode" + ifGone}
	if errors.Is(err, context.DeadlineExceeded) {
		p.What = fmt.Sprintf("no answer from %s within %s", member.Address, reportPatience)
		p.Fix = "check the network and its mmnode" + ifGone
	} else if errors.Is(err, transport.ErrWrongSecret) {
		p.Fix = "give every node the same cluster secret"
	}
	return p
}

// linkStatus takes the state from the receiver, and the lag in bytes from the
// sender, which knows it even while the receiver is down.
func linkStatus(cluster ident.ClusterID, from, to consensus.Member, reports map[ident.NodeID]report) admin.LinkStatus {
	sender, receiver := reports[from.ID], reports[to.ID]
	link, known := receiver.Links[from.ID]
	s := link.LinkStatus
	if !known {
		s.State = admin.LinkUnknown
	}
	s.From, s.To = from.Name, to.Name
	slot, hasSlot := sender.Slots[ident.Link{Cluster: cluster, From: from.ID, To: to.ID}.Name()]
	s.KeptBytes, s.KeptLimitBytes = slot.KeptBytes, sender.MaxPeerWAL
	// WAL with nothing in it for the receiver is confirmed late, and is no lag.
	if caughtUp := hasSlot && slot.LagBytes == 0 || slot.AllSent && link.Drained; !caughtUp {
		s.LagBytes = slot.LagBytes
		if !link.CaughtUpAt.IsZero() {
			s.LagSeconds = max(cmp.Or(sender.Clock, receiver.Clock).Sub(link.CaughtUpAt), 0).Round(time.Millisecond).Seconds()
		}
	}
	if s.Problem != nil {
		s.Error = s.Problem.What
	}
	return s
}

// faults lists all that makes the cluster unhealthy.
func faults(s admin.ClusterStatus) []problem.Problem {
	all := slices.Clone(s.Problems)
	troubled := map[string]bool{}
	for _, node := range s.Nodes {
		if node.Problem != nil {
			troubled[node.Name] = true
			all = append(all, about("node "+node.Name, *node.Problem)...)
		}
	}
	for _, link := range s.Links {
		name := fmt.Sprintf("link %s -> %s is %s", link.From, link.To, link.State)
		switch {
		case link.State == admin.LinkStreaming, link.State == admin.LinkUnknown && troubled[link.To]:
		case link.Problem != nil:
			all = append(all, about(name, *link.Problem)...)
		default:
			all = append(all, problem.Problem{What: name})
		}
	}
	return all
}

// about returns the problems with their subject named.
func about(subject string, problems ...problem.Problem) []problem.Problem {
	problems = slices.Clone(problems)
	for i := range problems {
		problems[i].What = subject + ": " + problems[i].What
	}
	return problems
}
