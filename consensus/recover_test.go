package consensus

import (
	"encoding/json"
	"testing"

	"pgmm/internal/ident"
)

func TestARunningOldMajorityIsShutOutAndLearnsIt(t *testing.T) {
	t.Parallel()
	a, b, c := threeNodes(t)
	c.crash()
	must(Submit(t.Context(), a.Group, Readdress{Node: 1, Address: a.address()}))
	must(0, Recover(c.cfg.Dir, 3, []ident.NodeID{1, 2}))
	c.start(t)
	must(c.Refresh(t.Context()))
	term := c.raft.CurrentTerm()
	for _, lost := range []*testNode{a, b} {
		if err := probe(lost, 3); err == nil {
			t.Errorf("raft heard node %d, which was given up", lost.self)
		}
		eventually(t, "it knows", func() bool { return lost.State().Members[lost.self-1].State == Removed })
	}
	must(c.Refresh(t.Context()))
	if now := c.raft.CurrentTerm(); now != term {
		t.Errorf("the survivor's term went from %d to %d", term, now)
	}
}

func TestASurvivorWithTheOldLogShunsTheLost(t *testing.T) {
	t.Parallel()
	a, b, c := threeNodes(t)
	must(b.Refresh(t.Context())) // else it may take c for a joiner, and give that up too
	b.crash()
	must(0, Recover(b.cfg.Dir, 2, []ident.NodeID{1}))
	// These connections are kept, and must end too.
	must(0, probe(a, 3))
	must(0, probe(c, 1))
	store, recovered, err := loadStore(b.cfg.Dir)
	must(0, err)
	must(0, store.Close())
	must(0, c.machine.adopt(must(json.Marshal(recovered))))
	if probe(a, 3) == nil || probe(c, 1) == nil {
		t.Error("the survivor still takes part in the old group")
	}
	b.start(t)
	must(Submit(t.Context(), c.Group, Readdress{Node: 3, Address: c.address()}))
	eventually(t, "c follows b", func() bool { return c.Leader() == 2 })
}
