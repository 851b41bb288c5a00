package conflict

import "pgmm/internal/ident"

// OriginID is PostgreSQL's number for a replication origin. 0 is none.
type OriginID uint32

// OriginKind says what an origin is used for.
type OriginKind string

const (
	// Stream is the origin of one peer's link. It names the author of its rows.
	Stream OriginKind = "stream"
	// Sync is the origin of a copy, relay or retry. It names only the donor.
	Sync OriginKind = "sync"
)

// Stamp is when and under which origin a row's transaction committed here.
type Stamp struct {
	At     ident.Timestamp
	Origin OriginID
}

// Mapping is one row of mm.origin_remap.
type Mapping struct {
	Origin    OriginID
	Node      ident.NodeID
	Kind      OriginKind
	DroppedAt ident.Timestamp // zero while the origin exists
}

// Remap turns stamps into versions.
type Remap struct {
	Self ident.NodeID
	// Mappings of one origin id are in the order in which they were dropped.
	Mappings []Mapping
}

// Version returns a row's version as far as its stamp tells. If it is not
// exact it is an upper bound, and the journal has the version or had it.
func (r Remap) Version(stamp Stamp) (version Version, exact bool) {
	switch {
	case stamp.At == 0:
		return Version{}, true
	case stamp.Origin == 0:
		return Version{At: stamp.At, Node: r.Self}, true
	}
	for _, m := range r.Mappings {
		if m.Origin != stamp.Origin || m.DroppedAt != 0 && m.DroppedAt < stamp.At {
			continue
		}
		if m.Kind == Stream {
			return Version{At: stamp.At, Node: m.Node}, false
		}
		return Version{At: stamp.At}, false
	}
	return Version{}, true // another tool's row
}

// ReusedUntil returns the last time at which an origin id stood for something else.
func (r Remap) ReusedUntil(origin OriginID) (until ident.Timestamp) {
	for _, m := range r.Mappings {
		if m.Origin == origin {
			until = max(until, m.DroppedAt)
		}
	}
	return until
}
