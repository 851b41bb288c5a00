package main

import (
	"time"

	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/config"
)

func (a *app) completeNodes(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	var names []string
	for _, node := range a.quickStatus(cmd).Nodes {
		names = append(names, node.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeTables(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	var names []string
	for _, table := range a.quickStatus(cmd).Verified {
		names = append(names, table.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// quickStatus is empty if the node does not answer at once.
func (a *app) quickStatus(cmd *cobra.Command) (status admin.ClusterStatus) {
	a.startGrace = 0
	if config.FromEnvironment(connectionFlags(cmd)) == nil {
		status, _ = call(cmd.Context(), a, 3*time.Second, admin.Status, admin.None{})
	}
	return status
}
