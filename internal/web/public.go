package web

import (
	"pgmm/internal/admin"
	"pgmm/internal/problem"
)

// public returns what needs no login. It copies what is safe, so that a new
// field stays private until someone decides otherwise.
func (v view) public() view {
	s := v.Status
	out := view{History: v.History, Status: admin.ClusterStatus{
		Healthy: s.Healthy, Cluster: s.Cluster, Node: s.Node, Leader: s.Leader, Tables: s.Tables, Facts: s.Facts,
		Problems: make([]problem.Problem, len(s.Problems)), Warnings: make([]problem.Problem, len(s.Warnings)),
	}}
	for _, n := range s.Nodes {
		out.Status.Nodes = append(out.Status.Nodes, admin.NodeStatus{
			Name: n.Name, State: n.State, Role: n.Role, Version: n.Version, Postgres: n.Postgres, Problem: blank(n.Problem),
		})
	}
	for _, l := range s.Links {
		out.Status.Links = append(out.Status.Links, admin.LinkStatus{
			From: l.From, To: l.To, State: l.State, LagBytes: l.LagBytes, LagSeconds: l.LagSeconds, KeptBytes: l.KeptBytes, Problem: blank(l.Problem),
		})
	}
	for _, c := range v.Conflicts {
		out.Conflicts = append(out.Conflicts, admin.Conflict{
			ID: c.ID, LoggedAt: c.LoggedAt, Table: c.Table, Kind: c.Kind,
			Winner: admin.ConflictSide{Node: c.Winner.Node, CommittedAt: c.Winner.CommittedAt},
			Loser:  admin.ConflictSide{Node: c.Loser.Node, CommittedAt: c.Loser.CommittedAt},
		})
	}
	for _, d := range v.DDL {
		out.DDL = append(out.DDL, admin.DDLEntry{Epoch: d.Epoch, Author: d.Author, At: d.At, Fenced: d.Fenced})
	}
	return out
}

// blank shows that there is a problem, and no more.
func blank(p *problem.Problem) *problem.Problem {
	if p == nil {
		return nil
	}
	return &problem.Problem{}
}
