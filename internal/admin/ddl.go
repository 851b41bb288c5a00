package admin

import (
	"time"

	"pgmm/internal/ident"
)

// Calls that change the schema, and show its history.
const (
	DDL          Endpoint[DDLRequest, DDLResponse]         = "ddl"
	DDLLog       Endpoint[DDLLogRequest, []DDLEntry]       = "ddl-log"
	DDLLogOfNode Endpoint[DDLLogRequest, NodeDDLLog]       = "ddl-log-of-node"
	TableCounter Endpoint[CounterRequest, CounterResponse] = "table-counter"
)

// DDLRequest is a script to run on the called node.
type DDLRequest struct {
	SQL string `json:"sql"`
	// Role runs it in place of mmnode's own.
	Role string `json:"role,omitempty"`
	// Timeout bounds the wait for the other nodes, not the script.
	Timeout time.Duration `json:"timeout_ns"`
}

// DDLResponse is a script that every node has applied.
type DDLResponse struct {
	Statements int      `json:"statements"`
	Epoch      uint64   `json:"epoch"`
	Notices    []string `json:"notices,omitempty"`
}

// DDLLogRequest asks for the latest statements.
type DDLLogRequest struct {
	Limit int `json:"limit"`
}

// DDLEntry is one statement. Those of one transaction share an epoch.
type DDLEntry struct {
	Epoch     uint64    `json:"epoch"`
	Position  int       `json:"position"`
	Author    string    `json:"author"`
	Role      string    `json:"role"`
	At        time.Time `json:"at"`
	Fenced    bool      `json:"fenced"`
	Statement string    `json:"statement"`
	// AppliedOn and PendingOn name nodes. One that did not answer is in Unknown.
	AppliedOn []string `json:"applied_on"`
	PendingOn []string `json:"pending_on"`
	Unknown   []string `json:"unknown_on,omitempty"`
}

// NodeDDLLog is what one node has applied, oldest first.
type NodeDDLLog struct {
	Epoch   uint64     `json:"epoch"`
	Entries []DDLEntry `json:"entries"`
}

// CounterRequest makes columns counters, or plain columns again.
type CounterRequest struct {
	// Table is a name as SQL would take it.
	Table   string   `json:"table"`
	Columns []string `json:"columns"`
	Remove  bool     `json:"remove,omitempty"`
}

// CounterResponse is all the counters that the table now has.
type CounterResponse struct {
	Table    ident.Table `json:"table"`
	Counters []string    `json:"counters"`
}
