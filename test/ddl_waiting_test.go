package test

import (
	"testing"

	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// A resync and a join wait for open transactions, and DDL waits for them.
func TestWaitingDDLHoldsUpNoResyncOrJoin(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: "CREATE TABLE t (id int PRIMARY KEY)"})
	a, b := c.Nodes[0], c.Nodes[1]
	// behind runs DDL while a command is held up by the paused link from b to a.
	behind := func(node *testcluster.Node, waiting, ddl string, command ...string) {
		t.Helper()
		a.Pause(t, b)
		ended := make(chan error, 1)
		go func() { ended <- node.Try(t, command...).Err() }()
		awaitStatusText(t, a, waiting)
		patient := fenceAsync(t, a.Connect(t), ddl)
		ddlWantError(t, ddlTry(t, a, "INSERT INTO t VALUES (1); CREATE TABLE never ()"), "40001", "waits for a join or resync")
		a.Resume(t, b)
		testpg.Must(t, <-patient)
		testpg.Must(t, <-ended)
	}
	behind(b, "has applied all earlier changes", "ALTER TABLE t ADD after_resync int", "resync", "t")
	joiner := c.AddNode(t, testcluster.NodeOptions{Server: a.Server})
	behind(joiner, "waiting for a to apply what b wrote", "CREATE TABLE after_join ()", "join", a.Address)
	c.Converge(t)
	c.EqualSchemas(t)
}
