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
	if m.self(state).State != consensus.Active || state.TableTask != nil {
		return nil
	}
	return schema.RestoreTriggers(ctx, m.db)
}
