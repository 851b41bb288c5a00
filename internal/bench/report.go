package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// figures are what one run measured, by metric.
type figures map[string]float64

func (f figures) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(f)) {
		parts = append(parts, name+" "+number(f[name]))
	}
	return strings.Join(parts, ", ")
}

type sample struct {
	system  system
	figures figures
}

// A metric has at most one goal: a ratio to the best peer, or a limit.
type metric struct {
	name           string
	higherIsBetter bool
	atLeastRatio   float64
	under, atLeast float64
}

type spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

func spreadOf(values []float64) spread {
	sorted := slices.Sorted(slices.Values(values))
	n := len(sorted)
	return spread{Median: (sorted[n/2] + sorted[(n-1)/2]) / 2, Min: sorted[0], Max: sorted[n-1]}
}

func (s spread) String() string {
	if s.Min == s.Max {
		return number(s.Median)
	}
	return fmt.Sprintf("%s (%s-%s)", number(s.Median), number(s.Min), number(s.Max))
}

func number(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

// A row is one metric of one system. pgmm's rows have the comparison.
type row struct {
	Workload string    `json:"workload"`
	Metric   string    `json:"metric"`
	System   string    `json:"system"`
	Values   []float64 `json:"values"`
	Value    spread    `json:"value"`
	Peer     string    `json:"peer,omitempty"`
	// Ratio is above 1 where pgmm is better. Each run is set against the peer's run beside it.
	Ratio *spread `json:"ratio,omitempty"`
	Goal  string  `json:"goal,omitempty"`
	Met   *bool   `json:"met,omitempty"`

	system system
}

type report struct {
	Version int       `json:"version"`
	Started time.Time `json:"started"`
	Machine string    `json:"machine"`
	Size    float64   `json:"size"`
	Repeats int       `json:"repeats"`
	Rows    []row     `json:"rows"`

	systems []system
}

func newReport(o options, systems []system) *report {
	machine := fmt.Sprintf("%s/%s, %d cores", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	return &report{Version: 1, Started: time.Now(), Machine: machine, Size: o.size, Repeats: o.repeats, systems: systems}
}

func (r *report) add(w workload, samples []sample) {
	for _, m := range w.metrics {
		var rows []row
		for _, s := range r.systems {
			var values []float64
			for _, sample := range samples {
				if value, measured := sample.figures[m.name]; measured && sample.system == s {
					values = append(values, value)
				}
			}
			if len(values) > 0 {
				rows = append(rows, row{Workload: w.name, Metric: m.name, System: s.String(), Values: values, Value: spreadOf(values), system: s})
			}
		}
		for i := range rows {
			if rows[i].system.kind == pgmm {
				rows[i].judge(m, rows)
			}
		}
		r.Rows = append(r.Rows, rows...)
	}
}

func (r *row) judge(m metric, all []row) {
	// A replicator counts on any version; a server without one only as a baseline for its own.
	peers := slices.DeleteFunc(slices.Clone(all), func(p row) bool {
		return p.system.kind == pgmm || p.system.kind == plain && p.system.install != r.system.install
	})
	slices.SortFunc(peers, func(a, b row) int { return cmp.Compare(a.Value.Median, b.Value.Median) })
	if m.higherIsBetter {
		slices.Reverse(peers)
	}
	if len(peers) > 0 {
		var ratios []float64
		for i := range min(len(r.Values), len(peers[0].Values)) {
			over, under := peers[0].Values[i], r.Values[i]
			if m.higherIsBetter {
				over, under = under, over
			}
			if under > 0 {
				ratios = append(ratios, over/under)
			}
		}
		if len(ratios) > 0 {
			r.Peer, r.Ratio = peers[0].System, new(spreadOf(ratios))
		}
	}
	switch {
	case m.under > 0:
		r.Goal, r.Met = "under "+number(m.under), new(r.Value.Median < m.under)
	case m.atLeast > 0:
		r.Goal, r.Met = "at least "+number(m.atLeast), new(r.Value.Median >= m.atLeast)
	case m.atLeastRatio > 0 && r.Ratio != nil:
		r.Goal, r.Met = number(m.atLeastRatio)+"x", new(r.Ratio.Median >= m.atLeastRatio)
	}
}

func (r *report) print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "\n%s; size %g; median (least-most) of %d; a ratio above 1 favours pgmm\n\n", r.Machine, r.Size, r.Repeats)
	fmt.Fprintln(w, "WORKLOAD\tMETRIC\tSYSTEM\tVALUE\tRATIO\tAGAINST\tGOAL")
	for _, row := range r.Rows {
		ratio, goal := "", row.Goal
		if row.Ratio != nil {
			ratio = row.Ratio.String()
		}
		if row.Met != nil {
			goal += map[bool]string{true: ": met", false: ": MISSED"}[*row.Met]
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", row.Workload, row.Metric, row.System, row.Value, ratio, row.Peer, goal)
	}
	return w.Flush()
}

func (r *report) save(file string) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(text, '\n'), 0o644)
}
