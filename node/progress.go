package node

import (
	"context"
	"reflect"
	"slices"
	"time"

	"pgmm/internal/admin"
	"pgmm/internal/problem"
)

const (
	progressInterval = 100 * time.Millisecond
	// suspectInterval is how long a step lasts before we look for what holds it up, and look again.
	suspectInterval = 2 * time.Second
)

// reporter sends the progress of a join, leave or table task to mmctl, when there is news.
type reporter struct {
	send func(admin.JoinProgress) error
	last admin.JoinProgress

	lookedAt time.Time
	hitches  []problem.Problem
}

func (r *reporter) show(now admin.JoinProgress) error {
	if now.Node = r.last.Node; reflect.DeepEqual(now, r.last) {
		return nil
	}
	r.last = now
	return r.send(now)
}

func (r *reporter) say(step string) error { return r.show(admin.JoinProgress{Step: step}) }

// showWaiting is show for work that the cluster can hold up. While a step lasts,
// it adds what is wrong with nodes and links.
func (r *reporter) showWaiting(ctx context.Context, m *member, now admin.JoinProgress) error {
	if now.Step != r.last.Step {
		r.lookedAt, r.hitches = time.Now(), nil
	} else if time.Since(r.lookedAt) > suspectInterval {
		status := m.clusterStatus(ctx)
		status.Links = slices.DeleteFunc(status.Links, func(link admin.LinkStatus) bool { return link.Problem == nil })
		if status.Problems = nil; !slices.ContainsFunc(status.Nodes, func(n admin.NodeStatus) bool { return n.ID == m.id }) {
			status = admin.ClusterStatus{} // this node has left, and its view is stale
		}
		r.lookedAt, r.hitches = time.Now(), faults(status)
	}
	now.Warnings = append(now.Warnings, r.hitches...)
	return r.show(now)
}
