package main

import (
	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/command"
	"pgmm/internal/ident"
	"pgmm/internal/terminal"
	"pgmm/internal/transport"
)

func (a *app) secretCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "secret",
		Short:   "Print a new cluster secret",
		Example: "  (umask 077; mmctl secret > secret)",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			secret := transport.NewSecret().Reveal()
			a.show(map[string]string{"secret": secret}, func(p *terminal.Printer) { p.Linef("%s", secret) })
			return nil
		},
	}
}

func (a *app) initCommand() *cobra.Command {
	var request admin.InitRequest
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Make the node's database, empty or full, a cluster of one",
		Long: `Make the node's database, empty or full, a cluster of one.

The server is checked first. If anything is wrong, every problem is reported
with its fix and nothing is changed.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := ident.ParseScope(string(request.Scope)); err != nil {
				return command.Usage(err)
			}
			made, err := call(cmd.Context(), a, unbounded, admin.Init, request)
			if err != nil {
				return err
			}
			a.errOut.Problems("warning", made.Warnings...)
			a.show(made, func(p *terminal.Printer) {
				p.Linef("Node %s is now a cluster of one, with %s.", made.Node, terminal.Count(made.Tables, "table"))
				p.Linef("To add a node: mmctl --node ITS_ADDRESS join %s", a.node)
			})
			return nil
		},
	}
	cmd.Flags().StringVar((*string)(&request.Scope), "scope", string(ident.ScopeDatabase),
		"how much of the schema the nodes share: tables, dependents or database")
	return cmd
}
