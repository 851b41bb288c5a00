package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgmm/apply"
	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

func (m *member) skip(ctx context.Context, request admin.SkipRequest) (admin.Skipped, error) {
	peer, err := m.peerToSkip(ctx, request.From)
	if err != nil {
		return admin.Skipped{}, err
	}
	worker := m.worker(peer.ID)
	if worker == nil {
		return admin.Skipped{}, &problem.Problem{
			What: fmt.Sprintf("node %q is not applying the changes of %q", m.cfg.Name, peer.Name),
			Fix:  "if the link is paused, resume it first",
		}
	}
	if err := worker.Skip(ctx); err != nil {
		return admin.Skipped{}, err
	}
	all, err := m.listSkipped(ctx, admin.None{})
	for _, skipped := range slices.Backward(all) {
		if skipped.From == peer.Name {
			return skipped, nil
		}
	}
	return admin.Skipped{}, errors.Join(err, errors.New("the link has gone on by itself, so nothing was set aside"))
}

// peerToSkip is the named peer, or the only one whose link into this node is stalled.
func (m *member) peerToSkip(ctx context.Context, name string) (consensus.Member, error) {
	state := m.group.State()
	if name != "" {
		return named(state, name)
	}
	var here, commands []string
	for _, link := range m.clusterStatus(ctx).Links {
		if link.State != admin.LinkStalled {
			continue
		}
		to, _ := state.Named(link.To)
		if commands = append(commands, fmt.Sprintf("mmctl --node %s skip --from %s", to.Address, link.From)); to.ID == m.id {
			here = append(here, link.From)
		}
	}
	if len(here) == 1 {
		return named(state, here[0])
	}
	p := &problem.Problem{What: fmt.Sprintf("%d links into node %q are stalled", len(here), m.cfg.Name)}
	if len(here) == 0 {
		p.What = fmt.Sprintf("no link into node %q is stalled, so there is nothing to skip", m.cfg.Name)
	}
	if len(commands) > 0 {
		p.Fix = "name the link, as in: " + commands[0]
	}
	return consensus.Member{}, p
}

func (m *member) listSkipped(ctx context.Context, _ admin.None) ([]admin.Skipped, error) {
	rows, _ := m.db.Query(ctx, `
		SELECT xid, coalesce(name, ''), committed_at, min(skipped_at), sum(changes), min(reason)
		FROM mm.skipped LEFT JOIN mm.node_names ON node_id = peer GROUP BY 1, 2, 3 ORDER BY 1`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[admin.Skipped])
}

func (m *member) showSkipped(ctx context.Context, request admin.SkippedRequest, send func(admin.Change) error) error {
	describer := m.newDescriber()
	found, err := journal.ReadSkipped(ctx, m.db, journal.XID(request.ID), func(author ident.NodeID, at ident.Timestamp, c *change.Change) error {
		described, _, err := describer.describe(ctx, author, at, c)
		if err != nil {
			return err
		}
		return send(described)
	})
	if err == nil && !found {
		return m.notSkipped(request.ID)
	}
	return err
}

func (m *member) retrySkipped(ctx context.Context, request admin.SkippedRequest) (retried admin.Retried, err error) {
	var all bool
	if retried.LeftOut, all, err = journal.SkippedOnExcluded(ctx, m.db, journal.XID(request.ID)); err != nil {
		return retried, err
	} else if all {
		return retried, &problem.Problem{
			What: "the transaction changes only excluded tables: " + strings.Join(retried.LeftOut, ", "),
			Why:  "a retry would drop its changes",
			Fix:  "retry it once `mmctl table include` has begun, or discard it",
		}
	}
	origin := journal.OwnOrigin(m.cluster, m.id, "retry")
	err = apply.RetrySkipped(ctx, m.dsn(), origin, journal.XID(request.ID))
	if pg.Code(err) == pg.ObjectInUse {
		return retried, errors.New("another retry is running on this node")
	}
	if err := journal.DropOrigin(ctx, m.db, origin.Name); err != nil {
		m.log.Warn("left an origin for the next retry to drop", "origin", origin.Name, "error", err)
	}
	return retried, err
}

func (m *member) discardSkipped(ctx context.Context, request admin.SkippedRequest) (admin.None, error) {
	found, err := journal.ForgetSkipped(ctx, m.db, journal.XID(request.ID), false)
	if err == nil && !found {
		err = m.notSkipped(request.ID)
	}
	return admin.None{}, err
}

func (m *member) notSkipped(id uint64) error {
	return &problem.Problem{What: fmt.Sprintf("no transaction %d is set aside on node %q", id, m.cfg.Name), Fix: "`mmctl skip list` shows those that are"}
}
