package node

// A joining member's steps. Each can be repeated, so after any failure they all
// run again; package sync describes the copy.
//
//  1. Close the database to applications, and make a slot on every peer.
//  2. Copy schema and tables from the donor.
//  3. Copied: the peers make their slots here.
//  4. CatchingUp: stream from every peer, up to a barrier that follows all cuts.
//  5. Wait until every peer has passed those barriers too. Else the donor's
//     death could leave this node with changes that nobody can relay.
//  6. Become active, and only then open for writes: a node that raft shows as
//     joining has no writes of its own, and can be dropped without a relay.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"sync"
	"time"

	"pgmm/apply"
	"pgmm/consensus"
	"pgmm/internal/ddl"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
	"pgmm/internal/schema"
	"pgmm/internal/waypoint"
	tablesync "pgmm/sync"
)

// closeEnough ends the catch-up: the node is then about this far behind.
const closeEnough = time.Second

// joining is what the join's task tells those who watch it.
type joining struct {
	progress *tablesync.Progress

	mu sync.Mutex
	// failure ended the last attempt at the copy; repeatedAt is when that began, if the one before failed alike.
	failure    error
	repeatedAt time.Time
}

func (j *joining) ended(began time.Time, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.repeatedAt = time.Time{}
	if err != nil && j.failure != nil && !tablesync.Transient(err) && err.Error() == j.failure.Error() {
		j.repeatedAt = began
	}
	j.failure = err
}

// stuckSince returns a failure that trying again after t has not mended.
func (j *joining) stuckSince(t time.Time) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.repeatedAt.After(t) {
		return nil
	}
	return errors.Join(j.failure, &problem.Problem{
		What: "the node keeps trying",
		Fix:  "mend that and run the same command, or abandon the join with `mmctl leave` and the node's name",
	})
}

// followMembership opens and closes the database as the member's state requires.
func (m *member) followMembership(ctx context.Context, state *consensus.State) error {
	self := m.self(state)
	ctx, cancel := m.while(ctx, func(now *consensus.State) bool {
		return m.self(now).State == self.State && (self.State != consensus.Joining || now.TableTasks == state.TableTasks)
	})
	defer cancel()
	var err error
	switch self.State {
	case consensus.Joining:
		err = m.runJoin(ctx, state)
	case consensus.Active:
		if err = m.finishJoin(ctx); err == nil {
			err = m.reopen(ctx, state)
		}
	case consensus.Leaving:
		err = m.deliver(ctx, state)
	case consensus.Removed:
		err = m.beRemoved(ctx, self)
	}
	if ctx.Err() != nil {
		return nil // the next state has its own steps
	}
	return err
}

func (m *member) source(state *consensus.State, donor consensus.Member, progress *tablesync.Progress) tablesync.Source {
	s := tablesync.Source{
		Link:  ident.Link{Cluster: m.cluster, From: donor.ID, To: m.id},
		Local: m.dsn(), Donor: m.dsnOf(donor), Names: map[ident.NodeID]string{}, Progress: progress,
	}
	for _, member := range state.Members {
		s.Names[member.ID] = member.Name
	}
	return s
}

func (m *member) runJoin(ctx context.Context, state *consensus.State) error {
	request, peers, progress := m.self(state).Join, state.Peers(m.id), m.joining.progress
	donor, _ := state.Member(request.Donor)
	join := &tablesync.Join{Source: m.source(state, donor, progress), Schema: schemaOptions(state, request), Workers: m.cfg.MaxSyncWorkers}
	if request.Phase == consensus.Copying {
		if state.TableTask != nil {
			progress.SetStep("waiting: " + state.TableTask.Busy().What)
			return nil
		}
		if err := m.copyDatabase(ctx, join, peers); err != nil {
			return err
		}
	}
	if _, err := consensus.Submit(ctx, m.group, consensus.AdvanceJoin{Node: m.id, To: consensus.Copied, TableTasks: state.TableTasks}); err != nil {
		return err
	}
	waypoint.Reach("join: waiting for readers")
	for _, peer := range peers {
		progress.SetStep(fmt.Sprintf("waiting for %s to read from this node", peer.Name))
		if err := awaitApplied(ctx, m.dsnOf(peer), map[ident.NodeID]ident.LSN{m.id: 1}); err != nil {
			return err
		}
	}
	barriers, err := m.catchUp(ctx, peers)
	if err != nil {
		return err
	}
	waypoint.Reach("join: caught up")
	if err := join.Refresh(ctx); err != nil {
		return err
	}
	for _, peer := range peers {
		progress.SetStep(fmt.Sprintf("waiting for %s to apply all that this node has", peer.Name))
		others := maps.Clone(barriers)
		delete(others, peer.ID)
		if err := awaitApplied(ctx, m.dsnOf(peer), others); err != nil {
			return err
		}
	}
	progress.SetStep("opening for writes")
	if err := tablesync.AwaitClock(ctx, m.db); err != nil {
		return err
	}
	if err := tablesync.Advance(ctx, m.db, tablesync.SyncDone, tablesync.Ready); err != nil {
		return err
	}
	_, err = consensus.Submit(ctx, m.group, consensus.Advance{Node: m.id, To: consensus.Active})
	return err
}

