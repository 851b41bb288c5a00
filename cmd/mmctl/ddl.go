package main

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/command"
	"pgmm/internal/terminal"
)

// shownRunes is how much of a statement a line of the log holds.
const shownRunes = 100

func (a *app) ddlCommand() *cobra.Command {
	var request admin.DDLRequest
	var file string
	cmd := &cobra.Command{
		Use:   "ddl {-c SQL | -f FILE}",
		Short: "Run DDL and wait until every node has applied it",
		Long: `Run DDL and wait until every node has applied it.

The script is one transaction, unless it has a BEGIN of its own or a statement
that cannot run in one. DDL from any other client replicates just the same;
role commands do so only through this command.`,
		Example: `  mmctl ddl -c 'ALTER TABLE orders ADD COLUMN note text'
  mmctl ddl -c 'CREATE ROLE app LOGIN'
  mmctl ddl --role app -f migration.sql`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flags().Changed("command") == cmd.Flags().Changed("file") {
				return command.Usagef("give either -c SQL or -f FILE")
			}
			if cmd.Flags().Changed("file") {
				if request.SQL, err = readScript(file); err != nil {
					return err
				}
			}
			if !utf8.ValidString(request.SQL) {
				return command.Usagef("the SQL is not UTF-8 text")
			}
			done, err := call(cmd.Context(), a, unbounded, admin.DDL, request)
			if err != nil {
				return err
			}
			a.show(done, func(p *terminal.Printer) {
				for _, notice := range done.Notices {
					a.errOut.Linef("notice: %s", notice)
				}
				p.Linef("Every node has applied it; the cluster is at epoch %d.", done.Epoch)
			})
			return nil
		},
	}
	cmd.Flags().StringVarP(&request.SQL, "command", "c", "", "the `SQL` to run")
	cmd.Flags().StringVarP(&file, "file", "f", "", "a `file` of SQL, or - for standard input")
	cmd.Flags().StringVar(&request.Role, "role", "", "run it as this `role`, not as mmnode's own")
	durationFlag(cmd, &request.Timeout, "timeout", 30*time.Second, "how long to wait for the other nodes once it has committed")
	cmd.AddCommand(a.ddlLogCommand())
	return cmd
}

func readScript(file string) (string, error) {
	var source io.Reader = os.Stdin
	if file != "-" {
		opened, err := os.Open(file) //nolint:gosec // the user's own file
		if err != nil {
			return "", err
		}
		defer func() { _ = opened.Close() }()
		source = opened
	}
	text, err := io.ReadAll(io.LimitReader(source, admin.MaxRequestBytes+1))
	if len(text) > admin.MaxRequestBytes {
		return "", fmt.Errorf("%s is larger than %d MB; run it with psql on any node", file, admin.MaxRequestBytes>>20)
	}
	return string(text), err
}

func (a *app) ddlLogCommand() *cobra.Command {
	var request admin.DDLLogRequest
	cmd := &cobra.Command{
		Use:   "log",
		Short: "Show the latest DDL and which nodes have applied it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if request.Limit < 1 {
				return command.Usagef("--limit must be at least 1")
			}
			entries, err := call(cmd.Context(), a, shortCall, admin.DDLLog, request)
			if err != nil {
				return err
			}
			a.show(entries, func(p *terminal.Printer) { printDDLLog(p, entries) })
			return nil
		},
	}
	cmd.Flags().IntVar(&request.Limit, "limit", 100, "show this many statements")
	return cmd
}

func printDDLLog(p *terminal.Printer, entries []admin.DDLEntry) {
	if len(entries) == 0 {
		p.Linef("No DDL has run on the cluster.")
		return
	}
	rows := [][]string{{"EPOCH", "TIME", "AUTHOR", "ROLE", "KIND", "APPLIED ON", "STATEMENT"}}
	for _, e := range entries {
		applied := strings.Join(e.AppliedOn, ",")
		if len(e.PendingOn) > 0 {
			applied += " (not yet " + strings.Join(e.PendingOn, ",") + ")"
		}
		if len(e.Unknown) > 0 {
			applied += " (no answer from " + strings.Join(e.Unknown, ",") + ")"
		}
		kind := "additive"
		if e.Fenced {
			kind = "fenced"
		}
		statement := []rune(strings.Join(strings.Fields(e.Statement), " "))
		if len(statement) > shownRunes {
			statement = append(statement[:shownRunes-1], '…')
		}
		rows = append(rows, []string{strconv.FormatUint(e.Epoch, 10), e.At.Local().Format(time.DateTime), e.Author, e.Role, kind, applied, string(statement)})
	}
	p.Table(rows)
}
