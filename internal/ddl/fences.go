package ddl

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/fence"
	"pgmm/internal/ident"
	"pgmm/internal/problem"
	"pgmm/internal/waypoint"
)

const (
	// watchEvery is how often a fence's author is looked at, which stops all locking for a moment.
	watchEvery = 50 * time.Millisecond
	// blockedGrace lets a drain finish that has already passed what the author's locks hold up.
	blockedGrace = 100 * time.Millisecond
)

// The bits in the value of a question for a fence.
const (
	holdsReaders = 1
	hasFence     = 2
)

var errAuthorBlocks = refusal{&problem.Problem{
	What: "this statement needs a fence, but locks that its transaction took earlier hold up other nodes' writes",
	Why:  "a fence first applies every write that is in flight",
	Fix:  "run the transaction again, beginning with SELECT mm.fence(...) on the tables that it changes",
}, tryAgain}

// Fenced runs do while no application on any node can write to the tables,
// and every node has applied all that was written to them. Reads go on, and
// workers' sessions can write. If this process dies, the fence is lifted once it is back.
func (s *Service) Fenced(ctx context.Context, purpose string, tables []ident.Table, do func(context.Context) error) error {
	token := rand.Text()
	s.tokens.Store(token, true)
	defer func() {
		s.tokens.Delete(token)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), majorityPatience)
		defer cancel()
		if _, err := s.endOwnTurn(ctx); err != nil {
			s.nudge()
		}
	}()
	for began, id := time.Now(), uint64(0); id == 0; {
		var err error
		if id, err = s.tryTurn(ctx, consensus.Turn{Token: token, Purpose: purpose}, time.Since(began)); err != nil {
			return err
		}
		if id == 0 && !pause(ctx, min(firstLook+time.Since(began)/20, lastLook)) {
			return ctx.Err()
		}
	}
	names := make([]string, len(tables))
	for i, table := range tables {
		names[i] = table.SQL()
	}
	var rels []uint32
	if err := s.DB.QueryRow(ctx, `SELECT $1::text[]::regclass[]::oid[]`, names).Scan(&rels); err != nil {
		return err
	}
	if err := s.raise(ctx, rels, admin.FenceOrder{Needed: true}, true); err != nil {
		return err
	}
	return do(ctx)
}

// grantFence fences tables for the transaction that has the turn. If it names none, the links are only drained.
func (s *Service) grantFence(ctx context.Context, q question, needed bool, flags uint32) error {
	if turn := s.Group.State().DDL.Turn; turn == nil || turn.Node != s.Self || turn.Xid != q.xid {
		return errors.New("this transaction does not have the DDL turn")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(s.watchAuthor(ctx, q)) }()
	var err error
	if rels := q.items[itemTable]; len(rels) == 0 {
		err = s.cluster(s.Group.State()).Drain(ctx)
	} else {
		order := admin.FenceOrder{Needed: needed, Readers: flags&holdsReaders != 0, AuthorXid: q.xid, AuthorPID: q.pid}
		err = s.raise(ctx, rels, order, flags&hasFence == 0)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// raise fences, for this node's turn, the tables that every node has committed
// under these OIDs: the author may have renamed or dropped them since. A first
// fence that fails is lifted; a later one stays with those before it.
func (s *Service) raise(ctx context.Context, rels []uint32, order admin.FenceOrder, first bool) error {
	state := s.Group.State()
	if state.DDL.Turn == nil || state.DDL.Turn.Node != s.Self {
		return errors.New("this node has lost the DDL turn")
	}
	order.Turn, order.Epoch = state.DDL.Turn.ID, state.DDL.Epoch+1
	rows, _ := s.DB.Query(ctx, `
		SELECT n.nspname, c.relname FROM unnest(mm_private.family($1)) WITH ORDINALITY f(rel, place)
		JOIN pg_class c ON c.oid = f.rel JOIN pg_namespace n ON n.oid = c.relnamespace ORDER BY place`, rels)
	var err error
	if order.Tables, err = pgx.CollectRows(rows, pgx.RowToStructByPos[ident.Table]); err != nil || len(order.Tables) == 0 {
		return err
	}
	cluster := s.cluster(state)
	s.tried.Store(order.Turn)
	if err = cluster.Raise(ctx, order); err == nil {
		waypoint.Reach("ddl: fenced")
	} else if first {
		cluster.Lift(ctx, order.Turn)
	}
	return err
}

// watchAuthor returns when the fence is of no more use to its author.
func (s *Service) watchAuthor(ctx context.Context, q question) error {
	for pause(ctx, watchEvery) {
		var waits, blocks bool
		// Not under ctx, whose end would cost the pool a connection.
		look, cancel := context.WithTimeout(context.WithoutCancel(ctx), peerPatience)
		err := s.DB.QueryRow(look, `
			SELECT EXISTS (SELECT FROM pg_locks WHERE pid = $1 AND locktype = 'advisory' AND classid::bigint - $2 BETWEEN 1 AND 4),
			       EXISTS (SELECT FROM pg_stat_get_activity(NULL)
			               WHERE CASE WHEN wait_event_type = 'Lock' AND application_name LIKE 'pgmm %'
			                           AND application_name NOT IN ('pgmm fence', 'pgmm ddl', 'pgmm node')
			                          THEN $1 = ANY (pg_blocking_pids(pid)) END)`, q.pid, q.ticket).Scan(&waits, &blocks)
		cancel()
		switch {
		case err != nil:
			continue
		case !waits:
			return errors.New("the statement was cancelled")
		case blocks:
			pause(ctx, blockedGrace)
			return errAuthorBlocks
		}
	}
	return nil
}

func (s *Service) cluster(state *consensus.State) fence.Cluster {
	cluster := fence.Cluster{Client: s.Client, Self: s.Self}
	for _, m := range state.DataNodes() {
		cluster.Nodes = append(cluster.Nodes, fence.Node{ID: m.ID, Name: m.Name, Address: m.Address})
	}
	return cluster
}

// Hold answers admin.FenceHold.
func (s *Service) Hold(ctx context.Context, order admin.FenceOrder) (admin.None, error) {
	defer s.nudge()
	if !order.Prepare {
		waypoint.Reach("ddl: holding writes")
	}
	return admin.None{}, s.holder.Hold(ctx, order)
}

// Drain answers admin.FenceDrain.
func (s *Service) Drain(ctx context.Context, request admin.DrainRequest) (admin.DrainReply, error) {
	if !request.Barrier {
		waypoint.Reach("ddl: draining")
	}
	return s.holder.Drain(ctx, s.Self, s.Links, request)
}

// Lift answers admin.FenceLift.
func (s *Service) Lift(ctx context.Context, order admin.FenceOrder) (admin.None, error) {
	return admin.None{}, s.holder.Release(ctx, order)
}
