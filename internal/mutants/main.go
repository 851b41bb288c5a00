// Command mutants is `make mutants`. It turns off one safeguard at a time, in a
// build overlay that leaves the sources alone, and demands that a cluster test
// which passes without that change fails with it.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

type mutant struct {
	name, file, from, to string
	test                 []string
}

var mutants = []mutant{
	{
		"tombstones", "apply/graves.go", "case len(g.asked) == 0:", "case true:",
		[]string{"-run", "TestRaces", "-scenario", "*delete*"},
	},
	{
		"commit wait", "apply/applier.go", "if ahead < 0 {", "if true {",
		[]string{"-run", "TestOneClockSecondsAhead"},
	},
	{
		"the origin remap", "conflict/remap.go", "range r.Mappings {\n\t\tif m.Origin != stamp.Origin", "range r.Mappings {\n\t\tif true",
		[]string{"-run", "TestRaces", "-scenario", "update_*"},
	},
}

func main() {
	failed := false
	for _, m := range mutants {
		if failure, err := m.try(context.Background()); err != nil {
			fmt.Fprintf(os.Stderr, "error: without %s: %v\n", m.name, err)
			failed = true
		} else {
			fmt.Printf("without %s, a test fails:\n%s\n\n", m.name, failure)
		}
	}
	if failed {
		os.Exit(1)
	}
}

// try returns the start of the failure that the mutant causes.
func (m mutant) try(ctx context.Context) (string, error) {
	dir, err := os.MkdirTemp("", "pgmm-mutant-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	// The failed test's logs go with the folder, which root's servers must be able to enter.
	if err := errors.Join(os.Chmod(dir, 0o711), m.build(ctx, dir)); err != nil {
		return "", err
	}
	test := append([]string{"test", "-count=1", "./test"}, m.test...)
	if out, err := goTool(ctx, nil, test...); err != nil {
		return "", fmt.Errorf("the test fails even with it:\n%s", out)
	}
	out, _ := goTool(ctx, []string{"PGMM_TEST_BIN=" + dir, "TMPDIR=" + dir}, test...) // the output tells a failed test from a failed run
	start := strings.Index(out, "--- FAIL")
	if start < 0 {
		return "", fmt.Errorf("no test fails:\n%s", out)
	}
	lines := strings.Split(out[start:], "\n")
	return strings.Join(lines[:min(len(lines), 5)], "\n"), nil
}

func (m mutant) build(ctx context.Context, dir string) error {
	source, err := os.ReadFile(m.file)
	if err != nil {
		return err
	}
	if count := strings.Count(string(source), m.from); count != 1 {
		return fmt.Errorf("%s has %q %d times; mend the mutant to match", m.file, m.from, count)
	}
	patched, overlayFile := filepath.Join(dir, "patched"), filepath.Join(dir, "overlay.json")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {m.file: patched}})
	if err := errors.Join(err, os.WriteFile(patched, []byte(strings.Replace(string(source), m.from, m.to, 1)), 0o600), os.WriteFile(overlayFile, overlay, 0o600)); err != nil {
		return err
	}
	if out, err := goTool(ctx, nil, "build", "-overlay", overlayFile, "-o", dir+"/", "./cmd/mmnode", "./cmd/mmctl"); err != nil {
		return fmt.Errorf("building: %w\n%s", err, out)
	}
	return nil
}

func goTool(ctx context.Context, env []string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}
