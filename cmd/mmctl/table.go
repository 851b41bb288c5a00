package main

import "github.com/spf13/cobra"

func (a *app) tableCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "table", Short: "Show and change how tables replicate"}
	cmd.AddCommand(a.tableListCommand(), a.tableExcludeCommand(), a.tableIncludeCommand(), a.counterCommand())
	return cmd
}
