package node

import (
	"context"
	"fmt"

	"pgmm/consensus"
	"pgmm/internal/problem"
)

func (m *member) witnessTasks() []task {
	return []task{
		m.reconciler("announce this node's address", 0, m.announceAddress),
		m.reconciler("go on joining or leaving", 0, m.followAsWitness),
	}
}

// followAsWitness has nothing to copy or deliver, so it takes each next state at once.
func (m *member) followAsWitness(ctx context.Context, state *consensus.State) (err error) {
	switch m.self(state).State {
	case consensus.Joining:
		_, err = consensus.Submit(ctx, m.group, consensus.Advance{Node: m.id, To: consensus.Active})
	case consensus.Leaving:
		_, err = consensus.Submit(ctx, m.group, consensus.Expel{Node: m.id, Delivered: true})
	case consensus.Removed:
		err = m.stepOut(ctx)
	case consensus.Active:
	}
	return err
}

func wrongKind(self consensus.Member) error {
	p := &problem.Problem{What: fmt.Sprintf("node %q joined with a database", self.Name), Fix: "start it with its --dsn, and without --witness"}
	if self.Witness {
		p.What, p.Fix = fmt.Sprintf("node %q joined as a witness", self.Name), "start it with --witness; to give it a database, have it leave and join again"
	}
	return p
}
