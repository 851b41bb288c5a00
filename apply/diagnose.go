package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/problem"
)

// shownValueBytes bounds each value of a key in a message.
const shownValueBytes = 100

// diagnosis is why one transaction cannot apply.
type diagnosis struct {
	commit  ident.LSN
	cause   string
	problem *problem.Problem
}

// diagnose names the change that a transaction fails on, and remembers it for Skip.
func (w *Worker) diagnose(ctx context.Context, a *applier, stuck *stuckError) error {
	w.mu.Lock()
	d := w.stuck
	if a.skip != nil && a.skip.commit == stuck.txn.Commit {
		a.skip.err, w.skip = stuck.err, nil
		close(a.skip.done)
		w.mu.Unlock()
		return d.problem
	}
	w.mu.Unlock()
	if d != nil && d.commit == stuck.txn.Commit && d.cause == stuck.Error() {
		return d.problem
	}
	d = &diagnosis{commit: stuck.txn.Commit, cause: stuck.Error()}
	if !errors.As(stuck.err, &d.problem) {
		d.problem = &problem.Problem{
			What: fmt.Sprintf("a transaction from %q cannot be applied: %s", w.cfg.PeerName, a.explain(ctx, stuck)),
			Why:  fmt.Sprintf("it committed at %s; this link waits behind it and keeps trying", stuck.txn.CommittedAt),
			Fix:  fmt.Sprintf("remove the cause on this node, or set the transaction aside there with: mmctl skip --from %s", w.cfg.PeerName),
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stuck = d
	return d.problem
}

// explain returns the table, key and error of a failure. A statement writes
// many rows, so it looks for the shortest run of changes that fails.
func (a *applier) explain(ctx context.Context, stuck *stuckError) string {
	cause := stuck.err
	var inTable *tableError
	if errors.As(cause, &inTable) {
		cause = inTable.err
	}
	text := cause.Error()
	if pgErr := (*pgconn.PgError)(nil); errors.As(cause, &pgErr) {
		text = fmt.Sprintf("%s (SQLSTATE %s)", pgErr.Message, pgErr.Code)
		if inTable != nil && a.session.isInvalid(inTable.table, pgErr.ConstraintName) {
			text += "; that index is invalid: drop it if its build has failed"
		}
	}
	changes := stuck.txn.Changes
	culprit := sort.Search(len(changes), func(last int) bool {
		tx, err := a.session.Begin(ctx)
		if err != nil {
			return false
		}
		defer tx.Rollback(ctx)
		tx.author, tx.source = a.author, a.source
		run := change.Txn{XID: stuck.txn.XID, CommittedAt: stuck.txn.CommittedAt, Commit: stuck.txn.Commit, End: stuck.txn.Commit, Changes: changes[:last+1]}
		err = tx.apply(ctx, []*change.Txn{&run}, nil)
		return err != nil && !isLockWait(err)
	})
	switch {
	case culprit < len(changes) && messageKind(&changes[culprit]) == "":
		c := &changes[culprit]
		return fmt.Sprintf("%s on table %s%s: %s", c.Op, c.Relation.Table, a.session.describeKey(c), text)
	case inTable != nil:
		return fmt.Sprintf("table %s: %s", inTable.table, text)
	}
	return text
}

func (s *Session) isInvalid(name ident.Table, constraint string) bool {
	t := s.tables.get(name)
	return t != nil && slices.ContainsFunc(t.Constraints, func(c catalog.Constraint) bool { return c.Name == constraint && c.Invalid })
}

// describeKey returns ", key (id)=(7)", or the row where the table has no key or is unknown.
func (s *Session) describeKey(c *change.Change) string {
	row, label, wanted := c.New, "row", c.Relation.Columns
	if row == nil {
		row = c.Old
	}
	if row == nil {
		return ""
	}
	if t := s.tables.get(c.Relation.Table); t != nil && t.KeyKind != catalog.NoKey {
		label, wanted = "key", t.KeyColumns
	}
	var names, values []string
	for _, name := range wanted {
		for i, column := range c.Relation.Columns {
			if column != name {
				continue
			}
			value := "null"
			if row[i] != nil {
				value = strings.ToValidUTF8(string(row[i][:min(len(row[i]), shownValueBytes)]), "")
			}
			names, values = append(names, name), append(values, value)
		}
	}
	return fmt.Sprintf(", %s (%s)=(%s)", label, strings.Join(names, ", "), strings.Join(values, ", "))
}
