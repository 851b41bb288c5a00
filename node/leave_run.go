package node

// What a member does about its own removal, and about another's.
//
// A leaving node closes its database, waits until every peer has its last write,
// and has itself removed. It then takes all that is ours out of its database.
// One that was removed by force may hold writes that no peer has, so it only
// closes its database, and leaves the rest to its operator.
//
// Survivors even out their positions (relay.go), and drop the node's
// slots at once and its origins after that.

import (
	"context"
	"fmt"
	"time"

	"pgmm/consensus"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
	"pgmm/internal/schema"
	"pgmm/internal/waypoint"
	tablesync "pgmm/sync"
)

const (
	sweepInterval = 10 * time.Second
	// closePatience bounds the wait for a removed node's open transactions, which no longer matter.
	closePatience = 3 * time.Second
)

func (m *member) deliver(ctx context.Context, state *consensus.State) error {
	peers := state.Peers(m.id)
	if m.self(state).Join == nil {
		waypoint.Reach("leave: closing")
		if err := schema.CloseWrites(ctx, m.db, fmt.Sprintf("pgmm node %q is leaving its cluster and takes no writes meanwhile", m.cfg.Name)); err != nil {
			return err
		}
		last, err := m.barrierOn(ctx, m.self(state))
		if err != nil {
			return err
		}
		waypoint.Reach("leave: delivering")
		for _, peer := range peers {
			waiting, cancel := m.while(ctx, func(now *consensus.State) bool {
				p, _ := now.Member(peer.ID)
				return p.Applies()
			})
			err := awaitApplied(waiting, m.dsnOf(peer), map[ident.NodeID]ident.LSN{m.id: last})
			gone := waiting.Err() != nil && ctx.Err() == nil
			if cancel(); err != nil && !gone && peer.Applies() {
				return err
			}
		}
		// A removal that commits after this check loses no more than if it had come after the leave.
		if _, err := m.group.Refresh(ctx); err != nil {
			return err
		}
		if _, err := m.group.Await(ctx, func(now *consensus.State) bool { return !neededByRelay(now, m.id) }); err != nil {
			return err
		}
	}
	_, err := consensus.Submit(ctx, m.group, consensus.Expel{Node: m.id, Delivered: true})
	return err
}

// mayHoldLostWrites is true of a node that was removed by force after its database had opened.
func mayHoldLostWrites(gone consensus.Member) bool {
	return gone.Forced && gone.Join == nil && !gone.Witness
}

func (m *member) beRemoved(ctx context.Context, self consensus.Member) error {
	if !mayHoldLostWrites(self) {
		return m.stepOut(ctx)
	}
	if err := closeRemoved(ctx, m.db, self.Name, ""); err != nil {
		return err
	}
	return tablesync.Drop(ctx, m.db, m.cluster, m.owns)
}

func closeRemoved(ctx context.Context, db pg.DB, name, note string) error {
	ctx, cancel := context.WithTimeout(ctx, closePatience)
	defer cancel()
	p := removed(name)
	return schema.CloseWrites(ctx, db, fmt.Sprintf("pgmm %s and takes no writes; %s%s", p.What, p.Fix, note))
}

func removed(name string) *problem.Problem {
	return &problem.Problem{
		What: fmt.Sprintf("node %q was removed from the cluster", name),
		Why:  "its database may hold writes that reached no other node",
		Fix:  fmt.Sprintf("run `mmctl leave %s` on this node to get a plain database; to rejoin, then run `mmctl join` with an empty one", name),
	}
}

// owns reports whether a slot is on this node, or an origin in its database.
func (m *member) owns(r tablesync.Resource) bool {
	return r.Slot && r.Link.From == m.id || !r.Slot && r.Link.To == m.id
}

