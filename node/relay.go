package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"pgmm/apply"
	"pgmm/conflict"
	"pgmm/consensus"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/waypoint"
)

// relay does this node's part in every open relay. They run side by side, as one
// node's changes may wait for another's DDL.
func (m *member) relay(ctx context.Context, state *consensus.State) error {
	if !m.self(state).Applies() {
		return nil
	}
	ctx, cancel := m.while(ctx, func(now *consensus.State) bool { return rounds(now) == rounds(state) })
	defer cancel()
	relaying := state.Relaying()
	errs := make([]error, len(relaying))
	var running sync.WaitGroup
	for i, gone := range relaying {
		running.Go(func() { errs[i] = m.relayOne(ctx, gone) })
	}
	running.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return errors.Join(errs...)
}

// neededByRelay reports whether a survivor may have changes of a removed node that no active one has.
func neededByRelay(state *consensus.State, id ident.NodeID) bool {
	return slices.ContainsFunc(state.Relaying(), func(gone consensus.Member) bool {
		own, reported := gone.Relay.Positions[id]
		return !reported || !slices.ContainsFunc(state.Survivors(), func(other consensus.Member) bool {
			return other.State == consensus.Active && gone.Relay.Positions[other.ID] >= own
		})
	})
}

// rounds changes whenever a relay opens, closes or starts again.
func rounds(state *consensus.State) (all string) {
	for _, gone := range state.Relaying() {
		all += fmt.Sprint(gone.ID, ":", gone.Relay.Round, " ")
	}
	return all
}

func (m *member) relayOne(ctx context.Context, gone consensus.Member) error {
	m.steerLinks(nil) // returns once the worker for that node has
	position, err := m.reportPosition(ctx, gone)
	if err != nil {
		return err
	}
	var source consensus.Member
	var furthest ident.LSN
	_, err = m.group.Await(ctx, func(state *consensus.State) (known bool) {
		if now, _ := state.Member(gone.ID); now.Relay != nil {
			source, furthest, known = state.Furthest(now.Relay)
		}
		return known
	})
	if err != nil || position >= furthest {
		return err
	}
	waypoint.Reach("leave: relaying")
	m.log.Info("taking a removed node's last changes from a peer", "removed", gone.Name, "peer", source.Name)
	link := ident.Link{Cluster: m.cluster, From: gone.ID, To: m.id}
	if err := apply.Relay(ctx, apply.RelayConfig{Local: m.dsn(), Survivor: m.dsnOf(source), Origin: streamOrigin(link), Node: gone.ID}); err != nil {
		return fmt.Errorf("node %q, from %q: %w", gone.Name, source.Name, err)
	}
	_, err = m.reportPosition(ctx, gone)
	return err
}

func streamOrigin(link ident.Link) journal.Origin {
	return journal.Origin{Name: link.Name(), Node: link.From, Kind: conflict.Stream}
}

// reportPosition holds the link's origin as it reads, so no session that a
// killed mmnode left behind can still commit a change of that node.
func (m *member) reportPosition(ctx context.Context, gone consensus.Member) (ident.LSN, error) {
	session, err := apply.OpenSession(ctx, m.dsn(), streamOrigin(ident.Link{Cluster: m.cluster, From: gone.ID, To: m.id}))
	if err != nil {
		return 0, err
	}
	positions, err := journal.Positions(ctx, session.Conn())
	session.Close()
	if err != nil {
		return 0, err
	}
	report := consensus.ReportPosition{Removed: gone.ID, Round: gone.Relay.Round, Survivor: m.id, Position: positions[gone.ID]}
	_, err = consensus.Submit(ctx, m.group, report)
	return report.Position, err
}
