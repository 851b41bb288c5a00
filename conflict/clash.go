package conflict

import (
	"slices"

	"pgmm/internal/ident"
)

// Clash is two rows with different keys that a constraint forbids together.
// Both are indexes into a list of versions.
type Clash struct{ A, B int }

// Eviction says which row has to go for which.
type Eviction struct{ Loser, Winner int }

// Evict picks the rows to remove: those that clash with a greater row that
// itself stays. Rows of one transaction never evict each other, since a
// deferred constraint let them clash only for a while.
func Evict(versions []Version, clashes []Clash) []Eviction {
	pairs := make([]Eviction, 0, len(clashes))
	for _, c := range clashes {
		switch order := versions[c.A].Compare(versions[c.B]); {
		case order < 0:
			pairs = append(pairs, Eviction{Loser: c.A, Winner: c.B})
		case order > 0:
			pairs = append(pairs, Eviction{Loser: c.B, Winner: c.A})
		}
	}
	// Greatest winner first, so that a row's own fate is known before it evicts.
	slices.SortStableFunc(pairs, func(a, b Eviction) int { return versions[b.Winner].Compare(versions[a.Winner]) })
	evicted := map[int]bool{}
	var evictions []Eviction
	for _, pair := range pairs {
		if !evicted[pair.Winner] && !evicted[pair.Loser] {
			evicted[pair.Loser] = true
			evictions = append(evictions, pair)
		}
	}
	return evictions
}

// EvictionVersion returns the tombstone for an evicted row. It is low, so that
// a later change to the row that is still on its way survives, but not below
// this node's horizon, behind which the peers may have forgotten exact versions.
func EvictionVersion(row Version, horizon ident.Timestamp) Version {
	return Version{At: max(row.At+1, horizon)}
}
