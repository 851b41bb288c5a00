// Package conflict decides what a change does to a row. It is pure: no clock,
// disk or network.
//
// Every key is in one state: no row, a row with a version, or a tombstone with
// a version. The state with the greatest version stays, so the order in which
// changes arrive does not matter. Whatever one node decides that another might
// not (an eviction) becomes a tombstone and is sent to all.
package conflict

import (
	"cmp"

	"pgmm/internal/ident"
)

// Version orders the changes to a row: by commit time on the author, then by
// the author. The zero value loses to anything. Node 0 is nobody, and marks an
// eviction or a row too old for its author to matter.
type Version struct {
	At   ident.Timestamp `json:"at"`
	Node ident.NodeID    `json:"node"`
}

// Compare orders versions as cmp.Compare does.
func (v Version) Compare(other Version) int {
	return cmp.Or(cmp.Compare(v.At, other.At), cmp.Compare(v.Node, other.Node))
}

// Less reports whether v loses to other.
func (v Version) Less(other Version) bool { return v.Compare(other) < 0 }

func (v Version) sameAuthor(other Version) bool { return v.Node != 0 && v.Node == other.Node }
