package main

import (
	"maps"

	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/terminal"
)

func (a *app) journalCommand() *cobra.Command {
	var filter admin.JournalFilter
	cmd := &cobra.Command{
		Use:   "journal",
		Short: "Show the changes that this node has received, newest first",
		Long: `Show the changes that the node named by --node has received from its peers,
newest first, each with its version and verdict. The node keeps them for its
--journal-retention. Its own changes are in its peers' journals.`,
		Example: `  mmctl journal --table orders --key 1042
  mmctl journal --table stock --key 'region=eu, item=7'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if filter.Limit, err = a.limit(cmd, filter.Limit); err != nil {
				return err
			}
			changes := a.newChangeList()
			if err := follow(cmd.Context(), a, admin.Journal, filter, changes.add); err != nil {
				return err
			}
			changes.end(filter.Limit)
			return nil
		},
	}
	cmd.Flags().StringVar(&filter.Table, "table", "", "only this `table`, with its partitions")
	cmd.Flags().StringVar(&filter.Key, "key", "", "only this `key`: its values, or column=value pairs")
	limitFlag(cmd, &filter.Limit)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("table", a.completeTables))
	return cmd
}

// changeList prints changes as they come, a screenful at a time so that columns line up.
type changeList struct {
	*app
	array *terminal.JSONArray
	rows  [][]string
	count int
}

func (a *app) newChangeList() *changeList { return &changeList{app: a, array: a.out.JSONArray()} }

func (l *changeList) add(c admin.Change) error {
	if l.count++; l.json {
		l.array.Add(c)
		return l.out.Err()
	}
	if l.count == 1 {
		l.rows = [][]string{{"COMMITTED", "ON", "CHANGE", "TABLE", "KEY", "VERDICT", "VALUES"}}
	}
	l.rows = append(l.rows, []string{terminal.Time(c.CommittedAt), c.Node, c.Op, c.Table, rowText(c.Key), c.Verdict, rowText(changedValues(c))})
	if len(l.rows) > 5*screenLimit {
		l.out.Table(l.rows)
		l.rows = nil
	}
	return l.out.Err()
}

func (l *changeList) end(limit int) {
	l.out.Table(l.rows)
	l.endList(l.array, l.count, limit, "No changes.")
}

// changedValues leaves out what the key column shows, and what an update left as it was.
func changedValues(c admin.Change) admin.Row {
	values := maps.Clone(c.New)
	if values == nil && c.Key == nil {
		return c.Old
	}
	maps.DeleteFunc(values, func(column string, value *string) bool {
		if old, updated := c.Old[column]; updated {
			return c.Key != nil && valueText(old) == valueText(value)
		}
		_, inKey := c.Key[column]
		return inKey
	})
	return values
}
