package testcluster

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgmm/internal/devcluster"
	"pgmm/internal/localpg"
	"pgmm/internal/testpg"
)

// binVariable names a folder of binaries to test in place of a fresh build.
const binVariable = "PGMM_TEST_BIN"

// Programs builds mmnode and mmctl, once, with their waypoints and, if the tests have it, the race detector.
func Programs(t testing.TB) devcluster.Programs {
	t.Helper()
	dir, err := build()
	testpg.Must(t, err)
	return devcluster.ProgramsIn(dir)
}

var build = sync.OnceValues(func() (string, error) {
	// Else the race detector holds every mmctl for a second as it exits.
	if err := os.Setenv("GORACE", "atexit_sleep_ms=0"); err != nil {
		return "", err
	}
	if dir := os.Getenv(binVariable); dir != "" {
		return dir, nil
	}
	ctx := context.Background()
	out, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("finding the module: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(out)))
	if err := watchSources(root); err != nil {
		return "", err
	}
	// A lasting folder spares the next run the linking.
	dir := filepath.Join(root, ".cache", fmt.Sprintf("test-bin-race-%t", underRace()))
	cmd := exec.CommandContext(ctx, "go", "build", "-tags=waypoints", fmt.Sprintf("-race=%t", underRace()), "-o", dir+"/", "./cmd/mmnode", "./cmd/mmctl")
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the binaries: %w\n%s", err, out)
	}
	return dir, nil
})

// watchSources makes go test's cache depend on the product, which tests run but do not import.
func watchSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if err == nil && entry.Type().IsRegular() {
			_, err = os.Stat(path)
		}
		return err
	})
}

func underRace() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Versions returns two major versions to mix: the one under test, and the one
// that PGMM_PG_OTHER_BIN names or the machine has. A machine with only one
// gets that twice.
func Versions(t testing.TB) (older, newer localpg.Install) {
	t.Helper()
	older, newer, err := localpg.FindTwo(t.Context())
	testpg.Must(t, err)
	t.Logf("mixing PostgreSQL %d and %d; %s picks the second", older.Major, newer.Major, localpg.OtherBinVariable)
	return older, newer
}
