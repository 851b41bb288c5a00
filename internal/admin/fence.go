package admin

import (
	"time"

	"pgmm/internal/ident"
)

// Calls from the node that has the DDL turn to each data node, itself included.
const (
	FenceHold  Endpoint[FenceOrder, None]         = "fence-hold"
	FenceDrain Endpoint[DrainRequest, DrainReply] = "fence-drain"
	FenceLift  Endpoint[FenceOrder, None]         = "fence-lift"
	DDLNeeds   Endpoint[Needs, Needs]             = "ddl-needs"
)

// FenceOrder names the tables whose writes a node is to hold.
type FenceOrder struct {
	Turn uint64 `json:"turn"`
	// Sent orders the calls of one turn, so that a late lift cannot undo a later hold.
	Sent time.Time `json:"sent"`
	// Epoch is the one that the turn's transaction would commit.
	Epoch  uint64        `json:"epoch"`
	Tables []ident.Table `json:"tables,omitempty"`
	// Leads are tables that applications write to first. They are plugged and not fenced.
	Leads []ident.Table `json:"leads,omitempty"`
	// Prepare asks only for what holds up no writer, so that all nodes begin to hold at the same time.
	Prepare bool `json:"prepare,omitempty"`
	// Readers makes reads wait too, as they would be in the way of DDL.
	Readers bool `json:"readers,omitempty"`
	// Needed is false for a fence that the author can go on without.
	Needed bool `json:"needed,omitempty"`
	// AuthorXid and AuthorPID are set only in the order to the author's own node.
	AuthorXid uint64 `json:"author_xid,omitempty"`
	AuthorPID int32  `json:"author_pid,omitempty"`
}

// DrainRequest has a node wait a moment to pass barriers in its peers' streams.
type DrainRequest struct {
	Pass map[ident.NodeID]ident.LSN `json:"pass,omitempty"`
	// Barrier asks for a barrier of the node's own, once it has passed those.
	Barrier bool `json:"barrier,omitempty"`
	// Unless is the Mark of the node's last barrier. While that is still its mark, it makes no other.
	Unless ConsequenceMark `json:"unless,omitempty"`
	// LeadsOf asks, with the barrier, for the leads of these tables.
	LeadsOf []ident.Table `json:"leads_of,omitempty"`
	// Unplug says that the drain is stuck, perhaps on a plug.
	Unplug bool `json:"unplug,omitempty"`
}

// ConsequenceMark grows whenever a conflict gives a node something to send.
// It is 0 while the node is in the middle of one, or has tombstones to sweep.
type ConsequenceMark uint64

// DrainReply has either the links that are still behind or the barrier.
type DrainReply struct {
	Behind  []LinkBehind    `json:"behind,omitempty"`
	Barrier ident.LSN       `json:"barrier,omitempty"`
	Mark    ConsequenceMark `json:"mark,omitempty"`
	Leads   []ident.Table   `json:"leads,omitempty"`
}

// LinkBehind is a link into the node that answers.
type LinkBehind struct {
	From     ident.NodeID `json:"from"`
	State    LinkState    `json:"state"`
	Position ident.LSN    `json:"position"`
}

// Needs are things outside the database that DDL refers to. A node answers with those it lacks.
type Needs struct {
	Roles       []string `json:"roles,omitempty"`
	Superusers  []string `json:"superusers,omitempty"`
	Extensions  []string `json:"extensions,omitempty"`
	Tablespaces []string `json:"tablespaces,omitempty"`
}
