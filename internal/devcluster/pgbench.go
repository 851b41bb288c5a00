package devcluster

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
)

var processedPattern = regexp.MustCompile(`number of transactions actually processed: (\d+)`)

// Pgbench runs pgbench on this node, and returns how many transactions it
// committed, also when it failed midway. Any goroutine may call it.
func (n *Node) Pgbench(ctx context.Context, args ...string) (int, error) {
	cmd := exec.CommandContext(ctx, n.Server.Program("pgbench"), append(args, n.PrintableDSN())...)
	cmd.Env = CleanEnv()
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
