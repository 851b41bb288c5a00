package testcluster

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"testing"

	"pgmm/internal/devcluster"
	"pgmm/internal/testpg"
)

var processedPattern = regexp.MustCompile(`number of transactions actually processed: (\d+)`)

// LoadPgbench makes and fills pgbench's tables, at scale 1.
func (n *Node) LoadPgbench(t testing.TB) {
	t.Helper()
	_, err := n.Pgbench(t.Context(), "--initialize", "--init-steps=dtGp")
	testpg.Must(t, err)
}

// Pgbench runs pgbench on this node, and returns how many transactions it
// committed, also when it failed midway. Any goroutine may call it.
func (n *Node) Pgbench(ctx context.Context, args ...string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*testpg.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, n.Server.Program("pgbench"), append(args, n.PrintableDSN())...)
	cmd.Env = devcluster.CleanEnv()
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("pgbench on node %s: %w\n%s", n.Name, err, out)
	}
	processed := 0
	if match := processedPattern.FindSubmatch(out); match != nil {
		processed, _ = strconv.Atoi(string(match[1])) // digits
	}
	return processed, err
}
