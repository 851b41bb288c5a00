package main

import (
	"testing"

	"pgmm/internal/localpg"
)

func TestPgmmIsJudgedAgainstTheBestPeer(t *testing.T) {
	older, newer := localpg.Install{Major: 15}, localpg.Install{Major: 18}
	ours := system{pgmm, newer}
	for _, c := range []struct {
		metric metric
		runs   map[system][]float64
		peer   string
		ratio  spread
		met    bool
	}{
		{
			metric{atLeastRatio: 2},
			map[system][]float64{ours: {1, 2, 4}, {builtin, newer}: {9, 9, 9}, {pglogical, older}: {3, 3, 4}},
			"pglogical-15", spread{Median: 1.5, Min: 1, Max: 3}, false,
		},
		{
			metric{higherIsBetter: true, atLeastRatio: 0.9},
			map[system][]float64{ours: {95}, {plain, newer}: {100}, {plain, older}: {200}},
			"plain-18", spread{Median: 0.95, Min: 0.95, Max: 0.95}, true,
		},
		{
			metric{under: 5},
			map[system][]float64{ours: {4, 8}, {builtin, older}: {2, 2}},
			"builtin-15", spread{Median: 0.375, Min: 0.25, Max: 0.5}, false,
		},
	} {
		r := report{systems: []system{ours}}
		var samples []sample
		for s, values := range c.runs {
			if s != ours {
				r.systems = append(r.systems, s)
			}
			for _, value := range values {
				samples = append(samples, sample{s, figures{"": value}})
			}
		}
		r.add(workload{metrics: []metric{c.metric}}, samples)
		if got := r.Rows[0]; got.Peer != c.peer || *got.Ratio != c.ratio || *got.Met != c.met {
			t.Errorf("%+v: got %s against %s, met %t", c.metric, got.Ratio, got.Peer, *got.Met)
		}
	}
}
