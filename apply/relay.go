package apply

import (
	"context"
	"errors"
	"fmt"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
)

// RelayConfig says whose changes to fetch from whom.
type RelayConfig struct {
	Local, Survivor pg.DSN
	// Origin is a sync origin to write under.
	Origin journal.Origin
	// Node is the one that is gone. No worker may be reading it, here or on the survivor.
	Node ident.NodeID
}

// Relay applies what a survivor has received from a node and this one has not.
// It moves the journal's position as the stream would, so it can be run again.
func Relay(ctx context.Context, cfg RelayConfig) error {
	survivor, err := pg.Connect(ctx, cfg.Survivor, "relay", nil)
	if err != nil {
		return err
	}
	defer pg.Close(survivor)
	theirs, err := journal.Positions(ctx, survivor)
	if err != nil {
		return err
	}
	s, err := OpenSession(ctx, cfg.Local, cfg.Origin)
	if err != nil {
		return err
	}
	defer s.Close()
	a := &applier{session: s, author: cfg.Node, source: conflict.Streamed}
	err = a.replay(ctx, func(apply func([]*change.Txn) error) error {
		ours, err := journal.Positions(ctx, s.conn)
		end := theirs[cfg.Node]
		if err != nil || ours[cfg.Node] >= end {
			return err
		}
		if err := journal.Events(ctx, survivor, cfg.Node, ours[cfg.Node], apply); err != nil || a.large != nil {
			return err
		}
		return apply([]*change.Txn{{Commit: end, End: end}})
	})
	if stuck := (*stuckError)(nil); errors.As(err, &stuck) {
		return fmt.Errorf("a relayed transaction cannot be applied: %s", a.explain(ctx, stuck))
	}
	return err
}
