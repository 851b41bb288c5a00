//go:build ops

package ops

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"pgmm/internal/pg"
	"pgmm/internal/proc"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

func TestHAProxyKeepsWritesOnOneNodeAndFailsOver(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{
		Schema: "CREATE TABLE t (port int)", Args: []string{"--http", "127.0.0.1:0", "--ready-max-lag", "3s"},
		Prepare: func(c *testcluster.Cluster) {
			for _, n := range c.Nodes {
				n.Exec(t, "CREATE ROLE app SUPERUSER LOGIN PASSWORD 'app'")
			}
		},
	})
	a, b, third := c.ABC()
	front, err := proc.ReservePort(0)
	testpg.Must(t, err)
	defer front.Release()
	cmd := exec.CommandContext(t.Context(), "haproxy", "-db", "-f", filepath.Join(checkout, "packaging/examples/haproxy.cfg"))
	cmd.Env = append(os.Environ(), "PGMM_BIND="+front.Address())
	for i, n := range c.Nodes {
		cmd.Env = append(cmd.Env,
			fmt.Sprintf("PGMM_%d_DATABASE=127.0.0.1:%d", i+1, n.Server.Port),
			fmt.Sprintf("PGMM_%d_HTTP=%s", i+1, strings.TrimPrefix(n.HTTP(t), "http://127.0.0.1:")))
	}
	log := filepath.Join(c.Dir, "haproxy.log")
	haproxy, err := proc.Start(cmd, log, syscall.SIGKILL)
	testpg.Must(t, err)
	defer haproxy.Kill()

	dsn := pg.DSN("postgres://app:app@" + front.Address() + "/" + a.Database)
	writeOn := func(want *testcluster.Node) error {
		conn, err := pg.Connect(t.Context(), dsn, "test", nil)
		if err != nil {
			return fmt.Errorf("%w\n%s", err, proc.Tail(log, 10))
		}
		defer pg.Close(conn)
		var port int
		if err := conn.QueryRow(t.Context(), "INSERT INTO public.t VALUES (inet_server_port()) RETURNING port").Scan(&port); err != nil {
			return err
		} else if port != want.Server.Port {
			return fmt.Errorf("the write went to port %d", port)
		}
		return nil
	}
	awaitWritesOn := func(want *testcluster.Node) {
		t.Helper()
		testpg.EventuallyNil(t, "writes to go to "+want.Name, func() error { return writeOn(want) })
		for range 10 {
			testpg.Must(t, writeOn(want))
		}
	}

	awaitWritesOn(a)
	held := testpg.Connect(t, dsn)
	a.Pause(t)
	awaitWritesOn(b)
	if held.Ping(t.Context()) == nil {
		t.Error("a session on the old node outlived the failover")
	}

	a.Resume(t)
	testpg.Eventually(t, "HAProxy to see a return", func() bool { return strings.Contains(proc.Tail(log, 20), "writes/node1 is UP") })
	testpg.Must(t, writeOn(b))

	b.Server.Kill()
	awaitWritesOn(a)
	third.AwaitRows(t, "SELECT count(DISTINCT port) FROM t", "2")
}
