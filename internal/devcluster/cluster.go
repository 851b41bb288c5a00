// Package devcluster runs a cluster of real PostgreSQL servers and mmnode
// processes on loopback, and steers it through mmctl as a user would.
package devcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"pgmm/internal/localpg"
	"pgmm/internal/problem"
	"pgmm/internal/proc"
	"pgmm/internal/transport"
)

// Programs are the paths of the two binaries.
type Programs struct{ MMNode, MMCtl string }

// ProgramsIn names the binaries in a folder.
func ProgramsIn(dir string) Programs {
	return Programs{MMNode: filepath.Join(dir, "mmnode"), MMCtl: filepath.Join(dir, "mmctl")}
}

// OwnPrograms is for mmctl: itself, and the mmnode beside it or on PATH.
func OwnPrograms() (Programs, error) {
	self, err := os.Executable()
	if err != nil {
		return Programs{}, err
	}
	for _, name := range []string{ProgramsIn(filepath.Dir(self)).MMNode, "mmnode"} {
		if mmnode, err := exec.LookPath(name); err == nil {
			return Programs{MMNode: mmnode, MMCtl: self}, nil
		}
	}
	return Programs{}, &problem.Problem{What: "found no mmnode beside " + self + " or on PATH", Fix: "run make build, or install both programs in one folder"}
}

// Cluster is a folder, a secret and the nodes that share them.
type Cluster struct {
	Programs
	Dir   string
	Nodes []*Node

	servers []*localpg.Server
}

// New prepares a cluster with no nodes in dir, or in a new temporary folder if
// dir is empty. A folder that was used before keeps its secret.
func New(programs Programs, dir string) (c *Cluster, err error) {
	if dir == "" {
		dir, err = os.MkdirTemp("", "pgmm-")
	} else if dir, err = filepath.Abs(dir); err == nil {
		err = os.MkdirAll(dir, 0o711)
	}
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(dir, 0o711); err != nil { // root's servers run as another user
		return nil, err
	}
	c = &Cluster{Programs: programs, Dir: dir}
	if _, err = os.Stat(c.SecretFile()); errors.Is(err, fs.ErrNotExist) {
		err = os.WriteFile(c.SecretFile(), []byte(transport.NewSecret().Reveal()+"\n"), 0o600)
	}
	return c, err
}

// SecretFile holds the cluster secret.
func (c *Cluster) SecretFile() string { return filepath.Join(c.Dir, "secret") }

// NodeOptions describe one node. The zero value is the next of a, b, c... on a server of its own.
type NodeOptions struct {
	Name     string
	Port     int             // mmnode's; default: a free one
	Server   *localpg.Server // a server to share, in place of Postgres
	Postgres localpg.Options
	Database string   // default: "app" on a server of its own, else "app_" and the name
	Args     []string // more flags for mmnode, which override ours
	Env      []string // added to mmnode's environment
}

func defaultName(index int) string { return string(rune('a' + index)) }

// nodeDir is numbered, since a node that replaces another may take its name.
func (c *Cluster) nodeDir(index int, name string) string {
	return filepath.Join(c.Dir, fmt.Sprintf("%d-%s", index+1, name))
}

// AddNode starts a server with an empty database. Its mmnode is not started yet.
func (c *Cluster) AddNode(ctx context.Context, options NodeOptions) (*Node, error) {
	name := cmp.Or(options.Name, defaultName(len(c.Nodes)))
	dir := c.nodeDir(len(c.Nodes), name)
	if err := os.MkdirAll(dir, 0o711); err != nil {
		return nil, err
	}
	server, database := options.Server, "app_"+name
	if server == nil {
		var err error
		options.Postgres.Dir = cmp.Or(options.Postgres.Dir, dir)
		if server, err = localpg.Start(ctx, options.Postgres); err != nil {
			return nil, err
		}
		c.servers = append(c.servers, server)
		database = "app"
	}
	database = cmp.Or(options.Database, database)
	if err := server.CreateDatabase(ctx, database); err != nil {
		return nil, err
	}
	port, err := proc.ReservePort(options.Port)
	if err != nil {
		return nil, err
	}
	node := &Node{
		Name: name, Address: port.Address(), Server: server, Database: database, DSN: server.DSN(database), Dir: dir,
		Args: options.Args, Env: options.Env, cluster: c, port: port,
	}
	c.Nodes = append(c.Nodes, node)
	return node, nil
}

// Form starts every mmnode, makes the first node a cluster and joins the others to it.
func (c *Cluster) Form(ctx context.Context) error {
	for i, node := range c.Nodes {
		if err := node.Start(ctx); err != nil {
			return err
		}
		command := []string{"init"}
		if i > 0 {
			command = []string{"join", c.Nodes[0].Address}
		}
		if err := node.Run(ctx, command...).Err(); err != nil {
			return err
		}
	}
	return nil
}

// Stop ends every process cleanly and keeps the folder.
func (c *Cluster) Stop() error {
	var errs []error
	for _, node := range slices.Backward(c.Nodes) {
		errs = append(errs, node.Stop())
		node.port.Release()
	}
	for _, server := range c.servers {
		errs = append(errs, server.Stop(), server.Close())
	}
	return errors.Join(errs...)
}

// Abort ends every process at once and keeps the folder.
func (c *Cluster) Abort() {
	for _, node := range c.Nodes {
		node.Kill()
		node.port.Release()
	}
	for _, server := range c.servers {
		_ = server.Close() // fails only in removing a temporary folder, and these have none
	}
}

// RemoveData ends every process and removes the servers' data, which is large, but not the logs.
func (c *Cluster) RemoveData() error {
	c.Abort()
	var errs []error
	for _, server := range c.servers {
		errs = append(errs, os.RemoveAll(server.DataDir()))
	}
	return errors.Join(errs...)
}

// Remove ends every process and removes the folder.
func (c *Cluster) Remove() error {
	c.Abort()
	return os.RemoveAll(c.Dir)
}
