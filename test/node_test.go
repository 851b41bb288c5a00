package test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/admin"
	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

func TestNodeLifeAlone(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	a := c.AddNode(t, testcluster.NodeOptions{})
	a.Exec(t, `CREATE TABLE first (id serial PRIMARY KEY); CREATE TABLE second (id int PRIMARY KEY); INSERT INTO first DEFAULT VALUES`)

	t.Run("it waits for init", func(t *testing.T) {
		wantText(t, a.CtlFails(t, "status"), "in no cluster", "mmctl init")
	})

	t.Run("a crash does not pass for wrong settings", func(t *testing.T) {
		a.Process().Signal(syscall.SIGSEGV)
		var end *exec.ExitError
		if err := a.AwaitExit(t); !errors.As(err, &end) || end.Exited() {
			t.Errorf("it ended with: %v", err)
		}
		a.Start(t)
	})

	// A lock on the second table holds init up after it has changed the first.
	interruptInit := func(t *testing.T, interrupt func(mmctl *os.Process)) {
		t.Helper()
		blocker := a.Connect(t)
		_, err := blocker.Exec(t.Context(), `BEGIN; LOCK second`)
		testpg.Must(t, err)
		mmctl := a.Command(t.Context(), "init")
		testpg.Must(t, mmctl.Start())
		a.AwaitRows(t, `SELECT relreplident::text FROM pg_class WHERE relname = 'first'`, "f")
		interrupt(mmctl.Process)
		if mmctl.Wait() == nil {
			t.Fatal("an interrupted init exited 0")
		}
	}
	t.Run("an abandoned init leaves a plain database", func(t *testing.T) {
		interruptInit(t, func(mmctl *os.Process) { testpg.Must(t, mmctl.Signal(os.Interrupt)) })
		a.AwaitRows(t, `SELECT to_regnamespace('mm'), relreplident::text FROM pg_class WHERE relname = 'first'`, "NULL|d")
	})
	t.Run("init runs again after a crash", func(t *testing.T) {
		interruptInit(t, func(*os.Process) { a.Kill(t) })
		a.Start(t)
		wantText(t, a.CtlFails(t, "status"), "init has not finished")
	})
	wantText(t, a.Ctl(t, "init"), "2 tables")
	a.Ctl(t, "status")
	wantText(t, a.CtlFails(t, "init"), "already is a member")

	t.Run("it starts before PostgreSQL", func(t *testing.T) {
		a.Stop(t)
		a.Server.Kill()
		a.Start(t)
		wantText(t, a.CtlFails(t, "status"), "its database")
		a.StartPostgres(t)
		c.WaitHealthy(t)
	})

	t.Run("a data folder that takes no writes is not blamed on PostgreSQL", func(t *testing.T) {
		a.Stop(t)
		obstacle := filepath.Join(a.DataDir(), "node.json.new")
		testpg.Must(t, os.Mkdir(obstacle, 0o700))
		a.Start(t)
		awaitAdvice(t, a, "fix: make room on its disk")
		testpg.Must(t, os.Remove(obstacle))
		c.WaitHealthy(t)
	})

	t.Run("a server without a free connection is not called down", func(t *testing.T) {
		a.Stop(t)
		var crowd []*pgx.Conn
		defer func() {
			for _, conn := range crowd {
				pg.Close(conn)
			}
		}()
		// The backends of the stopped mmnode would leave room as they exit.
		a.AwaitRows(t, `SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'pgmm %'`, "0")
		for {
			conn, err := pg.Connect(t.Context(), a.DSN, "crowd", nil)
			if err != nil {
				break
			}
			crowd = append(crowd, conn)
		}
		a.Start(t)
		awaitAdvice(t, a, "raise its max_connections")
	})
	c.WaitHealthy(t)

	t.Run("a revision that has to wait is a warning", func(t *testing.T) {
		const mark = `SET mm.local_ddl = on; COMMENT ON TABLE mm.identity IS `
		a.Stop(t)
		revision := a.Rows(t, `SELECT obj_description('mm.identity'::regclass, 'pg_class')`)[0]
		a.Session(t, mark+`'revision 4'`) // the next one alters the journal
		dump := a.Connect(t)
		testpg.Exec(t, dump, `BEGIN; LOCK mm.journal IN ACCESS SHARE MODE`)
		a.Start(t)
		c.WaitHealthy(t)
		wantText(t, a.Ctl(t, "status"), "keeps the schema mm from being revised")
		testpg.Exec(t, dump, `ROLLBACK`)
		a.Session(t, mark+pg.Literal(revision))
	})

	t.Run("another tool's subscription is a warning", func(t *testing.T) {
		a.Session(t, `SET mm.local_ddl = on; CREATE SUBSCRIPTION other CONNECTION 'host=`+t.TempDir()+`' PUBLICATION p WITH (connect = false); ALTER SUBSCRIPTION other ENABLE`)
		wantText(t, a.Ctl(t, "status"), `subscription "other" writes`)
	})

	t.Run("files are private", func(t *testing.T) {
		testpg.Must(t, filepath.Walk(a.DataDir(), func(path string, info os.FileInfo, err error) error {
			if err == nil && !info.IsDir() && info.Mode() != 0o600 {
				t.Errorf("%s has mode %s", path, info.Mode())
			}
			return err
		}))
	})
}

