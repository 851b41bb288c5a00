package node

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/ident"
	"pgmm/internal/pgoutput"
	"pgmm/internal/problem"
)

// reportPatience is how long status waits for a node that is silent.
const reportPatience = 5 * time.Second

const reportCall admin.Endpoint[addressee, report] = "report"

// addressee names the member that a call is meant for, since another may have its address.
type addressee struct {
	Cluster ident.ClusterID `json:"cluster"`
	Node    ident.NodeID    `json:"node"`
}

func (m *member) to(peer consensus.Member) addressee { return addressee{m.cluster, peer.ID} }

func (m *member) checkAddressee(to addressee) error {
	if to != (addressee{m.cluster, m.id}) {
		return fmt.Errorf("the node at %s is now %q of cluster %s", m.cfg.Advertise, m.cfg.Name, m.cluster)
	}
	return nil
}

// report is what one member knows at first hand.
type report struct {
	Version  string `json:"version"`
	Postgres string `json:"postgres"`
	Leads    bool   `json:"leads"`
	// Led means that it hears from a leader.
	Led bool `json:"led,omitempty"`
	// Clock is the server's, read ClockAge before the report was done.
	Clock      time.Time     `json:"clock,omitzero"`
	ClockAge   time.Duration `json:"clock_age"`
	MaxPeerWAL int64         `json:"max_peer_wal"`
	// Links are those into the member, by peer.
	Links map[ident.NodeID]linkReport `json:"links"`
	// Slots are those on the member's server, by name.
	Slots  map[string]slotReport `json:"slots"`
	Tables []admin.TableSync     `json:"tables"`
	// Doing is what the member's step of a table task waits for.
	Doing string `json:"doing,omitempty"`
	// Problems make the cluster unhealthy, and warnings do not.
	Problems []problem.Problem `json:"problems"`
	Warnings []problem.Problem `json:"warnings"`

	// unreachable is set, and nothing else, if the member gave no report.
	unreachable error
	// clockRead and received are on the clocks of the member and of the asker.
	clockRead, received time.Time
}

// room is each reader's share of the disk that the member has set aside for WAL and does not use.
func (r report) room() int64 {
	var kept, readers int64
	for name, slot := range r.Slots {
		kept = max(kept, slot.KeptBytes)
		if _, copied := r.Slots[pgoutput.CopyOf(name)]; !copied { // else its copy counts
			readers++
		}
	}
	if readers == 0 { // it could not tell
		return 0
	}
	return max(r.MaxPeerWAL-kept, 0) / readers
}

// linkReport lacks the names and the lag, which take the sender's report too.
type linkReport struct {
	admin.LinkStatus
	// CaughtUpAt is the commit time, on the sender's clock, up to which all is applied.
	CaughtUpAt time.Time `json:"caught_up_at,omitzero"`
	// Drained is set while all that has arrived is applied.
	Drained bool `json:"drained,omitempty"`
}

func (m *member) answerReport(ctx context.Context, to addressee) (report, error) {
	if err := m.checkAddressee(to); err != nil {
		return report{}, err
	}
	return m.report(ctx), nil
}

func (m *member) report(ctx context.Context) report {
	r := report{Version: m.cfg.Version, MaxPeerWAL: m.cfg.MaxPeerWAL, Leads: m.group.IsLeader(), Led: m.group.Leader() != 0, Links: map[ident.NodeID]linkReport{}}
	if m.cfg.Witness {
		r.Warnings = m.troubles.all()
		return r
	}
	if !m.attached.Load() {
		r.Problems = problem.All(m.detached())
		return r
	}
	for _, add := range m.reporters() {
		if err := add(ctx, &r); err != nil {
			r.Problems = append(r.Problems, problem.All(fmt.Errorf("cannot read its own state: %w", err))...)
			break
		}
	}
	r.Warnings = append(r.Warnings, m.troubles.all()...)
	r.ClockAge = time.Since(r.clockRead)
	return r
}

func (m *member) reportDatabase(ctx context.Context, r *report) error {
	defer func() { r.clockRead = time.Now() }()
	return m.db.QueryRow(ctx, `SELECT split_part(current_setting('server_version'), ' ', 1), clock_timestamp()`).Scan(&r.Postgres, &r.Clock)
}

func (m *member) reportSubscriptions(ctx context.Context, r *report) error {
	var name string
	rows, _ := m.db.Query(ctx, `
		SELECT subname FROM pg_subscription JOIN pg_database d ON d.oid = subdbid WHERE datname = current_database() AND subenabled`)
	_, err := pgx.ForEachRow(rows, []any{&name}, func() error {
		r.Warnings = append(r.Warnings, problem.Problem{
			What: fmt.Sprintf("subscription %q writes to its database", name),
			Why:  "rows written under another tool's origin do not reach the peers, and lose every conflict",
			Fix:  "drop the subscription and run `mmctl verify`, or leave its tables out with `mmctl table exclude`",
		})
		return nil
	})
	return err
}

// gather asks every current member for its report.
func (m *member) gather(ctx context.Context, state *consensus.State) map[ident.NodeID]report {
	return m.gatherFrom(ctx, state.Current())
}

func (m *member) gatherFrom(ctx context.Context, members []consensus.Member) map[ident.NodeID]report {
	ctx, cancel := context.WithTimeout(ctx, reportPatience)
	defer cancel()
	var (
		asking  sync.WaitGroup
		mu      sync.Mutex
		reports = map[ident.NodeID]report{}
	)
	for _, member := range members {
		asking.Go(func() {
			var r report
			var err error
			if member.ID == m.id {
				r = m.report(ctx)
			} else if r, err = reportCall.Call(ctx, m.client, member.Address, m.to(member)); err != nil {
				r = report{unreachable: err}
			}
			r.received = time.Now()
			mu.Lock()
			defer mu.Unlock()
			reports[member.ID] = r
		})
	}
	asking.Wait()
	return reports
}
