package consensus

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"testing"

	"pgmm/internal/problem"
)

// The files in testdata/v1 were written by the first release, and never change.
func firstReleaseLog() [][]byte {
	return slices.Collect(bytes.Lines(must(os.ReadFile("testdata/v1/commands.jsonl"))))
}

func TestTheFirstReleasesLogGivesItsSnapshot(t *testing.T) {
	state := oneMember()
	for i, data := range firstReleaseLog() {
		state = must(state.next(uint64(i+1), data))
	}
	want := must(decodeState(must(os.ReadFile("testdata/v1/snapshot.json"))))
	for _, s := range []*State{state, want} {
		for i, r := range s.Receipts {
			s.Receipts[i].Refusal = make([]problem.Problem, len(r.Refusal)) // the wording may change
		}
	}
	if got, want := must(json.Marshal(state)), must(json.Marshal(want)); !bytes.Equal(got, want) {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// A command that panicked would do so on every node, at every start.
func FuzzCommand(f *testing.F) {
	states := []*State{oneMember()}
	for i, data := range firstReleaseLog() {
		f.Add(uint8(i), data)
		states = append(states, must(states[i].next(uint64(i+1), data)))
	}
	f.Fuzz(func(t *testing.T, at uint8, data []byte) {
		next, err := states[int(at)%len(states)].next(100, data)
		if (err == nil) != (checkEntry(data) == nil) {
			t.Fatalf("the leader's check and the machine disagree: %v", err)
		}
		if err == nil {
			must(decodeState(must(json.Marshal(next))))
		}
	})
}
