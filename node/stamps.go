package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
	tablesync "pgmm/sync"
)

const stampInterval = 3 * time.Second

// mendCall ends a wait: it has the node mend now what false stamps have done.
const mendCall admin.Endpoint[addressee, admin.None] = "mend"

var errMendAfterJoin = &problem.Problem{
	What: "some of its rows may differ from the other nodes'",
	Why:  "they are mended once no node is joining, as that must be mended too",
	Fix:  "wait again after the join",
}

var errMendAfterTask = &problem.Problem{
	What: errMendAfterJoin.What,
	Why:  "they are mended once no resync, include or exclude is under way",
	Fix:  "wait again after that",
}

func (m *member) watchStamps(ctx context.Context, _ *consensus.State) error {
	_, err := m.db.Exec(ctx, `SELECT mm_private.watch_stamps($1)`, len(m.horizonPeers()) > 0)
	return err
}

// mendSettled leaves a doubt until the changes that it may concern have all arrived.
func (m *member) mendSettled(ctx context.Context, state *consensus.State) error {
	if m.self(state).State != consensus.Active {
		return nil
	}
	settled, err := journal.Settled(ctx, m.db)
	if err != nil {
		return err
	}
	if err := m.mendMisdated(ctx, settled.Time()); !errors.Is(err, errMendAfterJoin) && !errors.Is(err, errMendAfterTask) {
		return err
	}
	return nil
}

// mendEverywhere takes one node at a time, as each may write on all.
func (m *member) mendEverywhere(ctx context.Context) error {
	for _, node := range m.group.State().DataNodes() {
		if node.State != consensus.Active {
			continue
		}
		if _, err := mendCall.Call(ctx, m.client, node.Address, m.to(node)); err != nil {
			return fmt.Errorf("node %s: %w", node.Name, err)
		}
	}
	return nil
}

func (m *member) answerMend(ctx context.Context, to addressee) (admin.None, error) {
	if err := m.checkAddressee(to); err != nil {
		return admin.None{}, err
	}
	if err := m.watchStamps(ctx, nil); err != nil {
		return admin.None{}, err
	}
	now, err := readClock(ctx, m.db)
	if err != nil {
		return admin.None{}, err
	}
	return admin.None{}, m.mendMisdated(ctx, now.server)
}

func (m *member) mendMisdated(ctx context.Context, before time.Time) error {
	m.mending.Lock()
	defer m.mending.Unlock()
	for {
		doubts, err := tablesync.ReadMisdated(ctx, m.db, before)
		if err != nil || len(doubts) == 0 {
			return err
		}
		state := m.group.State()
		if _, joining := state.Joiner(); joining {
			return errMendAfterJoin
		}
		if state.TableTask != nil {
			return errMendAfterTask
		}
		comparison, err := m.comparison(state)
		if err != nil {
			return err
		}
		if err := tablesync.MendMisdated(ctx, m.undisturbed(state, comparison), doubts); err != nil {
			return err
		}
	}
}

// checkStampsTracked is needed only on connecting, as the setting takes a restart.
func checkStampsTracked(ctx context.Context, db pg.DB) error {
	var tracked bool
	if err := db.QueryRow(ctx, `SELECT current_setting('track_commit_timestamp')::boolean`).Scan(&tracked); err != nil || tracked {
		return err
	}
	return &problem.Problem{
		What: "its server has track_commit_timestamp = off",
		Why:  "conflicts are decided by commit time",
		Fix:  "ALTER SYSTEM SET track_commit_timestamp = on; then restart PostgreSQL",
	}
}

func (m *member) reportStamps(ctx context.Context, r *report) error {
	var lost bool
	err := m.db.QueryRow(ctx, `SELECT $1 AND mm_private.stamps_lost() OR EXISTS (SELECT FROM mm.misdated WHERE key IS NULL)`,
		len(m.horizonPeers()) > 0).Scan(&lost)
	if lost {
		r.Problems = append(r.Problems, problem.Problem{
			What: "its server has discarded commit timestamps that were still needed",
			Why:  "rows written here may lose to earlier changes, on this node only",
			Fix:  "bring every node and link back; every table is then compared and mended, which `mmctl wait` waits for",
		})
	}
	return err
}
