// Package command runs a command line and turns its outcome into an exit
// status: 0 done, 1 failed, 2 wrong usage.
package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"pgmm/internal/problem"
	"pgmm/internal/terminal"
	"pgmm/internal/version"
)

// ErrReported fails a command that has already printed why.
var ErrReported = errors.New("failed")

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usage marks an error as the fault of the command line or the settings.
func Usage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

// Usagef is Usage of a new error.
func Usagef(format string, args ...any) error { return Usage(fmt.Errorf(format, args...)) }

// Run executes the command line. SIGINT or SIGTERM ends the command's context,
// and a second signal ends the process.
func Run(root *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	root.Version = version.String()
	root.SetVersionTemplate("{{.Name}} {{.Version}}\n")
	root.SilenceErrors, root.SilenceUsage = true, true
	root.InitDefaultCompletionCmd(os.Args[1:]...)
	began := false
	prepare(root, &began)

	ran, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	stderr := terminal.NewPrinter(os.Stderr)
	if !errors.Is(err, ErrReported) {
		stderr.Problems("error", problem.All(err)...)
	}
	if began && !errors.As(err, new(usageError)) {
		return 1
	}
	stderr.Linef("See '%s --help'.", ran.CommandPath())
	return 2
}

// prepare has every command note that it began, since an error from before
// that is one of usage.
func prepare(cmd *cobra.Command, began *bool) {
	run := cmd.RunE
	if !cmd.Runnable() {
		cmd.Args, run = cobra.ArbitraryArgs, needsSubcommand
	}
	if run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*began = true
			return run(cmd, args)
		}
	}
	for _, child := range cmd.Commands() {
		prepare(child, began)
	}
}

func needsSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		cmd.PrintErr(cmd.UsageString())
		return Usage(ErrReported)
	}
	unknown := &problem.Problem{What: fmt.Sprintf("%s has no command %q", cmd.CommandPath(), args[0])}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		unknown.Fix = "did you mean " + strings.Join(near, " or ") + "?"
	}
	return Usage(unknown)
}
