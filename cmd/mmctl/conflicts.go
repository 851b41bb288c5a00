package main

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/command"
	"pgmm/internal/config"
	"pgmm/internal/terminal"
)

// screenLimit is how many entries of a log a person is shown. JSON has them all.
const screenLimit = 20

func (a *app) conflictsCommand() *cobra.Command {
	var filter admin.ConflictFilter
	cmd := &cobra.Command{
		Use:   "conflicts [ID]",
		Short: "Show the cluster's conflict log, newest first",
		Long: `Show the cluster's conflict log, newest first. Columns in which winner and loser
differ are marked with *. Long values are cut short, unless you name an ID or
ask for JSON.`,
		Example: `  mmctl conflicts --table orders --since 2h
  mmctl conflicts --author b --until 2026-01-31 --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				filter.ID = args[0]
			}
			var err error
			if filter.Limit, err = a.limit(cmd, filter.Limit); err != nil {
				return err
			}
			count, list := 0, a.out.JSONArray()
			err = follow(cmd.Context(), a, admin.Conflicts, filter, func(c admin.Conflict) error {
				if count++; a.json {
					list.Add(c)
				} else {
					printConflict(a.out, c, filter.ID != "")
				}
				return a.out.Err()
			})
			if err == nil {
				a.endList(list, count, filter.Limit, "No conflicts.")
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&filter.Table, "table", "", "only this `table`, with its partitions")
	flags.StringVar(&filter.Node, "author", "", "only those that this `node` won or lost")
	flags.StringVar(&filter.Kind, "kind", "", "only this `kind`, such as update_update")
	flags.Var((*moment)(&filter.Since), "since", "only from this time on, or from this long ago")
	flags.Var((*moment)(&filter.Until), "until", "only up to this time, or up to this long ago")
	limitFlag(cmd, &filter.Limit)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("table", a.completeTables))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("author", a.completeNodes))
	cmd.AddCommand(a.restoreCommand())
	return cmd
}

func limitFlag(cmd *cobra.Command, target *int) {
	cmd.Flags().IntVar(target, "limit", 0, "at most this many, or 0 for all (default 20; all with --json)")
}

// limit is the value that --limit has or defaults to.
func (a *app) limit(cmd *cobra.Command, given int) (int, error) {
	switch {
	case given < 0:
		return 0, command.Usagef("--limit cannot be negative")
	case cmd.Flags().Changed("limit") || a.json:
		return given, nil
	}
	return screenLimit, nil
}

func (a *app) endList(list *terminal.JSONArray, count, limit int, none string) {
	switch {
	case a.json:
		list.End()
	case count == 0:
		a.out.Linef("%s", none)
	case count == limit:
		a.errOut.Linef("Showing the latest %d; --limit 0 shows all.", limit)
	}
}

func printConflict(p *terminal.Printer, c admin.Conflict, whole bool) {
	p.Linef("%s  %s in %s (%s)", c.ID, c.Kind, c.Table, rowText(c.Key))
	rows := [][]string{{"", ""}, {"", ""}}
	for _, column := range c.Columns {
		if slices.Contains(c.Differing, column) {
			rows = append(rows, []string{"*", column})
		} else {
			rows = append(rows, []string{" ", column})
		}
	}
	for i, side := range []admin.ConflictSide{c.Winner, c.Loser} {
		title := []string{"winner: ", "loser: "}[i] + cmp.Or(side.Node, "unknown")
		if side.Row == nil {
			title += ", deleted"
		} else if !whole {
			side.Row = side.Row.Shortened()
		}
		rows[0], rows[1] = append(rows[0], title), append(rows[1], terminal.Time(side.CommittedAt))
		for j, column := range c.Columns {
			cell := "-"
			if value, has := side.Row[column]; has {
				cell = valueText(value)
			}
			rows[2+j] = append(rows[2+j], cell)
		}
	}
	p.Table(rows)
	p.Linef("")
}

func (a *app) restoreCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "restore ID",
		Short: "Write a conflict's losing row back, as a new change",
		Long: `Write a conflict's losing row back, as a new change on the node named by --node.

It replaces whatever is under that key now, and replicates like any other write.
If the loser was a delete, the row is deleted. Counters keep their sums.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			restored, err := call(cmd.Context(), a, shortCall, admin.Restore, admin.RestoreRequest{ID: args[0]})
			if err != nil {
				return err
			}
			a.show(restored, func(p *terminal.Printer) {
				if restored.Deleted {
					p.Linef("Deleted (%s) from %s again.", rowText(restored.Key), restored.Table)
				} else {
					p.Linef("Restored (%s) in %s.", rowText(restored.Key), restored.Table)
				}
			})
			return nil
		},
	}
}

// moment is a flag that takes a time, or a duration before now.
type moment time.Time

func (m *moment) Set(text string) error {
	var ago config.Duration
	if ago.Set(text) == nil {
		*m = moment(time.Now().Add(-time.Duration(ago)))
		return nil
	}
	for _, date := range []string{time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly} {
		for _, zone := range []string{"", "Z07:00", "Z07"} {
			if t, err := time.Parse(date+zone, text); err == nil {
				*m = moment(t)
				return nil
			}
		}
	}
	return errors.New("give a duration such as 2h or 7d, or a time such as '2026-01-31 14:00', which is UTC unless it names an offset")
}

func (m *moment) String() string {
	if time.Time(*m).IsZero() {
		return ""
	}
	return terminal.Time(time.Time(*m))
}

func (*moment) Type() string { return "time" }
