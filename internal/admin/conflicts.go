package admin

import "time"

// Calls on the conflict log, which covers the whole cluster on every node.
const (
	Conflicts Stream[ConflictFilter, Conflict]   = "conflicts"
	Restore   Endpoint[RestoreRequest, Restored] = "conflicts/restore"
)

// ConflictFilter selects conflicts, which come newest first. A zero field selects all.
type ConflictFilter struct {
	ID string `json:"id,omitempty"`
	// Table is named as in SQL, and includes its partitions.
	Table string `json:"table,omitempty"`
	// Node is the winner or the loser.
	Node  string    `json:"node,omitempty"`
	Kind  string    `json:"kind,omitempty"`
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	Limit int       `json:"limit,omitempty"`
}

// Conflict is an item of `mmctl conflicts --json`.
type Conflict struct {
	ID       string       `json:"id"`
	LoggedAt time.Time    `json:"logged_at"`
	Table    string       `json:"table"`
	Kind     string       `json:"kind"`
	Key      Row          `json:"key"`
	Winner   ConflictSide `json:"winner"`
	Loser    ConflictSide `json:"loser"`
	// Columns are in the table's order, and Differing are those in which the two rows differ.
	Columns   []string `json:"columns"`
	Differing []string `json:"differing_columns"`
}

// ConflictSide is the winner or the loser.
type ConflictSide struct {
	// Node is empty if the change has no known author.
	Node        string    `json:"node"`
	CommittedAt time.Time `json:"committed_at"`
	// Row is null for a delete.
	Row Row `json:"row"`
}

// RestoreRequest writes a conflict's losing row back, as a new change on the called node.
type RestoreRequest struct {
	ID string `json:"id"`
}

// Restored reports a restore.
type Restored struct {
	Table string `json:"table"`
	Key   Row    `json:"key"`
	// Deleted is set if the loser was a delete.
	Deleted bool `json:"deleted"`
}
