package consensus

import (
	"encoding/json"
	"fmt"
	"slices"

	"pgmm/internal/problem"
)

// maxReceipts is how many commands may pass between a command and its retry.
const maxReceipts = 512

// Command is a change to State with a result, which should be small. Commands
// and results travel as JSON.
type Command[Result any] interface {
	// kind names the command in the log, for good.
	kind() string
	// apply must be deterministic: no clock, no I/O, no order taken from a map.
	// An error refuses the command, and undoes whatever it changed.
	apply(*State) (Result, error)
}

// None is the result of a command that has none.
type None struct{}

// entry is a command as the log holds it.
type entry struct {
	Version int             `json:"version"`
	ID      string          `json:"id"`
	Kind    string          `json:"kind"`
	Body    json.RawMessage `json:"body"`
}

// receipt is a command's outcome, kept so that a retry does not run it again.
type receipt struct {
	ID      string            `json:"id"`
	Result  json.RawMessage   `json:"result,omitempty"`
	Refusal []problem.Problem `json:"refusal,omitempty"`
}

// An action is a decoded command.
type action func(*State) (result json.RawMessage, refusal error)

var decoders = map[string]func(body []byte) (action, error){}

// register makes a command known. Call it from init.
func register[C Command[Result], Result any](example C) {
	if decoders[example.kind()] != nil {
		panic("consensus: two commands named " + example.kind())
	}
	decoders[example.kind()] = func(body []byte) (action, error) {
		var command C
		err := decodeStrictly(body, &command)
		return func(s *State) (json.RawMessage, error) {
			result, refusal := command.apply(s)
			if refusal != nil {
				return nil, refusal
			}
			return json.Marshal(result)
		}, err
	}
}

func decodeEntry(data []byte) (id string, act action, err error) {
	var e entry
	if err := decodeVersioned("a raft command", data, &e); err != nil {
		return "", nil, err
	}
	decode := decoders[e.Kind]
	if decode == nil {
		return "", nil, tooNew(fmt.Sprintf("the raft command %q is unknown", e.Kind))
	}
	if act, err = decode(e.Body); err != nil {
		return "", nil, tooNew(fmt.Sprintf("the raft command %q cannot be read: %v", e.Kind, err))
	}
	return e.ID, act, nil
}

func (s *State) receipt(id string) (receipt, bool) {
	for _, r := range slices.Backward(s.Receipts) {
		if r.ID == id {
			return r, true
		}
	}
	return receipt{}, false
}

// next returns the state after the log entry at index, leaving s as it is.
func (s *State) next(index uint64, data []byte) (*State, error) {
	id, act, err := decodeEntry(data)
	if err != nil {
		return nil, err
	}
	unchanged := *s
	unchanged.Index = index
	if _, repeated := s.receipt(id); repeated {
		return &unchanged, nil
	}
	next, err := unchanged.cloneWithoutReceipts()
	if err != nil {
		return nil, err
	}
	next.Revision = index
	result, refusal := act(next)
	if next.DDL.passed {
		next.Revision, next.DDL.passed = s.Revision, false
	}
	if refusal != nil {
		next = &unchanged
	}
	kept := s.Receipts[max(0, len(s.Receipts)+1-maxReceipts):]
	next.Receipts = append(slices.Clone(kept), receipt{ID: id, Result: result, Refusal: problem.All(refusal)})
	return next, nil
}

// cloneWithoutReceipts copies through JSON, so a new field needs no code here,
// and a command sees the same state whether or not its node has restarted.
func (s *State) cloneWithoutReceipts() (*State, error) {
	bare := *s
	bare.Receipts = nil
	data, err := json.Marshal(&bare)
	if err != nil {
		return nil, err
	}
	clone := &State{}
	return clone, json.Unmarshal(data, clone)
}
