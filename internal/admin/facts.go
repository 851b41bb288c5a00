package admin

import "time"

// Facts are the part of a status that has no bearing on health.
type Facts struct {
	// Epoch numbers the last DDL transaction that raft has recorded.
	Epoch            uint64  `json:"epoch"`
	ClockSkewSeconds float64 `json:"clock_skew_seconds"`
	// RecentConflicts counts the last hour's.
	RecentConflicts int64 `json:"recent_conflicts"`
	// Sequence is the one with the least headroom, if there is any.
	Sequence     *SequenceHeadroom   `json:"tightest_sequence,omitempty"`
	Unreplicated []UnreplicatedTable `json:"unreplicated,omitempty"`
	Verified     []VerifiedTable     `json:"verified,omitempty"`
}

// SequenceHeadroom is what a sequence has left for new ranges.
type SequenceHeadroom struct {
	Name string `json:"name"`
	// Headroom is a share of all its values, from 0 to 1.
	Headroom float64 `json:"headroom"`
}

// UnreplicatedTable is a table whose rows stay on their node.
type UnreplicatedTable struct {
	Name string `json:"name"`
	// Why is excluded, unlogged, foreign, extension or local.
	Why string `json:"why"`
}

// VerifiedTable is what verify last found of a replicated table.
type VerifiedTable struct {
	Name string `json:"name"`
	// EqualAt is when it was last found equal, if ever.
	EqualAt time.Time `json:"equal_at,omitzero"`
	// Differing counts the rows that the latest verify found to differ.
	Differing int64 `json:"differing"`
}

// DifferingRows adds up what the latest verify of each table found.
func (f Facts) DifferingRows() (rows int64) {
	for _, table := range f.Verified {
		rows += table.Differing
	}
	return rows
}

// AllEqualSince is the time since which every table has been found equal, or zero.
func (f Facts) AllEqualSince() (oldest time.Time) {
	for i, table := range f.Verified {
		if i == 0 || table.EqualAt.Before(oldest) {
			oldest = table.EqualAt
		}
	}
	return oldest
}
