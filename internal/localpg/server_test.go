package localpg_test

import (
	"os"
	"strings"
	"testing"

	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/testpg"
)

func TestCommitsSurviveKillAndRestart(t *testing.T) {
	t.Parallel()
	server := testpg.ServerWith(t, localpg.Options{Settings: pg.Settings{"work_mem": "7MB"}})
	dsn := testpg.DatabaseOn(t, server)
	conn := testpg.Connect(t, dsn)
	testpg.Exec(t, conn, "CREATE TABLE t AS SELECT 1 AS n, '' AS empty, NULL::int AS nothing")

	server.Kill()
	if err := conn.Ping(t.Context()); err == nil {
		t.Fatal("a backend outlived the kill")
	}
	testpg.Must(t, server.Start(t.Context()))
	testpg.Must(t, server.Restart(t.Context()))
	testpg.WantRows(t, testpg.Connect(t, dsn), "SELECT *, current_setting('work_mem') FROM t", "1||NULL|7MB")

	testpg.Must(t, server.Close())
	if _, err := os.Stat(server.Dir); !os.IsNotExist(err) {
		t.Errorf("the temporary folder is still there: %v", err)
	}
}

func TestServersAreNotClones(t *testing.T) {
	t.Parallel()
	identifier := func() int64 {
		conn := testpg.Connect(t, testpg.Server(t).DSN("postgres"))
		return testpg.Value[int64](t, conn, "SELECT system_identifier FROM pg_control_system()")
	}
	if a, b := identifier(), identifier(); a == b {
		t.Errorf("both servers have the system identifier %d", a)
	}
}

func TestBadSettingIsReported(t *testing.T) {
	t.Parallel()
	_, err := localpg.Start(t.Context(), localpg.Options{Settings: pg.Settings{"no_such_setting": "1"}})
	if err == nil || !strings.Contains(err.Error(), "no_such_setting") {
		t.Errorf("got %v, want the server's own complaint", err)
	}
}

func TestWrongBinFolderIsNotPassedOver(t *testing.T) {
	t.Setenv(localpg.BinVariable, t.TempDir())
	if _, err := localpg.Find(t.Context()); err == nil || !strings.Contains(err.Error(), localpg.BinVariable) {
		t.Errorf("got %v, want an error that names %s", err, localpg.BinVariable)
	}
}
