package consensus

import (
	"fmt"
	"testing"

	"pgmm/internal/ident"
)

func threeActive() *State {
	return &State{Members: []Member{{ID: 1, Name: "a", State: Active}, {ID: 2, Name: "b", State: Active}, {ID: 3, Name: "c", State: Active}}}
}

func mustApply[Result any](t *testing.T, s *State, command Command[Result]) Result {
	t.Helper()
	result, err := command.apply(s)
	if err != nil {
		t.Fatalf("%s: %v", command.kind(), err)
	}
	return result
}

func takeTurn(t *testing.T, s *State, node ident.NodeID, reached uint64) uint64 {
	t.Helper()
	return mustApply(t, s, TakeTurn{Turn: Turn{Node: node, Xid: 7}, Reached: reached})
}

func TestOneTurnAtATime(t *testing.T) {
	s := threeActive()
	first := takeTurn(t, s, 1, 0)
	if first == 0 || takeTurn(t, s, 2, 0) != 0 {
		t.Fatal("want the first turn granted, and none beside it")
	}
	if mustApply(t, s, Admit{Member{Name: "d", Address: "d:1", Join: &Join{Donor: 1}}}) != 0 {
		t.Error("a node was admitted during a turn")
	}
	if _, err := (Depart{Node: 1}).apply(s); err == nil {
		t.Error("the node with the turn began to leave")
	}
	mustApply(t, s, EndTurn{ID: first, Committed: true})
	if takeTurn(t, s, 2, 0) != 0 {
		t.Error("a node that lacks epoch 1 got the turn")
	}
	second := takeTurn(t, s, 2, 1)
	mustApply(t, s, EndTurn{ID: first, Committed: true})
	if s.DDL.Ended(second) || !s.DDL.Ended(first) || s.DDL.Ended(second+1) {
		t.Errorf("after the first turn's end was repeated: %+v", s.DDL)
	}
	mustApply(t, s, EndTurn{ID: second})
	if s.DDL.Epoch != 1 {
		t.Errorf("the epoch is %d after one commit and one rollback", s.DDL.Epoch)
	}
	mustApply(t, s, Admit{Member{Name: "d", Address: "d:1", Join: &Join{Donor: 1}}})
	if takeTurn(t, s, 1, 1) != 0 {
		t.Error("the turn was granted during a join")
	}
}

func TestOnlyALostAuthorsEpochsAreSkipped(t *testing.T) {
	s := threeActive()
	for reached, author := range []ident.NodeID{1, 1, 3} {
		mustApply(t, s, EndTurn{ID: takeTurn(t, s, author, uint64(reached)), Committed: true})
	}
	takeTurn(t, s, 3, 3)
	mustApply(t, s, Expel{Node: 3})
	if s.DDLOrphaned() {
		t.Fatal("the turn is given up while the relay may still bring its DDL")
	}
	for _, survivor := range []ident.NodeID{1, 2} {
		mustApply(t, s, ReportPosition{Removed: 3, Round: s.member(3).Relay.Round, Survivor: survivor})
	}
	mustApply(t, s, BuryDDL{})
	if s.DDLOrphaned() || !s.TurnOpen(Turn{Xid: 7}, 4) {
		t.Fatalf("after the burial: %+v", s.DDL)
	}
	for reached, want := range []uint64{0, 1, 4, 4, 4, 5} {
		if got := s.DDL.SkipLost(uint64(reached)); got != want {
			t.Errorf("a node at epoch %d goes to %d, want %d", reached, got, want)
		}
	}
}

func TestTheTurnMakesNoRevision(t *testing.T) {
	s := threeActive()
	for i, c := range []struct {
		kind, body string
		want       uint64
	}{
		{"readdress", `{"node": 1, "address": "a:1"}`, 1},
		{"take turn", `{"turn": {"node": 1, "xid": 7}}`, 1},
		{"end turn", `{"id": 1, "committed": true}`, 1},
		{"readdress", `{"node": 1, "address": "a:2"}`, 4},
	} {
		var err error
		s, err = s.next(uint64(i+1), fmt.Appendf(nil, `{"version": 1, "id": "%d", "kind": %q, "body": %s}`, i, c.kind, c.body))
		if err != nil || s.Revision != c.want {
			t.Fatalf("after %s: %+v, %v; want revision %d", c.kind, s, err, c.want)
		}
	}
	if s.DDL.Epoch != 1 {
		t.Errorf("the epoch is %d", s.DDL.Epoch)
	}
}
