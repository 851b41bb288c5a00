// Package consensus keeps what the nodes must agree on in a raft group. It knows
// nothing of PostgreSQL: State records what should be, and reconcilers make it so.
//
// A State never changes once published; a command makes the next one from a copy.
// Each is stored before it is published, so a node that restarts without a
// majority goes on from the last state it acted on, and never sees an older one.
// Log entries that a state already holds are skipped. That makes it safe to take
// a newer state from any member, which is how a node starts after being admitted,
// reads its own commands at once, and learns that it was removed.
//
// A capability adds its fields to State, and its commands in a file of its own.
package consensus

import (
	"bytes"
	"encoding/json"
	"fmt"

	"pgmm/internal/ident"
	"pgmm/internal/problem"
)

// formatVersion covers states, snapshots and commands.
const formatVersion = 1

// State is all that the cluster has agreed on. Treat one that a Group returns
// as read-only. Its JSON holds DSNs, so it belongs in no answer to a user.
type State struct {
	Version int             `json:"version"`
	Cluster ident.ClusterID `json:"cluster"`
	// Index is that of the last log entry that the state holds.
	Index uint64 `json:"index"`
	// Revision is that of the last that did more than pass the DDL turn around.
	Revision uint64      `json:"revision"`
	Scope    ident.Scope `json:"scope"`

	// Members are in order of id. Removed ones stay, so no id is used twice.
	Members []Member `json:"members"`

	Sequences Sequences `json:"sequences"`

	DDL DDL `json:"ddl"`

	// TableTasks counts the tasks started; DroppedTableTask is the last that did not finish.
	TableTask        *TableTask `json:"table_task,omitempty"`
	TableTasks       uint64     `json:"table_tasks,omitempty"`
	DroppedTableTask uint64     `json:"dropped_table_task,omitempty"`

	// Receipts are the outcomes of the latest commands, oldest first.
	Receipts []receipt `json:"receipts,omitempty"`
}

func decodeState(data []byte) (*State, error) {
	state := &State{}
	if err := decodeVersioned("the cluster's state", data, state); err != nil {
		return nil, err
	}
	return state, nil
}

// decodeVersioned refuses data from a newer release rather than drop part of it.
func decodeVersioned[T any](what string, data []byte, into *T) error {
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &header); err != nil || header.Version < 1 {
		return fmt.Errorf("%s is damaged", what)
	}
	if header.Version > formatVersion {
		return tooNew(fmt.Sprintf("%s has format %d, and this mmnode knows up to %d", what, header.Version, formatVersion))
	}
	if err := decodeStrictly(data, into); err != nil {
		return tooNew(fmt.Sprintf("%s cannot be read: %v", what, err))
	}
	return nil
}

func decodeStrictly[T any](data []byte, into *T) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

func tooNew(what string) error {
	return &problem.Problem{What: what, Why: "a newer release wrote it", Fix: "upgrade mmnode on this node"}
}
