package admin

import "time"

// Calls on the called node's own event log, and on the transactions that it has set aside.
const (
	Journal     Stream[JournalFilter, Change]     = "journal"
	Skip        Endpoint[SkipRequest, Skipped]    = "skip"
	ListSkipped Endpoint[None, []Skipped]         = "skip/list"
	ShowSkipped Stream[SkippedRequest, Change]    = "skip/show"
	RetrySkip   Endpoint[SkippedRequest, Retried] = "skip/retry"
	DiscardSkip Endpoint[SkippedRequest, None]    = "skip/discard"
)

// JournalFilter selects changes, which come newest first. A zero field selects all.
type JournalFilter struct {
	// Table is named as in SQL, and includes its partitions.
	Table string `json:"table,omitempty"`
	// Key is its values, as in "7" or "7,eu", or some of its columns, as in "id=7".
	Key   string `json:"key,omitempty"`
	Limit int    `json:"limit,omitempty"`
}

// Change is an item of `mmctl journal --json`.
type Change struct {
	// Node and CommittedAt are its version.
	Node        string    `json:"node"`
	CommittedAt time.Time `json:"committed_at"`
	Table       string    `json:"table"`
	Op          string    `json:"op"`
	Verdict     string    `json:"verdict"`
	// Key is null in a table without one.
	Key Row `json:"key"`
	Old Row `json:"old"`
	New Row `json:"new"`
}

// SkipRequest sets aside the transaction on which a link into the called node is stuck.
type SkipRequest struct {
	// From may be empty if only one link is stalled.
	From string `json:"from,omitempty"`
}

// Skipped is a transaction that was set aside.
type Skipped struct {
	ID          uint64    `json:"id"`
	From        string    `json:"from"`
	CommittedAt time.Time `json:"committed_at"`
	SkippedAt   time.Time `json:"skipped_at"`
	Changes     int64     `json:"changes"`
	Reason      string    `json:"reason"`
}

// SkippedRequest names a transaction that was set aside.
type SkippedRequest struct {
	ID uint64 `json:"id"`
}

// Retried is the outcome of a retry.
type Retried struct {
	// LeftOut are the excluded tables whose changes were dropped.
	LeftOut []string `json:"left_out,omitempty"`
}
