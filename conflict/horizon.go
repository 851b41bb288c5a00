package conflict

import "pgmm/internal/ident"

// Heartbeat is a node's promise to the reader of its stream.
type Heartbeat struct {
	// Passed is a time before which all the sender's commits precede this heartbeat.
	Passed ident.Timestamp `json:"passed"`
	// Horizon is the sender's own. Its evictions below it precede this heartbeat.
	Horizon ident.Timestamp `json:"horizon"`
}

// Horizons returns this node's horizon, before which no change can still
// arrive, and the time before which that holds for every node. Journal and
// tombstones are needed only from the latter on. A peer that has not been heard
// has the zero Heartbeat, and holds both back.
func Horizons(own Heartbeat, peers []Heartbeat) (horizon, settled ident.Timestamp) {
	horizon = own.Passed
	for _, peer := range peers {
		horizon = min(horizon, peer.Passed)
	}
	horizon = max(horizon, own.Horizon)
	settled = horizon
	for _, peer := range peers {
		settled = min(settled, peer.Horizon)
	}
	return horizon, settled
}
