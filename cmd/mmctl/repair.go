package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/command"
	"pgmm/internal/terminal"
)

// repairs is what `mmctl repair --json` prints. It lists the tables that differed.
type repairs struct {
	DryRun bool                `json:"dry_run"`
	Mended int64               `json:"mended"`
	Left   int64               `json:"left"`
	Tables []admin.TableRepair `json:"tables"`
}

func (a *app) repairCommand() *cobra.Command {
	var request admin.RepairRequest
	cmd := &cobra.Command{
		Use:   "repair [TABLE...]",
		Short: "Mend the rows that differ between nodes",
		Long: `Mend the rows that differ between nodes, which may keep writing meanwhile.

The greatest version wins. Where versions cannot decide, the majority does, or
the node named by --from. A row that is written meanwhile is left alone, and what
is overwritten is kept in the conflict log. The exit status is 1 if rows are left
that could not be mended.`,
		ValidArgsFunction: a.completeTables,
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Tables = args
			if !request.DryRun {
				if err := a.confirm(cmd.Context(), "overwrite the rows that differ between nodes"); err != nil {
					return err
				}
			}
			r, progress := repairs{DryRun: request.DryRun, Tables: []admin.TableRepair{}}, a.newScanProgress()
			err := follow(cmd.Context(), a, admin.Repair, request, func(event admin.RepairEvent) error {
				progress.show(event.Progress)
				if table := event.Table; table != nil {
					r.Tables, r.Mended, r.Left = append(r.Tables, *table), r.Mended+table.Mended, r.Left+table.Left
				}
				return nil
			})
			progress.end()
			if err == nil || len(r.Tables) > 0 {
				a.show(r, r.print)
			}
			for _, table := range r.Tables {
				if len(table.Problems) > 0 && err == nil {
					return command.ErrReported
				}
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "show what would be done, and change nothing")
	fenceFlag(cmd, &request.Fence)
	a.peerFlag(cmd, &request.From, "where versions cannot decide, take this `node`'s rows")
	return cmd
}

func (r *repairs) print(p *terminal.Printer) {
	verb := "Mended"
	if r.DryRun {
		verb = "Would mend"
	}
	for _, table := range r.Tables {
		p.Linef("%s:", table.Table)
		for _, row := range table.Rows[:min(len(table.Rows), screenLimit)] {
			remark := ": undecided"
			if row.Source != "" {
				remark = fmt.Sprintf(": as on %s, by %s", row.Source, row.By)
			}
			printDifference(p, row.RowDifference, remark)
		}
		p.Problems("problem", table.Problems...)
		if table.Unverified != nil {
			p.Problems("warning", *table.Unverified)
		}
	}
	p.Linef("%s %s; %d left.", verb, terminal.Count(r.Mended, "row"), r.Left)
}
