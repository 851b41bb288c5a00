package consensus

import (
	"strings"
	"testing"

	"pgmm/internal/ident"
)

func activeMembers(names ...string) *State {
	s := &State{Version: formatVersion, Cluster: testCluster}
	for i, name := range names {
		s.Members = append(s.Members, Member{ID: ident.NodeID(i + 1), Name: name, Address: name + ":1", State: Active})
	}
	return s
}

func TestARelayEndsWhenAllSurvivorsAreLevel(t *testing.T) {
	s := activeMembers("a", "b", "c", "d")
	report := func(round int, survivor ident.NodeID, position ident.LSN) {
		must(ReportPosition{Removed: 4, Round: round, Survivor: survivor, Position: position}.apply(s))
	}
	must(Expel{Node: 4}.apply(s))
	report(1, 1, 10)
	report(1, 2, 10)
	if _, _, known := s.Furthest(s.Members[3].Relay); known || s.Members[3].Gone() {
		t.Fatal("the relay went on without the position of c")
	}
	report(1, 3, 30)
	if from, position, _ := s.Furthest(s.Members[3].Relay); from.Name != "c" || position != 30 {
		t.Fatalf("would relay from %q up to %d", from.Name, position)
	}

	// c dies after handing b a part, so the equal reports of a and b no longer hold.
	must(Expel{Node: 3}.apply(s))
	report(1, 1, 10)
	report(1, 2, 10)
	report(2, 1, 10)
	report(2, 2, 20)
	if s.Members[3].Gone() {
		t.Fatal("the relay ended with a behind b")
	}
	report(2, 1, 20)
	if !s.Members[3].Gone() || s.Members[2].Gone() {
		t.Fatalf("got %+v", s.Members)
	}
}

func TestOneChangeOfMembershipAtATime(t *testing.T) {
	s := activeMembers("a", "b")
	admit := func(name string) ident.NodeID {
		return must(Admit{Member{Name: name, Address: name + ":1", Join: &Join{Donor: 1}}}.apply(s))
	}
	if c, d := admit("c"), admit("d"); c != 3 || d != 0 {
		t.Fatalf("admitted c as %d and d as %d", c, d)
	}
	_, expelErr := Expel{Node: 2}.apply(s)
	_, departErr := Depart{2}.apply(s)
	for _, err := range []error{expelErr, departErr} {
		if err == nil || !strings.Contains(err.Error(), `"c" is joining`) {
			t.Errorf("got %v", err)
		}
	}
	must(Expel{Node: 3}.apply(s))
	if admit("d") != 4 {
		t.Errorf("a node that never took a write needs no relay, yet: %v", s.JoinDelay())
	}
}

func TestAWitnessCannotBeLeftAlone(t *testing.T) {
	s := activeMembers("a", "w")
	s.Members[1].Witness = true
	if _, err := (Depart{1}).apply(s); err == nil {
		t.Error("the last database was allowed to leave")
	}
}
