package consensus

import (
	"math"
	"testing"

	"pgmm/internal/ident"
)

func TestRangesNeverOverlapAndALostOneIsGivenAgain(t *testing.T) {
	s := oneMember()
	must(Admit{Member{Name: "b"}}.apply(s))
	reserve := func(node ident.NodeID, frontier, ceiling int64) Range {
		r := RangeRequest{Key: "k", Frontier: frontier, Ceiling: ceiling, Parts: 4, LeastSize: 10}
		must(ReserveRanges{node, []RangeRequest{r}}.apply(s))
		got, _ := s.Answer(node, r)
		return got
	}
	for _, step := range []struct {
		node              ident.NodeID
		frontier, ceiling int64
		want              Range
	}{
		{1, math.MinInt64, math.MaxInt64, Range{math.MinInt64, -1<<62 - 1}},
		{1, 0, 100, Range{0, 25}},
		{2, 0, 100, Range{25, 43}},
		{1, 0, 100, Range{0, 25}},
		{1, 25, 100, Range{43, 57}},
		{2, 85, 100, Range{85, 95}},
		{1, 57, 100, Range{95, 95}},
	} {
		if got := reserve(step.node, step.frontier, step.ceiling); got != step.want {
			t.Errorf("%+v: got %v", step, got)
		}
	}
}
