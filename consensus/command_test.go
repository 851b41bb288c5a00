package consensus

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
)

func oneMember() *State {
	return &State{Version: formatVersion, Cluster: testCluster, Members: []Member{{ID: 1, Name: "a", Address: "a:1", State: Active}}}
}

func encode[Result any](id string, command Command[Result]) []byte {
	return must(json.Marshal(entry{Version: formatVersion, ID: id, Kind: command.kind(), Body: must(json.Marshal(command))}))
}

func TestARetriedCommandRunsOnce(t *testing.T) {
	data := encode("x", Admit{Member{Name: "b", Address: "b:1"}})
	s := must(must(oneMember().next(1, data)).next(2, data))
	if r, _ := s.receipt("x"); len(s.Members) != 2 || string(r.Result) != "2" || r.Refusal != nil || s.Index != 2 {
		t.Fatalf("after a retry: %+v", s)
	}
}

func TestARefusedCommandChangesNothing(t *testing.T) {
	before := oneMember()
	after := must(before.next(1, encode("x", Advance{1, Removed})))
	if r, _ := after.receipt("x"); r.Refusal == nil {
		t.Fatal("the last member was removed")
	}
	if before.Members[0].State != Active || after.Members[0].State != Active || before.Index != 0 {
		t.Fatalf("before %+v, after %+v", before, after)
	}
}

func TestANewerReleaseHaltsTheMachine(t *testing.T) {
	for _, data := range []string{
		`{"version":2,"id":"x","kind":"advance","body":{}}`,
		`{"version":1,"id":"x","kind":"from the future","body":{}}`,
		`{"version":1,"id":"x","kind":"advance","body":{"from_the_future":1}}`,
	} {
		var halted error
		m := newMachine(oneMember(), func([]byte) error { return nil }, func(err error) { halted = err })
		m.Apply(&raft.Log{Index: 1, Data: []byte(data)})
		m.Apply(&raft.Log{Index: 2, Data: encode("y", Admit{Member{Name: "b"}})})
		if halted == nil || !strings.Contains(halted.Error(), "upgrade mmnode") || m.state().Index != 0 {
			t.Errorf("%s: halted with %v at %d", data, halted, m.state().Index)
		}
	}
	if _, err := decodeState([]byte(`{"version":2}`)); err == nil {
		t.Error("a newer state was read")
	}
}