func TestNodesSteeredAndWatched(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Schema: `CREATE TABLE t (id int PRIMARY KEY)`})
	a, b, c := cluster.ABC()
	for _, node := range cluster.Nodes {
		if s := node.Status(t); !s.Healthy || s.Leader == "" || len(s.Nodes) != 3 || len(s.Links) != 6 {
			t.Fatalf("status on %s as join returned: %+v", node.Name, s)
		}
	}

	t.Run("a pause lasts, and shows with its lag", func(t *testing.T) {
		b.Pause(t, a, a)
		a.Exec(t, `INSERT INTO t VALUES (1)`)
		b.Kill(t)
		b.Start(t)
		c.Exec(t, `INSERT INTO t VALUES (2)`)
		b.AwaitRows(t, `SELECT * FROM t`, "2")
		wantText(t, c.CtlFails(t, "wait", "--timeout", "1s"), "link a -> b is paused", "resume --from a")
		if link := b.LinkFrom(t, a); link.State != admin.LinkPaused || link.LagBytes == 0 || link.LagSeconds < 1 {
			t.Errorf("the paused link: %+v", link)
		}
		b.WantRows(t, `SELECT * FROM t`, "2")
		wantText(t, b.CtlFails(t, "pause", "--from", "nobody"), `no node named "nobody"`)
		b.Resume(t)
		cluster.Converge(t)
		testpg.Eventually(t, "an idle cluster to show no lag", func() bool {
			return !slices.ContainsFunc(a.Status(t).Links, func(l admin.LinkStatus) bool { return l.LagBytes > 0 || l.LagSeconds > 0 })
		})
	})

	t.Run("one node of three still works", func(t *testing.T) {
		a.Kill(t)
		b.Kill(t)
		c.Stop(t)
		c.Start(t)
		a.Exec(t, `INSERT INTO t VALUES (3)`)
		c.AwaitRows(t, `SELECT max(id) FROM t`, "3")
		c.Pause(t, a)
		c.Resume(t, a)
		s := c.Status(t)
		if s.Healthy || s.Leader != "" || s.Nodes[0].State != admin.NodeUnreachable || s.Nodes[2].State != admin.NodeActive {
			t.Errorf("status without a majority: %+v", s)
		}
		wantText(t, c.CtlFails(t, "wait", "--timeout", "100ms"), "node a: cannot reach", "node b: cannot reach")
		a.Start(t)
		b.Start(t)
		cluster.Converge(t)
		cluster.WaitHealthy(t)
	})

	t.Run("the secret changes with no restart", func(t *testing.T) {
		old, err := os.ReadFile(cluster.SecretFile())
		testpg.Must(t, err)
		const next = "the next secret of the cluster\n"
		for step, text := range []string{string(old) + "\n" + next, next + string(old), next} {
			testpg.Must(t, os.WriteFile(cluster.SecretFile(), []byte(text), 0o600))
			for _, node := range cluster.Nodes {
				node.Process().Signal(syscall.SIGHUP)
				testpg.Eventually(t, "the secret to be read", func() bool { return strings.Count(node.Log(t), "read the cluster secret again") > step })
				a.Ctl(t, "status")
			}
		}
		if status, _ := cliRun(t, []string{"MM_SECRET=" + string(old), "MM_NODE=" + a.Address}, cluster.MMCtl, "status"); status != 1 {
			t.Errorf("the old secret: exit status %d", status)
		}
	})

	t.Run("a node moves to another address", func(t *testing.T) {
		c.Stop(t)
		moved := strings.Replace(c.Address, "127.0.0.1", "localhost", 1)
		c.Args = append(c.Args, "--advertise", moved)
		c.Start(t)
		testpg.Eventually(t, "the new address", func() bool {
			s := a.Status(t)
			return s.Healthy && slices.ContainsFunc(s.Nodes, func(n admin.NodeStatus) bool { return n.Address == moved })
		})
	})
}

func awaitAdvice(t *testing.T, n *testcluster.Node, advice string) {
	t.Helper()
	testpg.Eventually(t, "status to say "+advice, func() bool { return strings.Contains(n.Try(t, "status").Stdout, advice) })
}