// stepOut stays in raft until the others no longer count on its vote, which is
// when a command returns. Of two members, the other could not else elect itself.
func (m *member) stepOut(ctx context.Context) error {
	waypoint.Reach("leave: stepping out")
	if _, err := consensus.Submit(ctx, m.group, consensus.Expel{Node: m.id}); err != nil {
		return err
	}
	go m.depart()
	<-ctx.Done() // depart ends this task
	return nil
}

// depart tries until the node is in no cluster.
func (m *member) depart() {
	for {
		err := m.exclusively(m.life, func() error { return m.cleanUp(m.life) })
		if err == nil || m.life.Err() != nil {
			return
		}
		if m.troubles.set("depart", fmt.Errorf("cannot clean up its database: %w", err)) {
			m.log.Warn("cannot clean up the database, and will try again", "error", err)
		}
		sleep(m.life, lastRetry)
	}
}

// cleanUp makes a removed member's database a plain one, and the node one in no
// cluster. Call it exclusively. After a crash the member installs our schema
// again if it is gone, learns that it is removed, and so comes back here.
func (m *member) cleanUp(ctx context.Context) error {
	if m.current.Load() != m {
		return nil
	}
	waypoint.Reach("leave: cleaning up")
	m.stop()
	if !m.cfg.Witness {
		if err := m.uninstall(ctx); err != nil {
			return err
		}
	}
	m.log.Info("left the cluster; waiting for mmctl init or mmctl join")
	return m.exit()
}

func (m *member) uninstall(ctx context.Context) error {
	m.db.Reset()
	id, installed, err := schema.ReadIdentity(ctx, m.db)
	if err != nil {
		return err
	}
	if err := m.folder.update(func(r *record) { r.Database = nil }); err != nil {
		return err
	}
	if err := tablesync.Drop(ctx, m.db, m.cluster, m.owns); err != nil || !installed || id != m.identity() {
		return err
	}
	if join := m.self(m.group.State()).Join; join != nil {
		abandon := tablesync.Abandon
		if join.SchemaExists {
			abandon = tablesync.AbandonRows
		}
		if err := abandon(ctx, m.dsn(), ident.Link{Cluster: m.cluster, From: join.Donor, To: m.id}); err != nil {
			return err
		}
		if err := tablesync.Drop(ctx, m.db, m.cluster, m.owns); err != nil {
			return err
		}
	}
	return schema.Uninstall(ctx, m.db)
}

// makeWayForJoin lets a removed node join again, unless that would lose its rows.
func (m *member) makeWayForJoin(ctx context.Context) error {
	if self := m.self(m.group.State()); mayHoldLostWrites(self) {
		m.db.Reset()
		if id, _, err := schema.ReadIdentity(ctx, m.db); err != nil {
			return err
		} else if id == m.identity() {
			return removed(self.Name)
		}
	}
	return m.cleanUp(ctx)
}

// sweep drops what removed nodes and crashed sync workers left on this server.
func (m *member) sweep(ctx context.Context, state *consensus.State) error {
	if m.self(state).State == consensus.Removed {
		return nil
	}
	var gone []ident.NodeID
	for _, member := range state.Members {
		if member.Gone() {
			gone = append(gone, member.ID)
		}
	}
	if _, err := m.db.Exec(ctx, `DELETE FROM mm.heartbeats WHERE node_id = ANY ($1)`, gone); err != nil {
		return err
	}
	if err := m.dropUnclaimedSlots(ctx, state); err != nil {
		return err
	}
	idle := m.syncOrigins.TryLock()
	if idle {
		defer m.syncOrigins.Unlock()
	}
	return tablesync.Drop(ctx, m.db, m.cluster, func(r tablesync.Resource) bool {
		from, _ := state.Member(r.Link.From)
		to, _ := state.Member(r.Link.To)
		switch {
		case r.Slot:
			return from.State == consensus.Removed || to.State == consensus.Removed
		case to.ID == m.id:
			return from.Gone() || r.Sync && idle
		}
		return to.Gone() && to.Forced // it shared this server, and will not clean up
	})
}
