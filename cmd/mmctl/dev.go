package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"pgmm/internal/command"
	"pgmm/internal/devcluster"
	"pgmm/internal/proc"
	"pgmm/internal/terminal"
)

// devCluster is what `mmctl dev --json` prints once the cluster is ready.
type devCluster struct {
	Dir        string    `json:"dir"`
	SecretFile string    `json:"secret_file"`
	Nodes      []devNode `json:"nodes"`
}

type devNode struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	DSN     string `json:"dsn"`
	Log     string `json:"log"`
}

func (a *app) devCommand() *cobra.Command {
	options := devcluster.TrialOptions{Progress: os.Stderr}
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a local throwaway cluster, PostgreSQL included",
		Long: `Run a local throwaway cluster, PostgreSQL included, until Ctrl-C.

PostgreSQL comes from PGMM_PG_BIN, PATH or the usual places, else from a package
manager. Everything listens on 127.0.0.1 only. The DSNs name a file that holds
the password.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flags().Changed("nodes") && (options.Nodes < 1 || options.Nodes > devcluster.MaxNodes) {
				return command.Usagef("--nodes must be from 1 to %d", devcluster.MaxNodes)
			}
			if options.Programs, err = devcluster.OwnPrograms(); err != nil {
				return err
			}
			ctx, release := proc.UntilHangup(cmd.Context())
			defer release()
			trial, err := devcluster.StartTrial(ctx, options)
			if err != nil {
				return err
			}
			a.showTrial(trial)
			<-ctx.Done()
			a.errOut.Linef("Stopping.")
			return errors.Join(a.out.Err(), trial.Close())
		},
	}
	cmd.Flags().IntVar(&options.Nodes, "nodes", 0, "how many nodes (default 3)")
	cmd.Flags().StringVar(&options.Dir, "dir", "", "keep the cluster in this `folder`, and resume one that is there (default: temporary)")
	cmd.Flags().BoolVar(&options.OneServer, "one-server", false, "make the nodes databases of one PostgreSQL server")
	return cmd
}

func (a *app) showTrial(trial *devcluster.Trial) {
	result := devCluster{Dir: trial.Dir, SecretFile: trial.SecretFile()}
	rows := [][]string{{"NODE", "ADDRESS", "DSN"}}
	for _, node := range trial.Nodes {
		result.Nodes = append(result.Nodes, devNode{Name: node.Name, Address: node.Address, DSN: node.PrintableDSN(), Log: node.LogFile()})
		rows = append(rows, []string{node.Name, node.Address, node.PrintableDSN()})
	}
	first := trial.Nodes[0]
	a.show(result, func(p *terminal.Printer) {
		p.Table(rows)
		p.Linef("")
		p.Linef("The cluster runs until Ctrl-C. In another terminal:")
		p.Linef("  %s '%s'", first.Server.Program("psql"), first.PrintableDSN())
		p.Linef("  export MM_NODE=%s MM_SECRET_FILE='%s'", first.Address, trial.SecretFile())
		p.Linef("  %s status", trial.MMCtl)
	})
}
