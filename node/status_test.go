package node

import (
	"errors"
	"net"
	"testing"
	"time"

	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/ident"
	"pgmm/internal/problem"
	"pgmm/internal/schema"
)

const testCluster ident.ClusterID = "0123456789abcdef"

func TestHealthyMeansALeaderEveryMemberAndEveryLink(t *testing.T) {
	state := &consensus.State{Cluster: testCluster, Members: []consensus.Member{
		{ID: 1, Name: "a", State: consensus.Active},
		{ID: 2, Name: "b", State: consensus.Active},
		{ID: 3, Name: "w", State: consensus.Active, Witness: true},
		{ID: 4, Name: "gone", State: consensus.Removed},
	}}
	link := func(from ident.NodeID, state admin.LinkState) map[ident.NodeID]linkReport {
		return map[ident.NodeID]linkReport{from: {LinkStatus: admin.LinkStatus{State: state}}}
	}
	streaming, trouble := link(1, admin.LinkStreaming), []problem.Problem{{What: "trouble"}}
	for name, c := range map[string]struct {
		b, witness        report
		healthy, electing bool
	}{
		"all well":        {report{Leads: true, Links: streaming}, report{}, true, false},
		"a warning":       {report{Leads: true, Links: streaming, Warnings: trouble}, report{}, true, false},
		"a problem":       {report{Leads: true, Links: streaming, Problems: trouble}, report{}, false, false},
		"a paused link":   {report{Leads: true, Links: link(1, admin.LinkPaused)}, report{}, false, false},
		"a missing link":  {report{Leads: true}, report{}, false, false},
		"no witness":      {report{Leads: true, Links: streaming}, report{unreachable: errors.New("down")}, false, false},
		"no leader":       {report{Links: streaming}, report{}, false, true},
		"and no majority": {report{unreachable: errors.New("down")}, report{unreachable: errors.New("down")}, false, false},
	} {
		s := summarize(state, 1, []ident.NodeID{1, 2, 3}, map[ident.NodeID]report{1: {Links: link(2, admin.LinkStreaming)}, 2: c.b, 3: c.witness})
		if s.Healthy != c.healthy || electing(s) != c.electing || len(s.Nodes) != 3 || len(s.Links) != 2 {
			t.Errorf("%s: %+v", name, s)
		}
	}
}

func TestLagIsMeasuredOnTheSendersClock(t *testing.T) {
	a, b, now := consensus.Member{ID: 1}, consensus.Member{ID: 2}, time.Now()
	for bytes, seconds := range map[int64]float64{0: 0, 4096: 7} {
		s := linkStatus(testCluster, a, b, map[ident.NodeID]report{
			1: {Clock: now, Slots: map[string]slotReport{"mm_0123456789abcdef_1_to_2": {LagBytes: bytes}}},
			2: {Clock: now.Add(time.Hour), Links: map[ident.NodeID]linkReport{1: {CaughtUpAt: now.Add(-7 * time.Second)}}},
		})
		if s.LagBytes != bytes || s.LagSeconds != seconds {
			t.Errorf("%d bytes behind: %+v", bytes, s)
		}
	}
}

func TestAFailoverIsNotTheSameDatabase(t *testing.T) {
	was := fingerprint{System: 7, Database: 16384, Schema: 16385, Timeline: "00000001"}
	r := record{Name: "a", Cluster: testCluster, Node: 1, Database: &was}
	id, promoted := schema.Identity{Cluster: testCluster, Node: 1}, was
	promoted.Timeline = "00000002"
	if same, other := mismatch(r, id, was), mismatch(r, id, promoted); same != nil || other == nil {
		t.Errorf("the same database: %v; on another timeline: %v", same, other)
	}
}

func TestAdvertisedAddress(t *testing.T) {
	for _, c := range [][3]string{
		{"", "127.0.0.1:7400", "127.0.0.1:7400"},
		{"", "[::1]:0", "[::1]:99"},
		{"db1:7000", "0.0.0.0:7400", "db1:7000"},
		{"", "0.0.0.0:7400", ""},
		{"", ":7400", ""},
	} {
		if got, err := advertised(c[0], c[1], &net.TCPAddr{Port: 99}); got != c[2] || (err == nil) != (got != "") {
			t.Errorf("%q: %q, %v", c, got, err)
		}
	}
}
