package devcluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"pgmm/internal/admin"
	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/proc"
)

const (
	startPatience = time.Minute
	stopPatience  = 20 * time.Second
)

// Node is one database and its mmnode. Changes to DSN, Args and Env count from the next Start.
type Node struct {
	Name     string
	Address  string
	Server   *localpg.Server
	Database string
	DSN      pg.DSN
	Dir      string
	Args     []string
	Env      []string

	cluster *Cluster
	port    *proc.Port
	child   *proc.Child
}

// PrintableDSN reaches the database as the superuser, and holds no password.
func (n *Node) PrintableDSN() string { return n.Server.PrintableDSN(n.Database) }

// DSNThrough is DSN by way of a proxy's address.
func (n *Node) DSNThrough(address string) pg.DSN {
	return pg.DSN(strings.Replace(n.DSN.Reveal(), fmt.Sprint("127.0.0.1:", n.Server.Port), address, 1))
}

// Port is the port of Address.
func (n *Node) Port() int { return n.port.Number }

// DataDir is mmnode's --data-dir.
func (n *Node) DataDir() string { return filepath.Join(n.Dir, "raft") }

// LogFile holds mmnode's log, across restarts.
func (n *Node) LogFile() string { return filepath.Join(n.Dir, "mmnode.log") }

// Process is the latest mmnode, or nil before the first start.
func (n *Node) Process() *proc.Child { return n.child }

// Start starts mmnode, unless it runs, and returns once it listens.
func (n *Node) Start(ctx context.Context) error {
	if n.child.Running() {
		return nil
	}
	args := append([]string{"--name", n.Name, "--data-dir", n.DataDir(), "--listen", n.Address, "--secret-file", n.cluster.SecretFile()}, n.Args...)
	cmd := exec.CommandContext(context.WithoutCancel(ctx), n.cluster.MMNode, args...)
	// The DSN is no flag, where any user could read it. PATH offers the server's own pg_dump.
	cmd.Env = append(CleanEnv(), "MM_DSN="+n.DSN.Reveal(), "PATH="+n.Server.Bin+string(os.PathListSeparator)+os.Getenv("PATH"))
	cmd.Env = append(cmd.Env, n.Env...)
	child, err := proc.Start(cmd, n.LogFile(), syscall.SIGKILL)
	if err != nil {
		return err
	}
	n.child = child
	if err := n.awaitListening(ctx); err != nil {
		return fmt.Errorf("mmnode %s did not start: %w\n%s", n.Name, err, proc.Tail(n.LogFile(), 10))
	}
	return nil
}

func (n *Node) awaitListening(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-n.child.Done():
			return errors.Join(errors.New("it ended"), n.child.Wait())
		case <-time.After(10 * time.Millisecond):
		}
		if conn, err := new(net.Dialer).DialContext(ctx, "tcp", n.Address); err == nil {
			return conn.Close()
		}
	}
}

// Stop ends mmnode with SIGTERM. Anything but a prompt, clean exit is an error.
func (n *Node) Stop() error {
	if !n.child.Running() {
		return nil
	}
	if !n.child.End(syscall.SIGTERM, stopPatience) {
		n.child.End(syscall.SIGQUIT, stopPatience) // logs where it hangs
		n.Kill()
		return fmt.Errorf("mmnode %s did not stop in %s; see %s", n.Name, stopPatience, n.LogFile())
	}
	if err := n.child.Wait(); err != nil {
		return fmt.Errorf("mmnode %s: %w; see %s", n.Name, err, n.LogFile())
	}
	return nil
}

// Kill is kill -9 of mmnode.
func (n *Node) Kill() {
	if n.child.Running() {
		n.child.Kill()
	}
}

// Command prepares mmctl against this node.
func (n *Node) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, n.cluster.MMCtl, append([]string{"--node", n.Address, "--secret-file", n.cluster.SecretFile()}, args...)...)
	cmd.Env = CleanEnv()
	return cmd
}

// Result is what one run of mmctl gave. Code is -1 if it did not run to its end.
type Result struct {
	Args           []string
	Stdout, Stderr string
	Code           int
}

// Err is nil if mmctl exited 0.
func (r Result) Err() error {
	if r.Code == 0 {
		return nil
	}
	return fmt.Errorf("mmctl %s exited %d:\n%s%s", strings.Join(r.Args, " "), r.Code, r.Stdout, r.Stderr)
}

// Run runs mmctl against this node.
func (n *Node) Run(ctx context.Context, args ...string) Result {
	var stdout, stderr strings.Builder
	cmd := n.Command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	code := cmd.ProcessState.ExitCode()
	if code < 0 {
		fmt.Fprintln(&stderr, errors.Join(err, ctx.Err()))
	}
	return Result{Args: args, Stdout: stdout.String(), Stderr: stderr.String(), Code: code}
}

// ReadStatus is mmctl status. An unhealthy cluster is no error.
func (n *Node) ReadStatus(ctx context.Context) (admin.ClusterStatus, error) {
	var status admin.ClusterStatus
	result := n.Run(ctx, "--json", "status")
	if err := json.Unmarshal([]byte(result.Stdout), &status); err != nil {
		return status, errors.Join(result.Err(), err)
	}
	if status.Healthy != (result.Code == 0) {
		return status, fmt.Errorf("mmctl status exited %d:\n%s%s", result.Code, result.Stdout, result.Stderr)
	}
	return status, nil
}

// CleanEnv leaves out what is meant for the user's own cluster and servers.
func CleanEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "MM_") || strings.HasPrefix(v, "PG") })
}
