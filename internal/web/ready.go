package web

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"pgmm/internal/admin"
)

// probePatience is how long a probe waits for a new status, which a silent peer delays.
const probePatience = 300 * time.Millisecond

func (s *server) ready(w http.ResponseWriter, r *http.Request) {
	if why := s.notReady(r.Context()); why != "" {
		writeText(w, http.StatusServiceUnavailable, "not ready: "+why)
	} else {
		writeText(w, http.StatusOK, "ready")
	}
}

func (s *server) notReady(ctx context.Context) string {
	if why := s.node.NotReady(ctx); why != "" {
		return why
	}
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	return behind(s.samples.current(ctx), s.samples.sinceAway, s.node.MaxLag)
}

// behind names a peer that this node is too far behind. Time for which the peer
// was away does not count: all other nodes are as far behind, and one must serve.
func behind(status admin.ClusterStatus, sinceAway func(peer string) time.Duration, maxLag time.Duration) string {
	for _, link := range status.Links {
		lag := time.Duration(link.LagSeconds * float64(time.Second))
		if link.To == status.Node && min(lag, sinceAway(link.From)) > maxLag {
			return fmt.Sprintf("%s behind node %s", lag.Round(time.Second), link.From)
		}
	}
	return ""
}
