package consensus

import "pgmm/internal/ident"

// Range is the positions from Low up to, but without, High.
type Range struct {
	Low  int64 `json:"low"`
	High int64 `json:"high"`
}

// Sequence is how far a sequence has been dealt out.
type Sequence struct {
	Frontier int64 `json:"frontier"`
	// Latest is the last range of each node, which may not have stored it yet.
	Latest map[ident.NodeID]Range `json:"latest,omitempty"`
}

// RangeRequest asks for one part of what is free below Ceiling, and at least LeastSize.
type RangeRequest struct {
	Key string `json:"key"`
	// Frontier is where the free positions start, as far as the node knows.
	Frontier  int64 `json:"frontier"`
	Ceiling   int64 `json:"ceiling"`
	Parts     int64 `json:"parts"`
	LeastSize int64 `json:"least_size"`
}

// Answer returns the node's range for a request, if the state holds it. With
// too little left, that is an empty range at the frontier.
func (s *State) Answer(node ident.NodeID, r RangeRequest) (Range, bool) {
	sequence := s.Sequences[r.Key]
	if latest, ok := sequence.Latest[node]; ok && latest.Low >= r.Frontier {
		return latest, true
	}
	next := s.nextRange(r)
	return next, next.Low == next.High
}

func (s *State) nextRange(r RangeRequest) Range {
	low := r.Frontier
	if sequence, known := s.Sequences[r.Key]; known {
		low = max(low, sequence.Frontier)
	}
	if low >= r.Ceiling || r.Parts < 2 || r.LeastSize < 1 {
		return Range{low, low}
	}
	free := uint64(r.Ceiling - low)                        //nolint:gosec // exact even where the subtraction wraps
	size := max(free/uint64(r.Parts), uint64(r.LeastSize)) //nolint:gosec // both are positive
	if size > free {
		return Range{low, low}
	}
	return Range{low, low + int64(size)} //nolint:gosec // at most half of 2^64
}

func init() { register(ReserveRanges{}) }

// ReserveRanges gives a node new ranges, which it then reads with State.Answer.
type ReserveRanges struct {
	Node     ident.NodeID   `json:"node"`
	Requests []RangeRequest `json:"requests"`
}

func (ReserveRanges) kind() string { return "reserve ranges" }

func (c ReserveRanges) apply(s *State) (None, error) {
	if m := s.member(c.Node); m == nil || m.State == Removed {
		return None{}, noMember(c.Node)
	}
	if s.Sequences == nil {
		s.Sequences = map[string]Sequence{}
	}
	for _, r := range c.Requests {
		next, answered := s.Answer(c.Node, r)
		if answered {
			continue
		}
		latest := map[ident.NodeID]Range{c.Node: next}
		for node, theirs := range s.Sequences[r.Key].Latest {
			if node != c.Node && s.member(node).State != Removed {
				latest[node] = theirs
			}
		}
		s.Sequences[r.Key] = Sequence{Frontier: next.High, Latest: latest}
	}
	return None{}, nil
}
