package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

func nodeSays(t *testing.T, output string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(output, want) {
			t.Errorf("want %q in:\n%s", want, output)
		}
	}
}

func TestNodeLifeAlone(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	a := c.AddNode(t, testcluster.NodeOptions{})
	a.Exec(t, `CREATE TABLE first (id serial PRIMARY KEY); CREATE TABLE second (id int PRIMARY KEY); INSERT INTO first DEFAULT VALUES`)

	t.Run("it waits for init", func(t *testing.T) {
		nodeSays(t, a.CtlFails(t, "status"), "in no cluster", "mmctl init")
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
		nodeSays(t, a.CtlFails(t, "status"), "init has not finished")
	})
	nodeSays(t, a.Ctl(t, "init"), "2 tables")
	a.Ctl(t, "status")
	nodeSays(t, a.CtlFails(t, "init"), "already is a member")

	t.Run("it starts before PostgreSQL", func(t *testing.T) {
		a.Stop(t)
		a.Server.Kill()
		a.Start(t)
		nodeSays(t, a.CtlFails(t, "status"), "its database")
		a.StartPostgres(t)
		c.WaitHealthy(t)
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
