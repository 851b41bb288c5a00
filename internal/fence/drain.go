package fence

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/admin"
	"pgmm/internal/ident"
)

// Links is a node's streams, as a fence needs them.
type Links interface {
	// Barrier sends all that the node owes its peers, and returns a position after it.
	Barrier(ctx context.Context) (ident.LSN, error)
	// From returns the state of the link from a peer, and how far it has applied.
	From(peer ident.NodeID) (admin.LinkState, ident.LSN)
}

// Drain answers admin.FenceDrain on the node self.
func (h *Holder) Drain(ctx context.Context, self ident.NodeID, links Links, request admin.DrainRequest) (admin.DrainReply, error) {
	if request.Unplug {
		h.Unplug()
	}
	for began := time.Now(); ; {
		var behind []admin.LinkBehind
		paused := false
		for peer, barrier := range request.Pass {
			if peer == self {
				continue
			}
			if state, position := links.From(peer); position < barrier {
				behind = append(behind, admin.LinkBehind{From: peer, State: state, Position: position})
				paused = paused || state == admin.LinkPaused
			}
		}
		if len(behind) == 0 {
			break
		}
		if paused || time.Since(began) > drainMoment {
			slices.SortFunc(behind, func(a, b admin.LinkBehind) int { return cmp.Compare(a.From, b.From) })
			return admin.DrainReply{Behind: behind}, nil
		}
		if !pause(ctx, time.Millisecond) {
			return admin.DrainReply{}, ctx.Err()
		}
	}
	var reply admin.DrainReply
	var err error
	if request.Barrier {
		reply, err = h.barrier(ctx, links, request.Unless)
	}
	if err == nil && len(request.LeadsOf) > 0 {
		reply.Leads, err = h.recentLeads(ctx, request.LeadsOf)
		warm(ctx, h.pool, len(request.LeadsOf)+min(len(reply.Leads), sparePlugs))
	}
	return reply, err
}

// barrier makes none if the one with the mark unless has sent all consequences so far.
func (h *Holder) barrier(ctx context.Context, links Links, unless admin.ConsequenceMark) (reply admin.DrainReply, err error) {
	// A transaction that has drawn a number and is still open would escape the barrier. So the number is read first.
	batch := &pgx.Batch{}
	batch.Queue(`SELECT last_value + is_called::integer FROM mm.unsent_id_seq`).QueryRow(func(row pgx.Row) error { return row.Scan(&reply.Mark) })
	var unsettled bool
	batch.Queue(`
		SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'mm.unsent'::regclass AND mode = 'RowExclusiveLock'
		               AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
		    OR EXISTS (SELECT FROM mm.tombstones WHERE unswept)`,
	).QueryRow(func(row pgx.Row) error { return row.Scan(&unsettled) })
	if err := h.pool.SendBatch(ctx, batch).Close(); err != nil || reply.Mark == unless {
		return reply, err
	}
	if unsettled {
		reply.Mark = 0
	}
	reply.Barrier, err = links.Barrier(ctx)
	return reply, err
}
