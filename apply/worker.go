package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/pgoutput"
	"pgmm/internal/problem"
	"pgmm/internal/schema"
)

const (
	firstBackoff = 100 * time.Millisecond
	lastBackoff  = 2 * time.Second

	// A batch that met other nodes' writes takes many statements, however small it
	// is, and holds rows that applications want. So the next is left to grow.
	lingerFactor  = 4
	longestLinger = 50 * time.Millisecond
)

// State is what a link is doing.
type State string

// The states of a link.
const (
	Connecting State = "connecting"
	Streaming  State = "streaming"
	Waiting    State = "waiting" // for something that passes by itself
	Stalled    State = "stalled" // it failed, and is being tried again
)

// Status is a link as its worker sees it.
type Status struct {
	State State
	Since time.Time
	// Problem says why it is waiting or stalled.
	Problem *problem.Problem
	// Position is how far the peer's stream is applied, and CaughtUpAt the commit
	// time there of the last transaction, heartbeats included.
	Position    ident.LSN
	CaughtUpAt  time.Time
	LastContact time.Time
	// Drained is set while all that has arrived is applied.
	Drained bool
	// Transactions and Changes count what this worker has applied.
	Transactions, Changes uint64
}

// Worker applies one link.
type Worker struct {
	cfg    Config
	source *pgoutput.Source
	wake   chan struct{}

	mu     sync.Mutex
	status Status
	stream *pgoutput.Stream
	// stuck is the transaction that cannot apply, and skip the request to set it aside.
	stuck *diagnosis
	skip  *skipRequest
}

// NewWorker makes a worker that has not started.
func NewWorker(cfg Config) *Worker {
	source := &pgoutput.Source{
		DSN: cfg.Peer, Slot: cfg.Link.Name(), Publications: schema.Publications, SpoolDir: cfg.SpoolDir, Room: cfg.PeerRoom,
		Declined: func(err error) {
			cfg.Log.Info("reading a backlog or a large transaction the slower way", "from", cfg.PeerName, "cause", err)
		},
	}
	return &Worker{cfg: cfg, source: source, wake: make(chan struct{}, 1), status: Status{State: Connecting, Since: time.Now()}}
}

// Status may be called at any time.
func (w *Worker) Status() Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stream != nil {
		w.status.LastContact = w.stream.Heard()
	}
	w.status.Drained = w.stream != nil && w.stream.Drained()
	return w.status
}

// Run applies the link until ctx ends, and reconnects after any failure.
func (w *Worker) Run(ctx context.Context) {
	a := &applier{author: w.cfg.Link.From, source: conflict.Streamed}
	a.waiting = func(p *problem.Problem) { w.setState(Waiting, p) }
	for backoff := firstBackoff; ; backoff = min(2*backoff, lastBackoff) {
		before := w.Status().Position
		err := w.connectAndStream(ctx, a)
		if ctx.Err() != nil {
			return
		}
		if w.Status().Position != before || errors.Is(err, errAgain) {
			backoff = firstBackoff
		}
		if w.stuck != nil { // each attempt would fetch much, to apply nothing
			w.source.Rest()
		}
		// A backend of ours that is about to exit may hold the origin or the slot for a moment.
		if !errors.Is(err, errAgain) && (pg.Code(err) != pg.ObjectInUse || backoff == lastBackoff) {
			w.setState(Stalled, problem.From(err))
		}
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
		case <-time.After(backoff):
		}
	}
}

func (w *Worker) setState(state State, why *problem.Problem) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.setStateLocked(state, why)
}

func (w *Worker) setStateLocked(state State, why *problem.Problem) {
	before := w.status
	w.status.State, w.status.Problem = state, why
	if before.State != state {
		w.status.Since = time.Now()
	}
	switch {
	case why != nil && (before.State != state || state == Stalled && before.Problem.What != why.What):
		w.cfg.Log.Warn("link "+string(state), "from", w.cfg.PeerName, "cause", why.What, "fix", why.Fix)
	case before.State != state:
		w.cfg.Log.Info("link "+string(state), "from", w.cfg.PeerName)
	}
}

