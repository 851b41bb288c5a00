package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/command"
	"pgmm/internal/terminal"
)

// verification is what `mmctl verify --json` prints.
type verification struct {
	// Equal means that no difference was found. Orphans are none.
	Equal   bool                     `json:"equal"`
	Schema  []admin.SchemaDifference `json:"schema"`
	Tables  []admin.TableVerdict     `json:"tables"`
	Orphans []admin.Orphans          `json:"orphans"`
}

func (a *app) verifyCommand() *cobra.Command {
	var request admin.VerifyRequest
	cmd := &cobra.Command{
		Use:   "verify [TABLE...]",
		Short: "Compare schemas and rows on all nodes",
		Long: `Compare schemas and rows on all nodes, which may keep writing meanwhile.

The exit status is 1 if they differ. Foreign-key orphans are listed too; they are
the same on every node, and so no difference. Every link must be running.`,
		ValidArgsFunction: a.completeTables,
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Tables = args
			v := verification{Schema: []admin.SchemaDifference{}, Tables: []admin.TableVerdict{}, Orphans: []admin.Orphans{}}
			progress := a.newScanProgress()
			err := follow(cmd.Context(), a, admin.Verify, request, func(event admin.VerifyEvent) error {
				progress.show(event.Progress)
				v.Schema = append(v.Schema, event.Schema...)
				if event.Table != nil {
					v.Tables = append(v.Tables, *event.Table)
				} else if event.Orphans != nil {
					v.Orphans = append(v.Orphans, *event.Orphans)
				}
				return nil
			})
			progress.end()
			if err != nil {
				return err
			}
			v.Equal = len(v.Schema) == 0 && !slices.ContainsFunc(v.Tables, func(t admin.TableVerdict) bool { return t.Differing > 0 })
			a.show(v, v.print)
			if !v.Equal {
				return command.ErrReported
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&request.Throttle, "throttle", false, "scan only a quarter of the time")
	fenceFlag(cmd, &request.Fence)
	return cmd
}

func fenceFlag(cmd *cobra.Command, target *bool) {
	cmd.Flags().BoolVar(target, "fence", false, "briefly hold writers, to compare counters that never rest")
}

func (v *verification) print(p *terminal.Printer) {
	for _, d := range v.Schema {
		p.Linef("%s differs:", d.Object)
		var rows [][]string
		for _, node := range slices.Sorted(maps.Keys(d.Definitions)) {
			rows = append(rows, []string{"", node, *cmp.Or(d.Definitions[node], new("missing"))})
		}
		p.Table(rows)
	}
	var rows, differing int64
	for _, table := range v.Tables {
		rows += table.Rows
		if table.Differing > 0 {
			differing++
			printVerdict(p, table)
		}
		if table.Unverified != nil {
			p.Problems("warning", *table.Unverified)
		}
	}
	for _, o := range v.Orphans {
		p.Linef("orphans: foreign key %s of %s finds no row in %s for %s", o.Constraint, o.Table, o.References, firstOf(o.Keys))
	}
	compared := fmt.Sprintf("Compared %s with %s", terminal.Count(len(v.Tables), "table"), terminal.Count(rows, "row"))
	switch {
	case v.Equal:
		p.Linef("%s: no differences.", compared)
	case differing == 0:
		p.Linef("%s: the schemas differ.", compared)
	default:
		p.Linef("%s: rows differ in %s. `mmctl repair --dry-run` shows how they would be mended.", compared, terminal.Count(differing, "table"))
	}
}

func printVerdict(p *terminal.Printer, table admin.TableVerdict) {
	amount := terminal.Count(table.Differing, "row")
	if table.More {
		amount = "at least " + amount
	}
	p.Linef("%s differs in %s:", table.Table, amount)
	shown := table.Differences[:min(len(table.Differences), screenLimit)]
	for _, row := range shown {
		printDifference(p, row, "")
	}
	if more := table.Differing - int64(len(shown)); more > 0 {
		p.Linef("  and %d more", more)
	}
}

func printDifference(p *terminal.Printer, row admin.RowDifference, remark string) {
	p.Linef("  (%s)%s", rowText(row.Key), remark)
	var lines [][]string
	for _, node := range row.Nodes {
		held, version := rowText(node.Values), "no version"
		if node.Copies == 0 {
			held = "missing"
		} else if held == "" {
			held = fmt.Sprintf("%d×", node.Copies)
		}
		if node.Version != nil {
			verb := "written"
			if node.Copies == 0 {
				verb = "deleted"
			}
			version = fmt.Sprintf("%s on %s at %s", verb, cmp.Or(node.Version.Node, "an unknown node"), terminal.Time(node.Version.CommittedAt))
		}
		lines = append(lines, []string{"  ", node.Node, held, version})
	}
	p.Table(lines)
}

// scanProgress is one line on a terminal, and else a line every few seconds.
type scanProgress struct {
	errOut  *terminal.Printer
	live    *terminal.Live
	printed time.Time
}

func (a *app) newScanProgress() *scanProgress {
	s := &scanProgress{errOut: a.errOut, printed: time.Now()}
	if terminal.Interactive(os.Stderr) {
		s.live = terminal.NewLive(os.Stderr)
	}
	return s
}

func (s *scanProgress) show(at *admin.ScanProgress) {
	if at == nil {
		return
	}
	line := func(p *terminal.Printer) { p.Linef("table %d of %d, %s: %d%%", at.Number, at.Of, at.Table, at.Percent) }
	if s.live != nil {
		s.live.Draw(line)
	} else if time.Since(s.printed) >= plainInterval {
		s.printed = time.Now()
		line(s.errOut)
	}
}

func (s *scanProgress) end() {
	if s.live != nil {
		s.live.Clear()
	}
}
