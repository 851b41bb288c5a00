package admin

import (
	"time"

	"pgmm/internal/ident"
	"pgmm/internal/problem"
)

// Calls that change who is in the cluster.
const (
	Init  Endpoint[InitRequest, InitResponse] = "init"
	Join  Stream[JoinRequest, JoinProgress]   = "join"
	Leave Stream[LeaveRequest, JoinProgress]  = "leave"
	// Recover has the called node go on without the members that do not answer it.
	Recover Endpoint[RecoverRequest, RecoverResponse] = "recover"
)

// InitRequest makes the called node's database a cluster of one.
type InitRequest struct {
	// Scope is empty for the default.
	Scope ident.Scope `json:"scope,omitempty"`
}

// InitResponse describes the new cluster.
type InitResponse struct {
	Cluster  ident.ClusterID   `json:"cluster"`
	Node     string            `json:"node"`
	Tables   int               `json:"tables"`
	Warnings []problem.Problem `json:"warnings,omitempty"`
}

// JoinRequest has the called node join. The call ends once the node takes writes.
type JoinRequest struct {
	// Donor is the address of the member to copy from.
	Donor string `json:"donor"`
	// SchemaExists means that the database already has the donor's tables, empty.
	SchemaExists     bool `json:"schema_exists,omitempty"`
	NoOwner          bool `json:"no_owner,omitempty"`
	NoPrivileges     bool `json:"no_privileges,omitempty"`
	NoTablespaces    bool `json:"no_tablespaces,omitempty"`
	NoSecurityLabels bool `json:"no_security_labels,omitempty"`
}

// JoinProgress is the whole state of a join, leave or resync, sent whenever it changes.
type JoinProgress struct {
	Node string `json:"node"`
	// Step says what the join is doing, such as "copying tables".
	Step     string            `json:"step"`
	Tables   []TableSync       `json:"tables,omitempty"`
	Warnings []problem.Problem `json:"warnings,omitempty"`
}

// TableSync is how far one table's copy to one node has got.
type TableSync struct {
	Node string `json:"node"`
	Name string `json:"name"`
	// State is INIT, DATASYNC, FINISHEDCOPY, CATCHUP, SYNCDONE or READY.
	State string `json:"state"`
	// Bytes counts toward TotalBytes, which is an estimate.
	Bytes      int64     `json:"bytes"`
	TotalBytes int64     `json:"total_bytes"`
	StartedAt  time.Time `json:"started_at,omitzero"`
}

// LeaveRequest removes a member.
type LeaveRequest struct {
	Name string `json:"name"`
	// Force removes a member that is gone, without its help.
	Force bool `json:"force"`
}

// RecoverRequest gives up a majority that is lost for good.
type RecoverRequest struct {
	// Lost are the members to give up. They must be all that do not answer.
	// If there are none, the call only finds out which those are.
	Lost []string `json:"lost"`
}

// RecoverResponse names the members that are given up, and those that stay.
type RecoverResponse struct {
	Lost     []string          `json:"lost"`
	Kept     []string          `json:"kept"`
	Warnings []problem.Problem `json:"warnings,omitempty"`
}
