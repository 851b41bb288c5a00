package sync

import (
	"slices"

	"pgmm/apply"
)

// ruling says which node is right about a row, and why. It has no reason if nothing decides.
type ruling struct {
	source int
	by     reason
}

type reason string

const (
	byVersion  reason = "version"
	byChoice   reason = "choice"
	byMajority reason = "majority"
	noChoice          = -1
)

// decide rules on one row. A version says nothing about a counter's sum.
func decide(held []apply.Held, counters bool, chosen int) ruling {
	if source, found := newest(held); found && !counters {
		return ruling{source, byVersion}
	}
	if chosen != noChoice {
		return ruling{chosen, byChoice}
	}
	best := ruling{}
	for i, h := range held {
		agreeing := len(slices.DeleteFunc(slices.Clone(held), func(other apply.Held) bool { return !other.SameRows(h) }))
		if 2*agreeing > len(held) && (best.by == "" || h.Certainty > held[best.source].Certainty) {
			best = ruling{i, byMajority}
		}
	}
	return best
}

// newest finds the node whose version is certainly greater than that of all who disagree with it.
func newest(held []apply.Held) (source int, found bool) {
	source, found = newestExact(held)
	return source, found && !slices.ContainsFunc(held, func(h apply.Held) bool {
		return !h.SameRows(held[source]) && (h.Certainty == apply.Unversioned || !h.Version.Less(held[source].Version))
	})
}

func newestExact(held []apply.Held) (source int, found bool) {
	for i, h := range held {
		if h.Certainty == apply.Exact && (!found || held[source].Version.Less(h.Version)) {
			source, found = i, true
		}
	}
	return source, found
}

// leads reports whether the first node holds a row, and no node is known to have a greater
// version. An equal one is no objection, as DDL that rewrites a table gives all its rows one.
func leads(held []apply.Held) bool {
	own := held[0]
	return own.Copies > 0 && !slices.ContainsFunc(held, func(h apply.Held) bool { return h.Certainty == apply.Exact && own.Version.Less(h.Version) })
}
