package main

import (
	"strings"

	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/terminal"
)

func (a *app) tableListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "Show which tables replicate",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			tables, err := call(cmd.Context(), a, shortCall, admin.TableList, admin.None{})
			if err != nil {
				return err
			}
			a.show(tables, func(p *terminal.Printer) {
				rows := [][]string{{"TABLE", "STATE", "KEY", "COUNTERS"}}
				for _, t := range tables {
					rows = append(rows, []string{t.Name, t.State, strings.Join(t.Key, ", "), strings.Join(t.Counters, ", ")})
				}
				p.Table(rows)
			})
			return nil
		},
	}
}

func (a *app) tableExcludeCommand() *cobra.Command {
	return a.tableTask(admin.TableExclude, &admin.TableRequest{}, "Table %s is excluded from replication.", &cobra.Command{
		Use:   "exclude TABLE",
		Short: "Stop replicating a table's rows",
		Long: `Stop replicating a table's rows.

Every node keeps the rows that it has, and from then on its own. A join copies
the table empty. Naming a partitioned table covers its partitions.`,
	})
}

func (a *app) tableIncludeCommand() *cobra.Command {
	return a.tableTask(admin.TableInclude, &admin.TableRequest{}, "Table %s replicates.", &cobra.Command{
		Use:   "include TABLE",
		Short: "Replicate an excluded table again",
		Long: `Replicate an excluded table again, while applications write to it.

The nodes' rows are merged: of each key the last write stays. A row that only
some nodes deleted while the table was excluded comes back.`,
	})
}

func (a *app) resyncCommand() *cobra.Command {
	var request admin.TableRequest
	cmd := a.tableTask(admin.Resync, &request, "Table %s is in sync.", &cobra.Command{
		Use:   "resync TABLE",
		Short: "Copy one table again, to the node named by --node",
		Long: `Copy one table again, to the node named by --node.

Its rows become the donor's, but for writes made meanwhile on any node. Writes
to a table with counters or without a key are held for the length of the copy.`,
		Example: "  mmctl --node db3:7400 resync orders --from a",
	})
	a.peerFlag(cmd, &request.From, "the `peer` to copy from (default: the oldest)")
	return cmd
}

// tableTask completes a command that starts work on one table and watches it.
func (a *app) tableTask(stream admin.Stream[admin.TableRequest, admin.JoinProgress], request *admin.TableRequest, done string, cmd *cobra.Command) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = cobra.ExactArgs(1), a.completeTables
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request.Table = args[0]
		last, err := watch(cmd.Context(), a, stream, *request)
		if err == nil {
			a.show(last, func(p *terminal.Printer) { p.Linef(done, request.Table) })
		}
		return err
	}
	return cmd
}
