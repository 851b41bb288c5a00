package admin

import (
	"time"

	"pgmm/internal/problem"
)

// Calls that compare the nodes and mend them. The called node does the work.
const (
	Verify Stream[VerifyRequest, VerifyEvent] = "verify"
	Repair Stream[RepairRequest, RepairEvent] = "repair"
)

// VerifyRequest compares tables on all nodes.
type VerifyRequest struct {
	// Tables are named as in SQL. With none, all tables and all other objects are compared.
	Tables []string `json:"tables,omitempty"`
	// Throttle has each scan rest three times as long as it works.
	Throttle bool `json:"throttle,omitempty"`
	// Fence allows holding writers, to compare counters that never rest.
	Fence bool `json:"fence,omitempty"`
}

// VerifyEvent has one field set.
type VerifyEvent struct {
	Progress *ScanProgress      `json:"progress,omitempty"`
	Schema   []SchemaDifference `json:"schema,omitempty"`
	Table    *TableVerdict      `json:"table,omitempty"`
	Orphans  *Orphans           `json:"orphans,omitempty"`
}

// ScanProgress is how far the comparison has got.
type ScanProgress struct {
	Table string `json:"table"`
	// Number counts from 1 to Of.
	Number  int `json:"number"`
	Of      int `json:"of"`
	Percent int `json:"percent"`
}

// SchemaDifference is an object that is not the same on all nodes.
type SchemaDifference struct {
	Object string `json:"object"`
	// Definitions has an entry for each node, which is null where the object is missing.
	Definitions map[string]*string `json:"definitions"`
}

// TableVerdict is the outcome for one table's rows.
type TableVerdict struct {
	Table string `json:"table"`
	Rows  int64  `json:"rows"`
	// Differing counts rows that differ; with More set, counting stopped there.
	Differing int64 `json:"differing"`
	More      bool  `json:"more,omitempty"`
	// Differences lists the first of them.
	Differences []RowDifference `json:"differences,omitempty"`
	// Unverified says why some or all rows could not be compared.
	Unverified *problem.Problem `json:"unverified,omitempty"`
}

// RowDifference is one row that is not the same on all nodes.
type RowDifference struct {
	// Key is the whole row in a table without a key.
	Key Row `json:"key"`
	// Columns are those in which the nodes that have the row disagree.
	Columns []string   `json:"columns"`
	Nodes   []RowState `json:"nodes"`
}

// RowState is what one node has under a key.
type RowState struct {
	Node string `json:"node"`
	// Copies is 0 where the row is missing, and above 1 only in a table without a key.
	Copies int64 `json:"copies"`
	// Values holds the columns that differ, or all if some node lacks the row. Long values are cut short.
	Values Row `json:"values,omitempty"`
	// Version is the row's or, where it is missing, its tombstone's. It is null if there is none.
	Version *RowVersion `json:"version"`
}

// RowVersion is who made a change, and when.
type RowVersion struct {
	Node        string    `json:"node"`
	CommittedAt time.Time `json:"committed_at"`
}

// Orphans are values of a foreign key that refer to no row.
type Orphans struct {
	Table      string `json:"table"`
	Constraint string `json:"constraint"`
	References string `json:"references"`
	// Keys holds the first of them, as row literals.
	Keys []string `json:"keys"`
	More bool     `json:"more,omitempty"`
}

// RepairRequest mends the rows that differ.
type RepairRequest struct {
	Tables []string `json:"tables,omitempty"`
	// From names the node that is right where versions cannot decide, in place of the majority.
	From   string `json:"from,omitempty"`
	DryRun bool   `json:"dry_run,omitempty"`
	Fence  bool   `json:"fence,omitempty"`
}

// RepairEvent has one field set.
type RepairEvent struct {
	Progress *ScanProgress `json:"progress,omitempty"`
	Table    *TableRepair  `json:"table,omitempty"`
}

// TableRepair is the outcome for one table.
type TableRepair struct {
	Table string `json:"table"`
	// Mended counts rows that were mended, or in a dry run would be.
	Mended int64 `json:"mended"`
	// Left counts rows that may still differ, and Problems says why.
	Left     int64             `json:"left"`
	Problems []problem.Problem `json:"problems,omitempty"`
	// Unverified says why some rows could not be compared.
	Unverified *problem.Problem `json:"unverified,omitempty"`
	// Rows lists the first rows of either kind.
	Rows []RowRepair `json:"rows,omitempty"`
}

// RowRepair is the decision on one row.
type RowRepair struct {
	RowDifference
	// Source is the node whose state wins, and By is "version", "majority" or "choice". Both are empty if nothing decides.
	Source string `json:"source"`
	By     string `json:"by"`
}