func (m *member) copyDatabase(ctx context.Context, join *tablesync.Join, peers []consensus.Member) error {
	if err := schema.CloseWrites(ctx, m.db, fmt.Sprintf("pgmm node %q is joining its cluster and takes no writes yet", m.cfg.Name)); err != nil {
		return err
	}
	waypoint.Reach("join: making slots")
	for _, peer := range peers {
		join.Progress.SetStep(fmt.Sprintf("creating a slot on %s, which waits for the transactions open there", peer.Name))
		if err := apply.Prepare(ctx, m.linkConfig(peer)); err != nil {
			return err
		}
	}
	donor, err := pg.Connect(ctx, join.Donor, "join", nil)
	if err != nil {
		return err
	}
	defer pg.Close(donor)
	// DDL from before the slots is in no stream, so the donor's schema has to have it.
	join.Progress.SetStep("waiting for the donor to apply the latest DDL")
	if err := m.awaitEpoch(ctx, donor); err != nil {
		return err
	}
	m.syncOrigins.RLock()
	defer m.syncOrigins.RUnlock()
	began := time.Now()
	err = join.Copy(ctx)
	if m.joining.ended(began, err); err != nil {
		return err
	}
	if err := ddl.Inherit(ctx, m.db, donor); err != nil {
		return err
	}
	waypoint.Reach("join: taking sequences")
	return m.takeSequences(ctx, donor)
}

// catchUp applies every peer up to a barrier, and again while that narrows the
// gap. It returns the first barriers, which follow every cut.
func (m *member) catchUp(ctx context.Context, peers []consensus.Member) (first map[ident.NodeID]ident.LSN, err error) {
	if err := tablesync.Advance(ctx, m.db, tablesync.FinishedCopy, tablesync.CatchUp); err != nil {
		return nil, err
	}
	if _, err := consensus.Submit(ctx, m.group, consensus.AdvanceJoin{Node: m.id, To: consensus.CatchingUp}); err != nil {
		return nil, err
	}
	waypoint.Reach("join: catching up")
	for before := time.Duration(math.MaxInt64); ; {
		began, barriers := time.Now(), map[ident.NodeID]ident.LSN{}
		for _, peer := range peers {
			m.joining.progress.SetStep("catching up with " + peer.Name)
			if barriers[peer.ID], err = m.barrierOn(ctx, peer); err != nil {
				return nil, err
			}
			if err := tablesync.AwaitPosition(ctx, m.db, peer.ID, barriers[peer.ID]); err != nil {
				return nil, err
			}
		}
		if first == nil {
			first = barriers
		}
		took := time.Since(began)
		if took < closeEnough || took > before/4*3 {
			return first, tablesync.Advance(ctx, m.db, tablesync.CatchUp, tablesync.SyncDone)
		}
		before = took
	}
}

// awaitApplied returns once a database has applied each stream up to a position.
func awaitApplied(ctx context.Context, dsn pg.DSN, positions map[ident.NodeID]ident.LSN) error {
	conn, err := pg.Connect(ctx, dsn, "wait", nil)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	for node, position := range positions {
		if err := tablesync.AwaitPosition(ctx, conn, node, position); err != nil {
			return err
		}
	}
	return nil
}

func (m *member) finishJoin(ctx context.Context) error {
	if planned, err := tablesync.Planned(ctx, m.db); err != nil || !planned {
		return err
	}
	waypoint.Reach("join: opening")
	if err := schema.OpenWrites(ctx, m.db); err != nil {
		return err
	}
	m.log.Info("joined; the database takes writes")
	return tablesync.Forget(ctx, m.db)
}
