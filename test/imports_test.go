package test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgmm/internal/testpg"
)

// mayReach lists the top-level packages that each may depend on, also by way of internal/.
var mayReach = map[string][]string{
	"conflict":  {},
	"consensus": {},
	"apply":     {"conflict"},
	"sync":      {"apply", "conflict"},
	"node":      {"sync", "apply", "conflict", "consensus"},
}

// mayNotImport keeps conflict free of I/O, consensus away from PostgreSQL and cmd thin.
var mayNotImport = map[string][]string{
	"conflict":  {"os", "net", "syscall", "log", "database", "github.com/jackc", "pgmm/internal/pg"},
	"consensus": {"database", "github.com/jackc"},
	"cmd":       {"pgmm/apply", "pgmm/conflict", "pgmm/consensus", "pgmm/sync"},
}

func TestImportRules(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}};{{join .Imports " "}};{{join .Deps " "}}`, "pgmm/...").Output()
	testpg.Must(t, err)
	if !strings.Contains(string(out), "pgmm/cmd/mmctl;") {
		t.Fatalf("go list missed the project's packages:\n%s", out)
	}
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(line, ";")
		pkg, imports, deps := fields[0], strings.Fields(fields[1]), strings.Fields(fields[2])
		top := topLevel(pkg)
		allowed, layered := mayReach[top]
		if !layered && !slices.Contains([]string{"cmd", "internal", "test"}, top) {
			t.Errorf("%s belongs under internal/", pkg)
		}
		for _, dep := range deps {
			if _, isLayer := mayReach[topLevel(dep)]; layered && isLayer && topLevel(dep) != top && !slices.Contains(allowed, topLevel(dep)) {
				t.Errorf("%s depends on %s", pkg, dep)
			}
			if strings.HasPrefix(dep, "pgmm/internal/test") && top == "cmd" {
				t.Errorf("%s links test helpers", pkg)
			}
		}
		for _, imported := range imports {
			if slices.ContainsFunc(mayNotImport[top], func(banned string) bool { return strings.HasPrefix(imported+"/", banned+"/") }) {
				t.Errorf("%s imports %s", pkg, imported)
			}
		}
	}
}

// topLevel is "" for a package of another module.
func topLevel(pkg string) string {
	if parts := strings.Split(pkg, "/"); parts[0] == "pgmm" && len(parts) > 1 {
		return parts[1]
	}
	return ""
}
