package admin

import "pgmm/internal/problem"

// Doctor checks every member's database and the links, or the called node's database if it is in no cluster.
const Doctor Endpoint[None, Checkup] = "doctor"

// Checkup is what `mmctl doctor --json` prints.
type Checkup struct {
	// OK means no problem anywhere; notes and warnings leave it so.
	OK        bool              `json:"ok"`
	Databases []DatabaseCheckup `json:"databases"`
	Cluster   *ClusterStatus    `json:"cluster,omitempty"`
}

// DatabaseCheckup is the findings on one database.
type DatabaseCheckup struct {
	Node string `json:"node"`
	// Problems must be mended for the database to be a node.
	Problems []problem.Problem `json:"problems"`
	Notes    []Note            `json:"notes"`
}

// Note is something that behaves differently in a cluster than on one server.
type Note struct { //nolint:errname // it has a problem's fields, but is no error
	Kind string `json:"kind"`
	problem.Problem
	Objects []string `json:"objects,omitempty"`
}
