package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/conflictlog"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/problem"
)

// outbox is the table through which nodes send each other messages, in order
// with their rows. Only our role can write to it.
var outbox = ident.Table{Schema: "mm", Name: "outbox"}

// The kinds of message, besides conflictlog.MessageKind.
const (
	kindHeartbeat = "heartbeat"
	kindBarrier   = "barrier"
	kindEvictions = "evictions"
)

// messageKind returns the kind of a message, and "" for any other change.
func messageKind(c *change.Change) string {
	if c.Relation.Table != outbox || len(c.New) < 2 {
		return ""
	}
	return string(c.New[0])
}

// isPulse reports whether a change is a message that only marks a point in the stream.
func isPulse(c *change.Change) bool {
	kind := messageKind(c)
	return kind == kindHeartbeat || kind == kindBarrier
}

// isAwaited reports whether someone is likely to be waiting for a transaction.
func isAwaited(txn *change.Txn) bool {
	return standsAlone(txn) || hasMessage([]*change.Txn{txn}, kindBarrier)
}

// hasMessage looks for one of some kinds or, if none is named, of any.
func hasMessage(txns []*change.Txn, kinds ...string) bool {
	for _, txn := range txns {
		for i := range txn.Changes {
			if kind := messageKind(&txn.Changes[i]); kind != "" && (len(kinds) == 0 || slices.Contains(kinds, kind)) {
				return true
			}
		}
	}
	return false
}

// receive handles a message from the author of txn.
func (tx *Tx) receive(ctx context.Context, txn *change.Txn, c *change.Change) error {
	switch kind := messageKind(c); kind {
	case kindBarrier, kindEpoch:
		return nil
	case kindDDL:
		return tx.receiveDDL(ctx, c.New[1])
	case kindHeartbeat:
		var beat conflict.Heartbeat
		if err := json.Unmarshal(c.New[1], &beat); err != nil {
			return fmt.Errorf("read a heartbeat: %w", err)
		}
		return journal.SaveHeartbeat(ctx, tx.conn, tx.author, beat)
	case kindEvictions:
		return tx.receiveEvictions(txn, c.New[1])
	case conflictlog.MessageKind:
		return conflictlog.Receive(ctx, tx.conn, c.New[1])
	default:
		return &problem.Problem{
			What: fmt.Sprintf("the peer sent a message of the unknown kind %q", kind),
			Fix:  "upgrade this mmnode to the peer's release",
		}
	}
}

func (tx *Tx) receiveEvictions(txn *change.Txn, payload []byte) error {
	var evictions []eviction
	if err := json.Unmarshal(payload, &evictions); err != nil {
		return fmt.Errorf("read evictions: %w", err)
	}
	for _, e := range evictions {
		c := &change.Change{Op: change.Delete, Relation: &change.Relation{Table: e.Table}}
		for name, value := range e.Key {
			if value == nil {
				return fmt.Errorf("an eviction from %s has no value for its key column %q", e.Table, name)
			}
			c.Relation.Columns, c.Old = append(c.Relation.Columns, name), append(c.Old, []byte(*value))
		}
		tx.hold(incoming{change: c, txn: txn, evicted: &e.Version})
	}
	return nil
}
