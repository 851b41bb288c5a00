package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/terminal"
)

func (a *app) recoverCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "recover",
		Short: "Go on without a majority that is lost for good",
		Long: `Go on without a majority that is lost for good.

Run it once, on one surviving node that has a database. Every member that does
not answer that node is removed, as by leave --force, and the others follow.

Make sure first that the lost nodes are really gone. If they are only cut off,
they carry on as a cluster of their own, and all that they take is lost to this one.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := call(cmd.Context(), a, unbounded, admin.Recover, admin.RecoverRequest{})
			if err != nil {
				return err
			}
			lost, kept := strings.Join(found.Lost, ", "), strings.Join(found.Kept, ", ")
			if err := a.confirm(cmd.Context(), fmt.Sprintf("give up %s for good and go on with %s", lost, kept)); err != nil {
				return err
			}
			done, err := call(cmd.Context(), a, unbounded, admin.Recover, admin.RecoverRequest{Lost: found.Lost})
			if err != nil {
				return err
			}
			a.errOut.Problems("warning", done.Warnings...)
			a.show(done, func(p *terminal.Printer) { p.Linef("Removed %s. The cluster goes on with %s.", lost, kept) })
			return nil
		},
	}
}
