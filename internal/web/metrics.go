package web

import (
	"context"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"pgmm/internal/admin"
)

// A node reports the links into it and the WAL that it keeps, so that scraping
// every node counts each once.
var (
	buildInfo        = describe("build_info", "Always 1; the labels name the node and its release.", "node", "version")
	ready            = describe("ready", "1 if /readyz answers 200.")
	healthy          = describe("cluster_healthy", "1 if there is a leader, every member is reachable and every link is streaming.")
	warnings         = describe("cluster_warnings", "Warnings in mmctl status.")
	hasLeader        = describe("raft_has_leader", "1 if the cluster has a leader.")
	isLeader         = describe("raft_is_leader", "1 if this node is the leader.")
	memberReachable  = describe("member_reachable", "1 if the member answers this node.", "member")
	epoch            = describe("ddl_epoch", "Number of the last DDL transaction.")
	clockSkew        = describe("clock_skew_seconds", "Difference between the fastest and the slowest server's clock.")
	linkState        = describe("link_state", "1 for the state that the link from the peer is in.", "peer", "state")
	linkLagSeconds   = describe("link_lag_seconds", "Time by which this node is behind the peer.", "peer")
	linkLagBytes     = describe("link_lag_bytes", "WAL of the peer that this node has yet to confirm.", "peer")
	transactions     = describe("link_applied_transactions_total", "Transactions of the peer applied here.", "peer")
	changes          = describe("link_applied_changes_total", "Row changes of the peer applied here.", "peer")
	walKept          = describe("wal_kept_bytes", "WAL that this node keeps for the peer.", "peer")
	walLimit         = describe("wal_kept_limit_bytes", "WAL kept at which the peer is given up; absent without a limit.", "peer")
	recentConflicts  = describe("recent_conflicts", "Conflicts in the cluster in the last hour.")
	sequenceHeadroom = describe("sequence_headroom_ratio", "Share of its values that the tightest sequence has left for new ranges.")
	syncTables       = describe("sync_tables", "Tables being copied to this node, by state.", "state")
	differingRows    = describe("verify_differing_rows", "Rows that the latest verify of each table found to differ.")
	verifiedAt       = describe("verify_equal_timestamp_seconds", "Time since which every table has been found equal; 0 if one never was.")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("pgmm_"+name, help, labels, nil)
}

func (s *server) metrics() http.Handler {
	process := prometheus.NewRegistry()
	process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cluster := prometheus.NewRegistry()
		cluster.MustRegister(s.scrape(r.Context()))
		promhttp.HandlerFor(prometheus.Gatherers{process, cluster}, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
}

// scrape is the metrics of one moment.
type scrape []prometheus.Metric

func (s *scrape) Describe(descs chan<- *prometheus.Desc) { prometheus.DescribeByCollect(s, descs) }

func (s *scrape) Collect(metrics chan<- prometheus.Metric) {
	for _, metric := range *s {
		metrics <- metric
	}
}

func (s *scrape) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	*s = append(*s, prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...))
}

func (s *scrape) counter(desc *prometheus.Desc, value int64, labels ...string) {
	*s = append(*s, prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...))
}

func (s *scrape) flag(desc *prometheus.Desc, set bool, labels ...string) {
	if set {
		s.gauge(desc, 1, labels...)
	} else {
		s.gauge(desc, 0, labels...)
	}
}

func (s *server) scrape(ctx context.Context) *scrape {
	status, out := s.samples.current(ctx), &scrape{}
	out.gauge(buildInfo, 1, s.node.Name, s.node.Version)
	out.flag(ready, s.notReady(ctx) == "")
	out.flag(healthy, status.Healthy)
	out.gauge(warnings, float64(len(status.Warnings)))
	out.flag(hasLeader, status.Leader != "")
	out.flag(isLeader, status.Leader == status.Node)
	for _, node := range status.Nodes {
		out.flag(memberReachable, node.State != admin.NodeUnreachable, node.Name)
	}
	for _, link := range status.Links {
		out.addLink(status.Node, link)
	}
	states := map[string]float64{}
	for _, table := range status.Tables {
		if table.Node == status.Node {
			states[table.State]++
		}
	}
	for state, count := range states {
		out.gauge(syncTables, count, state)
	}
	out.addFacts(status.Facts)
	return out
}

func (s *scrape) addLink(self string, link admin.LinkStatus) {
	if link.From == self {
		s.gauge(walKept, float64(link.KeptBytes), link.To)
		if link.KeptLimitBytes > 0 {
			s.gauge(walLimit, float64(link.KeptLimitBytes), link.To)
		}
	}
	if link.To != self {
		return
	}
	states := []admin.LinkState{admin.LinkConnecting, admin.LinkStreaming, admin.LinkWaiting, admin.LinkPaused, admin.LinkStalled}
	if !slices.Contains(states, link.State) {
		states = append(states, link.State)
	}
	for _, state := range states {
		s.flag(linkState, link.State == state, link.From, string(state))
	}
	if link.State != admin.LinkUnknown {
		s.gauge(linkLagSeconds, link.LagSeconds, link.From)
		s.gauge(linkLagBytes, float64(link.LagBytes), link.From)
		s.counter(transactions, link.Transactions, link.From)
		s.counter(changes, link.Changes, link.From)
	}
}

func (s *scrape) addFacts(facts admin.Facts) {
	s.gauge(epoch, float64(facts.Epoch))
	s.gauge(clockSkew, facts.ClockSkewSeconds)
	s.gauge(recentConflicts, float64(facts.RecentConflicts))
	if facts.Sequence != nil {
		s.gauge(sequenceHeadroom, facts.Sequence.Headroom)
	}
	if len(facts.Verified) > 0 {
		s.gauge(differingRows, float64(facts.DifferingRows()))
		s.gauge(verifiedAt, float64(max(facts.AllEqualSince().Unix(), 0)))
	}
}
