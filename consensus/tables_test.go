package consensus

import (
	"fmt"
	"testing"

	"pgmm/internal/ident"
)

func startTask(s *State, action TableAction, table string, donor, target ident.NodeID) uint64 {
	return must(StartTableTask{TableTask{Action: action, Tables: []ident.Table{{Schema: "public", Name: table}}, Donor: donor, Target: target}}.apply(s))
}

// takeStep has all who owe the present step take it, and says who did what.
func takeStep(s *State) string {
	t := *s.TableTask
	text := string(t.Steps[0])
	for _, m := range s.Owing() {
		must(FinishTableStep{Task: t.ID, Step: t.Steps[0], Donor: t.Donor, Node: m.ID}.apply(s))
		text += " " + m.Name
	}
	return text
}

func TestAnIncludeStartsAgainWhenItsDonorIsRemoved(t *testing.T) {
	s := activeMembers("a", "b", "c")
	startTask(s, IncludeTable, "t", 2, 0)
	steps := []string{takeStep(s), takeStep(s)}
	must(Expel{Node: 2}.apply(s))
	for s.TableTask != nil {
		steps = append(steps, takeStep(s))
	}
	if got := fmt.Sprintf("%q", steps); got != `["adopt a b c" "gather b" "adopt a c" "gather a" "spread c"]` {
		t.Errorf("got %s", got)
	}
}

func TestOneTableTaskAtATime(t *testing.T) {
	s := activeMembers("a", "b", "c")
	resync := startTask(s, ResyncTable, "t", 1, 2)
	if again := startTask(s, ResyncTable, "t", 1, 2); again != resync {
		t.Errorf("the same resync got the ids %d and %d", resync, again)
	}
	if startTask(s, ExcludeTable, "other", 0, 0) != 0 || s.JoinDelay() == nil {
		t.Error("other work did not have to wait")
	}
	if must(TakeTurn{Turn: Turn{Node: 1, Xid: 7}}.apply(s)) != 0 {
		t.Error("DDL did not have to wait")
	}
	if startTask(s, ExcludeTable, "t", 0, 0) == 0 || s.DroppedTableTask != resync {
		t.Error("excluding the table did not end its resync")
	}
}

func TestRemovingANodeEndsTheWaitForIt(t *testing.T) {
	for _, removed := range []ident.NodeID{1, 2} {
		s := activeMembers("a", "b", "c")
		startTask(s, ResyncTable, "t", 1, 2)
		if must(Expel{Node: removed}.apply(s)); s.TableTask != nil {
			t.Errorf("a resync from 1 to 2 outlived node %d", removed)
		}
	}
}
