// Package ident holds the identifiers that every layer shares. It does no I/O.
package ident

import (
	"fmt"
	"strings"
)

// NodeID names one membership of one node. Ids start at 1 and are never reused.
type NodeID uint32

// ClusterID is 16 random hex digits, chosen by init.
type ClusterID string

// Prefix starts the name of every slot and origin of the cluster. Both belong
// to a server, which may hold several nodes and several clusters.
func (c ClusterID) Prefix() string { return "mm_" + string(c) + "_" }

// Link is one direction between two nodes: To applies what From wrote.
type Link struct {
	Cluster  ClusterID
	From, To NodeID
}

// Name is the name of the link's slot, on From, and of its streaming origin, on To.
func (l Link) Name() string { return fmt.Sprintf("%s%d_to_%d", l.Cluster.Prefix(), l.From, l.To) }

// Table names a table the same way on every node, which an OID does not.
type Table struct {
	Schema string `json:"schema"`
	Name   string `json:"name"`
}

// SQL is the name quoted for use in a statement.
func (t Table) SQL() string { return Quote(t.Schema) + "." + Quote(t.Name) }

// String is the name as a user would type it.
func (t Table) String() string { return quoteIfNeeded(t.Schema) + "." + quoteIfNeeded(t.Name) }

// Quote quotes one SQL identifier.
func Quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func quoteIfNeeded(name string) string {
	for i, r := range name {
		if plain := r == '_' || r >= 'a' && r <= 'z' || i > 0 && r >= '0' && r <= '9'; !plain {
			return Quote(name)
		}
	}
	return name
}
