package devcluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"pgmm/internal/localpg"
	"pgmm/internal/problem"
)

// MaxNodes bounds a trial cluster, whose links all have to fit on one server.
const MaxNodes = 7

const (
	defaultNodes  = 3
	layoutFile    = "dev.json"
	layoutVersion = 1
	otherDir      = "give --dir a new or empty folder"
)

// TrialOptions are the flags of mmctl dev.
type TrialOptions struct {
	Programs  Programs
	Nodes     int       // default: 3, or as many as Dir holds
	Dir       string    // kept, and resumed by the next run; default: temporary
	OneServer bool      // the nodes are databases of one server
	Progress  io.Writer // told what takes time
}

// Trial is a formed cluster for a user to try.
type Trial struct {
	*Cluster
	temporary bool
}

// layout is what a kept folder needs to come back: members know each other's ports.
type layout struct {
	Version   int     `json:"version"`
	Bin       string  `json:"postgres_bin"`
	OneServer bool    `json:"one_server"`
	Nodes     []ports `json:"nodes"`
}

type ports struct {
	MMNode   int `json:"mmnode_port"`
	Postgres int `json:"postgres_port"`
}

// StartTrial finds or gets PostgreSQL, and returns once every node takes writes.
func StartTrial(ctx context.Context, options TrialOptions) (_ *Trial, err error) {
	if options.Dir != "" { // once, as behind a symbolic link ".." would else name two folders
		if options.Dir, err = filepath.Abs(options.Dir); err != nil {
			return nil, err
		}
	}
	plan, resumed, err := planLayout(options)
	if err != nil {
		return nil, err
	}
	var install localpg.Install
	if resumed {
		install, err = localpg.At(ctx, plan.Bin)
	} else if install, err = localpg.FindOrGet(ctx, options.Progress); err == nil && !isUnused(options.Dir) {
		err = &problem.Problem{What: options.Dir + " was filled while PostgreSQL was looked for", Fix: otherDir}
	}
	if err != nil {
		return nil, err
	}
	cluster, err := New(options.Programs, options.Dir)
	if err != nil {
		return nil, err
	}
	trial := &Trial{Cluster: cluster, temporary: options.Dir == ""}
	fmt.Fprintf(options.Progress, "starting %d nodes on PostgreSQL %d in %s\n", len(plan.Nodes), install.Major, cluster.Dir)
	if err = trial.addNodes(ctx, install, plan); err == nil && resumed {
		err = trial.resume(ctx)
	} else if err == nil {
		err = trial.form(ctx, plan)
	}
	if err == nil {
		return trial, nil
	}
	if resumed {
		return nil, errors.Join(err, trial.Stop())
	}
	return nil, errors.Join(err, trial.discard(len(plan.Nodes)))
}

func isUnused(dir string) bool {
	entries, err := os.ReadDir(dir)
	return dir == "" || errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0
}

func planLayout(options TrialOptions) (plan layout, resumed bool, err error) {
	if options.Nodes < 0 || options.Nodes > MaxNodes {
		return plan, false, fmt.Errorf("a trial cluster has 1 to %d nodes, not %d", MaxNodes, options.Nodes)
	}
	if isUnused(options.Dir) {
		return layout{Version: layoutVersion, OneServer: options.OneServer, Nodes: make([]ports, cmp.Or(options.Nodes, defaultNodes))}, false, nil
	}
	if _, err := os.ReadDir(options.Dir); err != nil {
		return plan, false, err
	}
	text, err := os.ReadFile(filepath.Join(options.Dir, layoutFile))
	switch {
	case err != nil || json.Unmarshal(text, &plan) != nil || len(plan.Nodes) == 0:
		return plan, false, &problem.Problem{What: options.Dir + " is not empty and holds no cluster of mmctl dev", Fix: otherDir}
	case plan.Version > layoutVersion:
		return plan, false, &problem.Problem{What: options.Dir + " was made by a newer mmctl", Fix: "upgrade pgmm, or " + otherDir}
	case options.Nodes != 0 && options.Nodes != len(plan.Nodes) || options.OneServer && !plan.OneServer:
		return plan, false, &problem.Problem{What: options.Dir + " holds a cluster of another shape", Fix: "leave out --nodes and --one-server to resume it, or " + otherDir}
	}
	return plan, true, nil
}

func (t *Trial) addNodes(ctx context.Context, install localpg.Install, plan layout) error {
	for i, port := range plan.Nodes {
		options := NodeOptions{Port: port.MMNode, Postgres: localpg.Options{Install: install, Port: port.Postgres, Durable: !t.temporary}}
		if plan.OneServer && i == 0 {
			options.Database = "app_a"
		} else if plan.OneServer {
			options.Server = t.Nodes[0].Server
		}
		if _, err := t.AddNode(ctx, options); err != nil {
			return err
		}
	}
	return nil
}

func (t *Trial) form(ctx context.Context, plan layout) error {
	if err := t.Form(ctx); err != nil {
		return err
	}
	for i, node := range t.Nodes {
		plan.Bin = node.Server.Bin
		plan.Nodes[i] = ports{MMNode: node.Port(), Postgres: node.Server.Port}
	}
	text, err := json.MarshalIndent(plan, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(t.Dir, layoutFile), text, 0o600)
}

func (t *Trial) resume(ctx context.Context) error {
	for _, node := range t.Nodes {
		if err := node.Start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// discard undoes a first start, and leaves whatever else has come into its folder.
func (t *Trial) discard(nodes int) error {
	if t.temporary {
		return t.Remove()
	}
	t.Abort()
	err := errors.Join(os.Remove(t.SecretFile()), os.RemoveAll(filepath.Join(t.Dir, layoutFile)))
	for i := range nodes {
		err = errors.Join(err, os.RemoveAll(t.nodeDir(i, defaultName(i))))
	}
	return err
}

// Close stops the cluster, and removes its folder if that is temporary.
func (t *Trial) Close() error {
	if t.temporary {
		return t.Remove()
	}
	return t.Stop()
}
