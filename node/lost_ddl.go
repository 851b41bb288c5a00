package node

// Raft knows only the last author of DDL. If that one is lost with its epochs, and so was the
// author before it, a survivor stands before a gap that nothing will fill. Once no relay is open,
// the first to find that no survivor is beyond it passes the gap, and marks it in the same commit.
// The others then see a node that is beyond it, and follow the mark.

import (
	"context"
	"slices"
	"time"

	"pgmm/consensus"
	"pgmm/internal/ddl"
	"pgmm/internal/pg"
)

const gapInterval = 2 * time.Second

func (m *member) passLostDDL(ctx context.Context, state *consensus.State) error {
	if len(state.DDL.Lost) == 0 || len(state.Relaying()) > 0 || m.self(state).Join != nil || !m.self(state).Applies() {
		return nil
	}
	reached, err := ddl.Epoch(ctx, m.db)
	next := slices.IndexFunc(state.DDL.Lost, func(lost consensus.Epochs) bool { return lost.Last > reached })
	if err != nil || next < 0 || state.DDL.Lost[next].First <= reached+1 {
		return err
	}
	for _, survivor := range state.Survivors() {
		if has, err := reallyHas(ctx, m.dsnOf(survivor), reached+1); has || err != nil {
			return err
		}
	}
	last := state.DDL.Lost[next].First - 1
	m.log.Warn("DDL of a removed node reached no other node", "first_epoch", reached+1, "last_epoch", last)
	return ddl.PassGap(ctx, m.db, reached+1, last)
}

func reallyHas(ctx context.Context, dsn pg.DSN, epoch uint64) (bool, error) {
	conn, err := pg.Connect(ctx, dsn, "epoch", nil)
	if err != nil {
		return false, err
	}
	defer pg.Close(conn)
	return ddl.Applied(ctx, conn, epoch)
}
