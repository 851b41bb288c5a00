package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

type skipRequest struct {
	commit ident.LSN
	reason string
	done   chan struct{}
	err    error // set before done is closed
}

// Skip moves the transaction that the link is stuck on to mm.skipped, whole,
// and returns once the link is past it.
func (w *Worker) Skip(ctx context.Context) error {
	w.mu.Lock()
	if w.stuck != nil && w.skip == nil {
		w.skip = &skipRequest{commit: w.stuck.commit, reason: w.stuck.problem.What, done: make(chan struct{})}
	}
	request := w.skip
	w.mu.Unlock()
	if request == nil {
		return &problem.Problem{What: fmt.Sprintf("the link from %q is not stuck on a transaction, so there is nothing to skip", w.cfg.PeerName)}
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
	select {
	case <-request.done:
		return request.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// errUnskippable refuses to set aside what the nodes tell each other.
var errUnskippable = &problem.Problem{
	What: "this transaction cannot be set aside",
	Why:  "it holds a schema change or another message between nodes, on which what follows depends",
	Fix:  "remove the cause that mmctl status names; the link then goes on by itself",
}

// setAside stores a transaction, or a part of one, instead of applying it. The
// journal gets it too, as a relay may have to hand it on.
func (tx *Tx) setAside(ctx context.Context, txn *change.Txn, reason string) error {
	txns := []*change.Txn{txn}
	if hasMessage(txns) {
		return errUnskippable
	}
	tables := []string{}
	for i := range txn.Changes {
		txn.Changes[i].Verdict = change.Skipped
		if name := txn.Changes[i].Relation.Table.SQL(); !slices.Contains(tables, name) {
			tables = append(tables, name)
		}
	}
	events := tx.encoder.Encode(txns)
	if _, err := tx.conn.Exec(ctx, `
		INSERT INTO mm.skipped (xid, part, peer, committed_at, reason, tables, changes, events)
		VALUES (pg_current_xact_id(), $1, $2, $3, $4, $5, $6, $7)`,
		txn.Part, tx.author, txn.CommittedAt.Time(), reason, tables, len(txn.Changes), events); err != nil {
		return err
	}
	tx.cover(txn.CommittedAt)
	if err := tx.passOver(ctx, txn); err != nil {
		return err
	}
	return tx.appendPart(ctx, events)
}

// RetrySkipped applies a transaction from mm.skipped with its own version, so
// that it loses to whatever came after it, and forgets it in the same commit.
func RetrySkipped(ctx context.Context, local pg.DSN, origin journal.Origin, id journal.XID) error {
	s, err := OpenSession(ctx, local, origin)
	if err != nil {
		return err
	}
	defer s.Close()
	a := &applier{session: s, source: conflict.Retried}
	a.beforeCommit = func(ctx context.Context, tx *Tx) error {
		found, err := journal.ForgetSkipped(ctx, tx.conn, id, true)
		if err == nil && !found {
			return errors.New("the transaction was retried or discarded meanwhile")
		}
		return err
	}
	err = a.replay(ctx, func(apply func([]*change.Txn) error) error {
		for part := 0; part == 0 || a.large != nil; part++ {
			var events []byte
			err := s.conn.QueryRow(ctx, `SELECT peer, events FROM mm.skipped WHERE xid = $1 AND part = $2`, uint64(id), part).Scan(&a.author, &events)
			if errors.Is(err, pgx.ErrNoRows) {
				return &problem.Problem{What: fmt.Sprintf("no transaction %d is set aside on this node", id)}
			} else if err != nil {
				return err
			}
			txns, err := journal.DecodeEvents(events)
			if err == nil {
				err = apply(txns)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if stuck := (*stuckError)(nil); errors.As(err, &stuck) {
		return &problem.Problem{What: "the transaction still cannot be applied: " + a.explain(ctx, stuck), Why: "it stays set aside"}
	}
	return err
}
