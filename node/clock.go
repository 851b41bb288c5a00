package node

// Once the server's clock steps back, a local write can get a lesser version
// than the row it replaces: it wins here and loses on the peers. That lasts
// until the clock is back where it was, so only a verify that began after that
// can show that the nodes agree.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

const (
	clockInterval = time.Second
	// clockSlack is more than slewing can take from one interval.
	clockSlack = 100 * time.Millisecond
	// commitsChecked bounds the work at a start. Only commits soon after the last applied change can fall before it.
	commitsChecked = 200_000
)

// clockReading is the server's clock, read between two readings of our monotonic one.
type clockReading struct{ before, server, after time.Time }

// expected is the least that the server's clock can have shown at r, had it run steadily since earlier.
func (r clockReading) expected(earlier clockReading) time.Time {
	elapsed := r.before.Sub(earlier.after)
	return earlier.server.Add(elapsed - elapsed/100)
}

func readClock(ctx context.Context, db pg.DB) (clockReading, error) {
	r := clockReading{before: time.Now()}
	err := db.QueryRow(ctx, `SELECT clock_timestamp()`).Scan(&r.server)
	r.after = time.Now()
	return r, err
}

func (m *member) watchClock(ctx context.Context) {
	const task = "watch the server's clock"
	defer m.troubles.set(task, nil)
	var earlier clockReading
	for more := true; more; more = sleep(ctx, clockInterval) {
		now, err := readClock(ctx, m.db)
		if err == nil && !earlier.server.IsZero() {
			err = m.noteClock(now.server, now.expected(earlier))
		}
		if m.noteOutcome(ctx, task, err); err == nil {
			earlier = now
		}
	}
}

// checkClockSinceLastRun finds a step that was taken while nobody watched.
func (m *member) checkClockSinceLastRun(ctx context.Context, db pg.DB) error {
	var last, now time.Time
	if err := db.QueryRow(ctx, `
		SELECT greatest(ticked_at, (SELECT passed_at FROM mm.heartbeats WHERE node_id = $1)), clock_timestamp()
		FROM mm.ticks`, m.id).Scan(&last, &now); err != nil {
		return err
	}
	if err := m.noteClock(now, last); err != nil {
		return err
	}
	return m.checkCommitTimes(ctx, db)
}

// checkCommitTimes finds a step that the clock has since made up for. The last
// tick and each journal entry show a time that the clock had passed when their
// xid was taken, so no later xid of an application can have committed before it.
func (m *member) checkCommitTimes(ctx context.Context, db pg.DB) error {
	var committed, passed time.Time
	err := db.QueryRow(ctx, `
		SELECT at, passed FROM (
			SELECT c.timestamp AS at, c.roident, greatest(t.ticked_at, max(j.first_at) OVER (ORDER BY n)) AS passed
			FROM mm.ticks t CROSS JOIN generate_series(1, least(age(t.xmin), $1)) n
			CROSS JOIN LATERAL (SELECT greatest((t.xmin::text::bigint + n) % 4294967296, 3)::text::xid) x(xid)
			CROSS JOIN pg_xact_commit_timestamp_origin(x.xid) c
			LEFT JOIN (SELECT xid::xid AS low, first_at FROM mm.journal WHERE peer IS NOT NULL ORDER BY xid DESC LIMIT $1) j ON j.low = x.xid) commits
		WHERE roident = 0 AND at < passed - $2::interval ORDER BY passed DESC LIMIT 1`, commitsChecked, clockSlack).Scan(&committed, &passed)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	return m.noteClock(committed, passed)
}

func (m *member) noteClock(now, expected time.Time) error {
	if expected.Sub(now) <= clockSlack || len(m.group.State().Peers(m.id)) == 0 || !expected.After(m.folder.read().ClockPeak) {
		return nil
	}
	m.log.Error("the server's clock stepped backward", "by", expected.Sub(now).Round(time.Millisecond))
	return m.folder.update(func(r *record) { r.ClockPeak = expected })
}

// trustClock takes note that a verify of every table, which took this long, has just passed.
func (m *member) trustClock(ctx context.Context, took time.Duration) error {
	if m.folder.read().ClockPeak.IsZero() {
		return nil
	}
	now, err := readClock(ctx, m.db)
	if err != nil {
		return err
	}
	if !now.server.Add(-took).After(m.folder.read().ClockPeak) {
		return nil
	}
	// Else checkCommitTimes could find the same step again.
	if _, err := m.db.Exec(ctx, `UPDATE mm.ticks SET ticked_at = clock_timestamp()`); err != nil {
		return err
	}
	return m.folder.update(func(r *record) {
		if now.server.Add(-took).After(r.ClockPeak) {
			r.ClockPeak = time.Time{}
		}
	})
}

func (m *member) reportClock(ctx context.Context, r *report) error {
	peak := m.folder.read().ClockPeak
	if peak.IsZero() {
		return nil
	}
	now, err := readClock(ctx, m.db)
	p := problem.Problem{
		What: "its server's clock stepped backward from " + peak.UTC().Format(time.RFC3339),
		Why:  "a write made here before the clock was back there may have lost on the other nodes",
		Fix:  "run `mmctl verify`, and `mmctl repair` if it finds differences",
	}
	if behind := peak.Sub(now.server); behind > 0 {
		p.Fix = fmt.Sprintf("keep writes off this node for %s more; then %s", behind.Truncate(time.Second)+time.Second, p.Fix)
	}
	r.Problems = append(r.Problems, p)
	return err
}
