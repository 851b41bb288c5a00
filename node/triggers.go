package node

import (
	"context"
	"time"

	"pgmm/consensus"
	"pgmm/internal/schema"
)

const triggerInterval = 10 * time.Second

// restoreTriggers keeps out of a join, a leave and an exclude, which put up and take down triggers themselves.
func (m *member) restoreTriggers(ctx context.Context, state *consensus.State) error {
	atRest := func(s *consensus.State) bool { return m.self(s).State == consensus.Active && s.TableTask == nil }
	if !atRest(state) {
		return nil
	}
	ctx, cancel := m.while(ctx, atRest)
	defer cancel()
	if err := schema.RestoreTriggers(ctx, m.db); ctx.Err() == nil {
		return err
	}
	return nil
}