func (w *Worker) connectAndStream(ctx context.Context, a *applier) (err error) {
	var peer *pgx.Conn
	var peerErr error
	var connecting sync.WaitGroup
	connecting.Go(func() { peer, peerErr = connectPeer(ctx, w.cfg) })
	// Holding the origin proves that no earlier backend of ours can still commit.
	a.session, err = OpenSession(ctx, w.cfg.Local, w.cfg.origin())
	if connecting.Wait(); err != nil {
		if peerErr == nil {
			pg.Close(peer)
		}
		return fmt.Errorf("connect to the local database: %w", err)
	}
	defer a.session.Close()
	for err = peerErr; err == nil; peer, err = connectPeer(ctx, w.cfg) {
		if err := w.follow(ctx, a, peer); !errors.Is(err, pgoutput.ErrReopen) {
			return err
		}
	}
	return err
}

// follow checks the peer's slot, and applies one stream of it. It takes over the connection.
func (w *Worker) follow(ctx context.Context, a *applier, peer *pgx.Conn) error {
	defer a.abandon(ctx)
	defer func() { a.draft = nil }()
	stream, from, err := w.openStream(ctx, a.session, peer)
	if err != nil {
		return err
	}
	defer stream.Close()
	w.started(stream, from.applied, a)
	defer w.stopped()

	for {
		txns, err := stream.Next()
		if err != nil {
			return fmt.Errorf("read from %q: %w", w.cfg.PeerName, err)
		}
		end := txns[len(txns)-1].End
		if txns, err = from.news(w.cfg, txns); err != nil {
			return err
		} else if len(txns) == 0 {
			stream.Confirm(end) // or the next stream would begin at the same place
			continue
		}
		began := time.Now()
		a.draftNow(txns)
		used, drafted := a.draft, a.draftNext(ctx, stream, txns)
		err = a.apply(ctx, txns)
		used.discard()
		a.draft = drafted()
		if stuck := (*stuckError)(nil); errors.As(err, &stuck) {
			return w.diagnose(ctx, a, stuck)
		} else if err != nil {
			return err
		}
		if a.contended && !slices.ContainsFunc(txns, isAwaited) {
			stream.Linger(min(lingerFactor*time.Since(began), longestLinger), isAwaited)
		}
	}
}

func (w *Worker) openStream(ctx context.Context, s *Session, peer *pgx.Conn) (*pgoutput.Stream, resumption, error) {
	from, err := position(ctx, w.cfg, s.conn, peer)
	if err != nil {
		pg.Close(peer)
		return nil, from, err
	}
	stream, err := w.source.Open(ctx, peer, from.read)
	if err != nil {
		return nil, from, fmt.Errorf("read from %q: %w", w.cfg.PeerName, err)
	}
	return stream, from, nil
}

func (w *Worker) started(stream *pgoutput.Stream, from ident.LSN, a *applier) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stream, w.status.Position, a.skip = stream, from, w.skip
	if w.stuck == nil && a.failingSince.IsZero() {
		w.setStateLocked(Streaming, nil)
	}
	a.committed = func(ctx context.Context, txns []*change.Txn, flushed bool) error {
		if flushed {
			stream.Confirm(txns[len(txns)-1].End)
		}
		if err := a.session.tidyAfter(ctx, txns); err != nil {
			return err
		}
		a.skip = w.advance(txns, a.failingSince.IsZero())
		return nil
	}
}

func (w *Worker) stopped() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.status.LastContact, w.stream = w.stream.Heard(), nil
}

// advance notes committed transactions, and returns the skip that is still due.
func (w *Worker) advance(txns []*change.Txn, moving bool) *skipRequest {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, txn := range txns {
		w.status.Position = txn.End
		if txn.CommittedAt != 0 {
			w.status.CaughtUpAt = txn.CommittedAt.Time()
		}
		if len(txn.Changes) > 0 && messageKind(&txn.Changes[0]) == "" {
			w.status.Transactions++
			w.status.Changes += uint64(len(txn.Changes))
		}
	}
	if w.stuck != nil && w.status.Position > w.stuck.commit {
		w.stuck = nil
	}
	if w.skip != nil && w.status.Position > w.skip.commit {
		close(w.skip.done)
		w.skip = nil
	}
	if w.stuck == nil && moving {
		w.setStateLocked(Streaming, nil)
	}
	return w.skip
}
