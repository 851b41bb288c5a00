package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/command"
	"pgmm/internal/config"
	"pgmm/internal/problem"
	"pgmm/internal/terminal"
)

func (a *app) joinCommand() *cobra.Command {
	var request admin.JoinRequest
	cmd := &cobra.Command{
		Use:   "join MEMBER_ADDRESS",
		Short: "Add the node named by --node to a member's cluster",
		Long: `Add the node named by --node to a member's cluster.

That member is the donor: schema and rows are copied from it into the node's
empty database. The command returns once the node takes writes. Run again, it
resumes.`,
		Example:           "  mmctl --node db2:7400 join db1:7400",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := new(config.Address).Set(args[0]); err != nil || args[0] == "" {
				return command.Usagef("MEMBER_ADDRESS is the HOST:PORT on which a member's mmnode listens")
			}
			request.Donor = args[0]
			last, err := watch(cmd.Context(), a, admin.Join, request)
			if err != nil && cmd.Context().Err() != nil {
				return &problem.Problem{
					What: "interrupted before the join ended",
					Fix:  "run the same command to resume it, or `mmctl leave` with the node's name to abandon it",
				}
			} else if err != nil {
				return err
			}
			a.show(last, func(p *terminal.Printer) {
				p.Linef("Node %s has joined and takes writes.", last.Node)
			})
			return nil
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&request.SchemaExists, "schema-exists", false, "the database already has the donor's tables, empty; copy only rows")
	flags.BoolVar(&request.NoOwner, "no-owner", false, "let the node's own role own everything")
	flags.BoolVar(&request.NoPrivileges, "no-privileges", false, "do not copy grants")
	flags.BoolVar(&request.NoTablespaces, "no-tablespaces", false, "put everything in the default tablespace")
	flags.BoolVar(&request.NoSecurityLabels, "no-security-labels", false, "do not copy security labels")
	return cmd
}

func (a *app) leaveCommand() *cobra.Command {
	var request admin.LeaveRequest
	cmd := &cobra.Command{
		Use:   "leave NAME",
		Short: "Remove a member",
		Long: `Remove a member.

The node stops taking writes, delivers its last ones, and keeps a plain
database. With --force the others remove a node that is gone; what it wrote and
never delivered does not reach them. Leave also abandons a join.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeNodes,
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Name = args[0]
			step := fmt.Sprintf("remove node %s from the cluster", request.Name)
			if request.Force {
				step += " without its undelivered writes"
			}
			if err := a.confirm(cmd.Context(), step); err != nil {
				return err
			}
			last, err := watch(cmd.Context(), a, admin.Leave, request)
			if err != nil {
				return err
			}
			a.show(last, func(p *terminal.Printer) { p.Linef("Node %s has left the cluster.", request.Name) })
			return nil
		},
	}
	cmd.Flags().BoolVar(&request.Force, "force", false, "remove a node that is gone")
	return cmd
}
