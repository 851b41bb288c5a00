package test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"pgmm/internal/pg"
	"pgmm/internal/proc"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

func TestDevClusterRunsStopsAndResumes(t *testing.T) {
	t.Parallel()
	mmctl := testcluster.Programs(t).MMCtl
	dir, err := os.MkdirTemp("", "pgmm dev-") // unlike t.TempDir, a server's account can reach it
	testpg.Must(t, err)
	t.Cleanup(func() { testpg.Must(t, os.RemoveAll(dir)) })

	if signal.Ignored(syscall.SIGHUP) { // as under nohup, which mmctl would inherit
		heard := make(chan os.Signal, 1)
		signal.Notify(heard, syscall.SIGHUP)
		defer signal.Stop(heard)
	}
	dev := func(end syscall.Signal, use func(first, second pg.DB), flags ...string) {
		t.Helper()
		output := filepath.Join(t.TempDir(), "output")
		child, err := proc.Start(exec.CommandContext(t.Context(), mmctl, append([]string{"dev", "--json", "--dir", dir}, flags...)...), output, syscall.SIGTERM)
		testpg.Must(t, err)
		defer child.End(syscall.SIGINT, testpg.Patience)
		var printed struct{ Nodes []struct{ DSN pg.DSN } }
		testpg.Eventually(t, "the DSNs", func() bool {
			text := proc.Tail(output, 100)
			if !child.Running() {
				t.Fatalf("mmctl dev ended:\n%s", text)
			}
			return json.Unmarshal([]byte(text[max(0, strings.Index(text, "{")):]), &printed) == nil
		})
		if len(printed.Nodes) != 2 {
			t.Fatalf("got %d nodes, want 2", len(printed.Nodes))
		}
		first := testpg.Connect(t, printed.Nodes[0].DSN)
		use(first, testpg.Connect(t, printed.Nodes[1].DSN))

		if !child.End(end, testpg.Patience) || child.Wait() != nil {
			t.Fatalf("mmctl dev did not stop cleanly:\n%s", proc.Tail(output, 10))
		}
		if first.Ping(t.Context()) == nil {
			t.Error("PostgreSQL outlived mmctl dev")
		}
	}
	awaitNotes := func(db pg.DB, count int) {
		t.Helper()
		testpg.Eventually(t, "the notes to arrive", func() bool {
			got := 0
			return db.QueryRow(t.Context(), "SELECT count(*) FROM notes").Scan(&got) == nil && got == count
		})
	}
	dev(syscall.SIGINT, func(first, second pg.DB) {
		testpg.Exec(t, first, "CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1)")
		awaitNotes(second, 1)
	}, "--nodes", "2", "--one-server")
	dev(syscall.SIGHUP, func(first, second pg.DB) {
		testpg.Exec(t, second, "INSERT INTO notes VALUES (2)")
		awaitNotes(first, 2)
	})

	for want, flags := range map[string][]string{
		"another shape": {"--dir", dir, "--nodes", "3"},
		"is not empty":  {"--dir", filepath.Join(dir, "1-a")},
		"holds no":      {"--dir", filepath.Join(dir, "1-a") + "/missing/.."},
		"from 1 to":     {"--nodes", "0"},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), testpg.Patience)
		defer cancel()
		out, err := exec.CommandContext(ctx, mmctl, append([]string{"dev"}, flags...)...).CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) {
			t.Errorf("mmctl dev %q: %v, and no %q in:\n%s", flags, err, want, out)
		}
	}
}
