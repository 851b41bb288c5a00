package main

import (
	"github.com/spf13/cobra"

	"pgmm/internal/command"
	"pgmm/internal/pg"
	"pgmm/internal/terminal"
	"pgmm/node"
)

func (a *app) uninstallCommand() *cobra.Command {
	var dsn pg.DSN
	cmd := &cobra.Command{
		Use:   "uninstall --dsn DSN",
		Short: "Make a plain database of a copy of a node's, or of one whose mmnode is gone",
		Long: `Make a plain database of a copy of a node's, or of one whose mmnode is gone.

Tables and rows stay. It needs neither a node nor the secret, and tells no
cluster: to remove a member, use leave.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if dsn == "" {
				return command.Usagef("--dsn is required")
			}
			if err := dsn.Check(); err != nil {
				return command.Usage(err)
			}
			if err := a.confirm(cmd.Context(), "remove pgmm, its conflict log included, from "+dsn.String()); err != nil {
				return err
			}
			removed, err := node.Uninstall(cmd.Context(), dsn)
			if err != nil {
				return err
			}
			a.show(map[string]bool{"removed": removed}, func(p *terminal.Printer) {
				if removed {
					p.Linef("The database is a plain one now. To use it with mmnode again, start with an empty --data-dir.")
				} else {
					p.Linef("The database is a plain one already.")
				}
			})
			return nil
		},
	}
	cmd.Flags().StringVar((*string)(&dsn), "dsn", "", "the database")
	return cmd
}
