package main

import (
	"strings"

	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/terminal"
)

func (a *app) counterCommand() *cobra.Command {
	var request admin.CounterRequest
	cmd := &cobra.Command{
		Use:   "counter TABLE COLUMN...",
		Short: "Make concurrent increments of columns add up",
		Long: `Make concurrent increments of columns add up.

A counter is a NOT NULL integer or numeric column that is in no key, constraint
or generated column, on a table with a key and no other unique constraint.
DELETE, TRUNCATE and key changes on the table then need SELECT mm.fence(...)
first. The command fences the table for a moment, so it needs every node.`,
		Example:           "  mmctl table counter accounts balance",
		Args:              cobra.MinimumNArgs(2),
		ValidArgsFunction: a.completeTables,
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Table, request.Columns = args[0], args[1:]
			now, err := call(cmd.Context(), a, unbounded, admin.TableCounter, request)
			if err != nil {
				return err
			}
			a.show(now, func(p *terminal.Printer) {
				if len(now.Counters) == 0 {
					p.Linef("Table %s has no counters.", now.Table)
				} else {
					p.Linef("Counters of table %s: %s.", now.Table, strings.Join(now.Counters, ", "))
				}
			})
			return nil
		},
	}
	cmd.Flags().BoolVar(&request.Remove, "remove", false, "make them plain columns again")
	return cmd
}
