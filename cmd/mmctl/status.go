package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/command"
	"pgmm/internal/problem"
	"pgmm/internal/terminal"
)

const watchInterval = time.Second

func (a *app) statusCommand() *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show members, links, lag and errors",
		Long: `Show members, links, lag and errors. The exit status is 1 unless the cluster is
healthy: it has a leader, every member is reachable and every link is streaming.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.startGrace = 0
			if watch {
				return a.watchStatus(cmd.Context())
			}
			status, err := a.fetchStatus(cmd.Context())
			if err != nil {
				return err
			}
			a.show(status, func(p *terminal.Printer) { printStatus(p, status, time.Now()) })
			if !status.Healthy {
				return command.ErrReported
			}
			return nil
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "refresh every second until interrupted")
	return cmd
}

func (a *app) fetchStatus(ctx context.Context) (admin.ClusterStatus, error) {
	status, err := call(ctx, a, shortCall, admin.Status, admin.None{})
	// Scripts iterate over these, so they are never null.
	status.Nodes = append([]admin.NodeStatus{}, status.Nodes...)
	status.Links = append([]admin.LinkStatus{}, status.Links...)
	return status, err
}

// watchStatus outlasts a restart of the node, but not a first call that fails.
func (a *app) watchStatus(ctx context.Context) error {
	live := terminal.NewLive(os.Stdout)
	for first := true; a.out.Err() == nil; first = false {
		status, err := a.fetchStatus(ctx)
		if ctx.Err() != nil {
			break
		} else if err != nil && first {
			return err
		}
		render := func(p *terminal.Printer) {
			if p.Problems("error", problem.All(err)...); err == nil {
				printStatus(p, status, time.Now())
			}
		}
		switch {
		case a.json:
			status.Problems = append(status.Problems, problem.All(err)...)
			a.out.JSONLine(status)
		case terminal.Interactive(os.Stdout):
			live.Draw(render)
		default:
			render(a.out)
			a.out.Linef("")
		}
		sleep(ctx, watchInterval)
	}
	return nil
}

func printStatus(p *terminal.Printer, s admin.ClusterStatus, now time.Time) {
	if s.Cluster == "" {
		p.Linef("Node %s is in no cluster.", s.Node)
	} else {
		health := "NOT HEALTHY"
		if s.Healthy {
			health = "healthy"
		}
		p.Linef("Cluster %s is %s. Leader: %s.", s.Cluster, health, cmp.Or(s.Leader, "none"))
		printNodes(p, s.Nodes)
		printLinks(p, s.Links, now)
		printFacts(p, s.Facts, now)
	}
	if len(s.Tables) > 0 {
		p.Linef("")
		printSync(p, s.Tables, now)
	}
	problems := allProblems(s, now)
	if len(problems)+len(s.Warnings) > 0 {
		p.Linef("")
	}
	p.Problems("problem", problems...)
	p.Problems("warning", s.Warnings...)
}

func printNodes(p *terminal.Printer, nodes []admin.NodeStatus) {
	rows := [][]string{{"NODE", "STATE", "ROLE", "ADDRESS", "POSTGRES", "MMNODE"}}
	for _, n := range nodes {
		rows = append(rows, []string{n.Name, string(n.State), n.Role, n.Address, cmp.Or(n.Postgres, "-"), cmp.Or(n.Version, "-")})
	}
	p.Linef("")
	p.Table(rows)
}

func printLinks(p *terminal.Printer, links []admin.LinkStatus, now time.Time) {
	if len(links) == 0 {
		return
	}
	rows := [][]string{{"LINK", "STATE", "LAG", "BEHIND", "LAST CONTACT", "WAL KEPT"}}
	for _, l := range links {
		row := []string{linkName(l), string(l.State), "-", terminal.Bytes(l.LagBytes), "-", terminal.Bytes(l.KeptBytes)}
		if l.State != admin.LinkUnknown {
			row[2], row[4] = terminal.Duration(seconds(l.LagSeconds)), terminal.Ago(l.LastContact, now)
		}
		if l.KeptLimitBytes > 0 {
			row[5] += " of " + terminal.Bytes(l.KeptLimitBytes)
		}
		rows = append(rows, row)
	}
	p.Linef("")
	p.Table(rows)
}

func printFacts(p *terminal.Printer, facts admin.Facts, now time.Time) {
	rows := [][]string{
		{"DDL epoch:", fmt.Sprint(facts.Epoch)},
		{"Clock skew:", terminal.Duration(seconds(facts.ClockSkewSeconds))},
		{"Conflicts:", fmt.Sprintf("%d in the last hour", facts.RecentConflicts)},
	}
	if s := facts.Sequence; s != nil {
		rows = append(rows, []string{"Sequences:", fmt.Sprintf("%s has the least headroom, %.0f%%", s.Name, 100*s.Headroom)})
	}
	if len(facts.Verified) > 0 {
		rows = append(rows, []string{"Found equal:", foundEqual(facts, now)})
	}
	var unreplicated []string
	for _, table := range facts.Unreplicated {
		unreplicated = append(unreplicated, fmt.Sprintf("%s (%s)", table.Name, table.Why))
	}
	if len(unreplicated) > 0 {
		rows = append(rows, []string{"Not replicated:", firstOf(unreplicated)})
	}
	p.Linef("")
	p.Table(rows)
}

// foundEqual names the tables that have gone longest without proof.
func foundEqual(facts admin.Facts, now time.Time) string {
	tables := slices.SortedStableFunc(slices.Values(facts.Verified), func(a, b admin.VerifiedTable) int { return a.EqualAt.Compare(b.EqualAt) })
	if tables[len(tables)-1].EqualAt.IsZero() {
		return "no table yet; see `mmctl verify`"
	}
	var parts []string
	for _, table := range tables {
		parts = append(parts, table.Name+" "+terminal.Ago(table.EqualAt, now))
	}
	return firstOf(parts)
}

// allProblems gathers the problems of the cluster, its nodes and its links.
func allProblems(s admin.ClusterStatus, now time.Time) []problem.Problem {
	all := append([]problem.Problem{}, s.Problems...)
	for _, n := range s.Nodes {
		if n.Problem != nil {
			all = append(all, problem.Problem{What: fmt.Sprintf("node %s: %s", n.Name, n.Problem.What), Why: n.Problem.Why, Fix: n.Problem.Fix})
		}
	}
	for _, l := range s.Links {
		if l.Problem == nil {
			continue
		}
		state := string(l.State)
		if !l.Since.IsZero() {
			state += " for " + terminal.Duration(max(now.Sub(l.Since), 0))
		}
		all = append(all, problem.Problem{What: fmt.Sprintf("link %s, %s: %s", linkName(l), state, l.Problem.What), Why: l.Problem.Why, Fix: l.Problem.Fix})
	}
	return all
}

func linkName(l admin.LinkStatus) string { return l.From + " -> " + l.To }

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
