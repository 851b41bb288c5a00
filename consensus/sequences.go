package consensus

import "pgmm/internal/ident"

// Range is the positions from Low up to, but without, High.
type Range struct {
	Low  int64 `json:"low"`
	High int64 `json:"high"`
}

// Sequences is how far sequences have been dealt out, by key.
type Sequences struct {
	Frontiers map[string]int64 `json:"frontiers,omitempty"`
	// Reserved holds each node's latest ranges, which it may not have stored yet.
	Reserved map[ident.NodeID]map[string]Range `json:"reserved,omitempty"`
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
	if latest, ok := s.Sequences.Reserved[node][r.Key]; ok && latest.Low >= r.Frontier {
		return latest, true
	}
	next := s.nextRange(r)
	return next, next.Low == next.High
}

func (s *State) nextRange(r RangeRequest) Range {
	low := r.Frontier
	if frontier, known := s.Sequences.Frontiers[r.Key]; known {
		low = max(low, frontier)
	}
	if low >= r.Ceiling || r.Parts < 2 || r.LeastSize < 1 {
		return Range{low, low}
	}
	free := uint64(r.Ceiling - low)                        // exact even where the subtraction wraps
	size := max(free/uint64(r.Parts), uint64(r.LeastSize)) // both are positive
	if size > free {
		return Range{low, low}
	}
	return Range{low, low + int64(size)} // at most half of 2^64
}

func init() { register(ReserveRanges{}) }

// ReserveRanges gives a node new ranges, which it then reads with State.Answer.
// The state forgets the node's earlier ranges, unless it asks for them again.
type ReserveRanges struct {
	Node     ident.NodeID   `json:"node"`
	Requests []RangeRequest `json:"requests"`
}

func (ReserveRanges) kind() string { return "reserve ranges" }

func (c ReserveRanges) apply(s *State) (None, error) {
	if m := s.member(c.Node); m == nil || m.State == Removed {
		return None{}, noMember(c.Node)
	}
	if s.Sequences.Frontiers == nil {
		s.Sequences.Frontiers = map[string]int64{}
	}
	if s.Sequences.Reserved == nil {
		s.Sequences.Reserved = map[ident.NodeID]map[string]Range{}
	}
	reserved := map[string]Range{}
	for _, r := range c.Requests {
		granted, known := s.Answer(c.Node, r)
		if !known {
			s.Sequences.Frontiers[r.Key] = granted.High
		}
		if granted.Low < granted.High {
			reserved[r.Key] = granted
		}
	}
	s.Sequences.Reserved[c.Node] = reserved
	return None{}, nil
}
