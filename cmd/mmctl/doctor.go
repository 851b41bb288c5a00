package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/command"
	"pgmm/internal/doctor"
	"pgmm/internal/pg"
	"pgmm/internal/terminal"
)

const maxObjectsShown = 5

func (a *app) doctorCommand() *cobra.Command {
	var dsn pg.DSN
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a database before adoption, or a cluster after it",
		Long: `Check a database before adoption, or a cluster after it. Nothing is changed.

Problems must be mended, and make the exit status 1. Notes say what behaves
differently in a cluster. With --dsn it needs neither a node nor the secret;
without, it checks every member's database and the links.`,
		Example: "  mmctl doctor --dsn postgres://postgres@localhost/app",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var checkup admin.Checkup
			if cmd.Flags().Changed("dsn") {
				if err := dsn.Check(); err != nil {
					return command.Usage(err)
				}
				database := doctor.Examine(cmd.Context(), dsn, "")
				checkup = admin.Checkup{OK: len(database.Problems) == 0, Databases: []admin.DatabaseCheckup{database}}
			} else if checkup, err = call(cmd.Context(), a, shortCall, admin.Doctor, admin.None{}); err != nil {
				return err
			}
			a.show(checkup, func(p *terminal.Printer) { printCheckup(p, checkup) })
			if !checkup.OK {
				return command.ErrReported
			}
			return nil
		},
	}
	cmd.Flags().StringVar((*string)(&dsn), "dsn", "", "check this database, in place of the cluster")
	return cmd
}

func printCheckup(p *terminal.Printer, checkup admin.Checkup) {
	problems := 0
	var shown []admin.Note
	for _, database := range checkup.Databases {
		problems += len(database.Problems)
		p.Problems("problem", database.Problems...)
		for _, note := range database.Notes {
			// Members have one schema, and so mostly the same notes.
			if !slices.ContainsFunc(shown, func(n admin.Note) bool { return n.Problem == note.Problem && slices.Equal(n.Objects, note.Objects) }) {
				shown = append(shown, note)
			}
		}
	}
	for _, note := range shown {
		if len(note.Objects) > 0 {
			note.What += ": " + firstOf(note.Objects)
		}
		p.Problems("note", note.Problem)
	}
	if problems+len(shown) > 0 {
		p.Linef("")
	}
	p.Linef("Checked %s: %s, %s.", terminal.Count(len(checkup.Databases), "database"), terminal.Count(problems, "problem"), terminal.Count(len(shown), "note"))
	if checkup.Cluster != nil {
		p.Linef("")
		printStatus(p, *checkup.Cluster, time.Now())
	}
}

func firstOf(names []string) string {
	text := terminal.Escape(strings.Join(names[:min(len(names), maxObjectsShown)], ", "))
	if more := len(names) - maxObjectsShown; more > 0 {
		text += fmt.Sprintf(" and %d more (--json lists all)", more)
	}
	return text
}
