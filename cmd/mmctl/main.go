// Command mmctl administers a pgmm cluster through any of its nodes.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"pgmm/internal/command"
	"pgmm/internal/config"
	"pgmm/internal/terminal"
)

func main() { os.Exit(command.Run(newRoot())) }

func newRoot() *cobra.Command {
	a := &app{
		node:       "127.0.0.1:7400",
		startGrace: defaultStartGrace,
		out:        terminal.NewPrinter(os.Stdout),
		errOut:     terminal.NewPrinter(os.Stderr),
	}
	root := &cobra.Command{
		Use:   "mmctl",
		Short: "Administer a pgmm cluster through any of its nodes",
		Long: `Administer a pgmm cluster through any of its nodes.

The cluster secret comes from --secret-file or MM_SECRET.
Exit status: 0 done; 1 failed, timed out, unhealthy or different; 2 wrong usage.`,
		PersistentPreRunE:  func(cmd *cobra.Command, _ []string) error { return config.FromEnvironment(connectionFlags(cmd)) },
		PersistentPostRunE: func(*cobra.Command, []string) error { return a.out.Err() },
	}
	flags := root.PersistentFlags()
	flags.Var(&a.node, "node", "any node of the cluster (MM_NODE)")
	flags.Var(&a.secretFile, "secret-file", "file that holds the cluster secret (MM_SECRET_FILE)")
	flags.BoolVar(&a.json, "json", false, "print JSON")
	flags.BoolVarP(&a.yes, "yes", "y", false, "do not ask before a destructive step")

	root.AddCommand(
		a.initCommand(),
		a.joinCommand(),
		a.leaveCommand(),
		a.uninstallCommand(), a.recoverCommand(),

		a.pauseCommand(),
		a.resumeCommand(),
		a.waitCommand(),

		a.ddlCommand(),
		a.tableCommand(),
		a.resyncCommand(),

		a.devCommand(),
		a.conflictsCommand(),
		a.consolePasswordCommand(),
		a.doctorCommand(),
		a.journalCommand(),
		a.repairCommand(),
		a.skipCommand(),
		a.verifyCommand(),
		a.secretCommand(),
		a.statusCommand(),
	)
	return root
}
