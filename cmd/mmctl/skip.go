package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/command"
	"pgmm/internal/terminal"
)

func (a *app) skipCommand() *cobra.Command {
	var request admin.SkipRequest
	cmd := &cobra.Command{
		Use:   "skip",
		Short: "Set aside a transaction that cannot apply",
		Long: `Set aside the transaction on which a link into the node named by --node is stuck.

The link goes on, and the node lacks that whole transaction until you retry it.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			skipped, err := call(cmd.Context(), a, unbounded, admin.Skip, request)
			if err != nil {
				return err
			}
			a.show(skipped, func(p *terminal.Printer) {
				p.Linef("Set aside a transaction of node %s, with %s, as %d.", skipped.From, terminal.Count(skipped.Changes, "change"), skipped.ID)
				p.Linef("Once its cause is gone: mmctl --node %s skip retry %d", a.node, skipped.ID)
			})
			return nil
		},
	}
	a.peerFlag(cmd, &request.From, "the link from this `peer`, if several are stalled")
	cmd.AddCommand(
		&cobra.Command{Use: "list", Short: "List the transactions that this node has set aside", Args: cobra.NoArgs, RunE: a.listSkipped},
		skippedCommand("show", "Show the changes of one", a.showSkipped),
		skippedCommand("retry", "Apply one now; it loses to whatever was written after it", a.retrySkipped),
		skippedCommand("discard", "Forget one for good", a.discardSkipped),
	)
	return cmd
}

func skippedCommand(name, short string, run func(context.Context, admin.SkippedRequest) error) *cobra.Command {
	return &cobra.Command{
		Use: name + " ID", Short: short, Args: cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			id, err := strconv.ParseUint(args[0], 10, 63)
			if err != nil {
				return command.Usagef("ID is a number that `mmctl skip list` shows")
			}
			return run(cmd.Context(), admin.SkippedRequest{ID: id})
		},
	}
}

func (a *app) listSkipped(cmd *cobra.Command, _ []string) error {
	all, err := call(cmd.Context(), a, shortCall, admin.ListSkipped, admin.None{})
	if err != nil {
		return err
	}
	a.show(all, func(p *terminal.Printer) {
		rows := [][]string{{"ID", "FROM", "COMMITTED", "CHANGES", "REASON"}}
		for _, s := range all {
			rows = append(rows, []string{fmt.Sprint(s.ID), s.From, terminal.Time(s.CommittedAt), fmt.Sprint(s.Changes), s.Reason})
		}
		if len(all) == 0 {
			rows = [][]string{{"Nothing is set aside on this node."}}
		}
		p.Table(rows)
	})
	return nil
}

func (a *app) showSkipped(ctx context.Context, request admin.SkippedRequest) error {
	changes := a.newChangeList()
	if err := follow(ctx, a, admin.ShowSkipped, request, changes.add); err != nil {
		return err
	}
	changes.end(0)
	return nil
}

func (a *app) retrySkipped(ctx context.Context, request admin.SkippedRequest) error {
	retried, err := call(ctx, a, unbounded, admin.RetrySkip, request)
	if err != nil {
		return err
	}
	a.show(struct {
		admin.SkippedRequest
		admin.Retried
	}{request, retried}, func(p *terminal.Printer) {
		p.Linef("Applied transaction %d.", request.ID)
		for _, table := range retried.LeftOut {
			p.Linef("Its changes to %s were dropped, as that table is excluded.", table)
		}
	})
	return nil
}

func (a *app) discardSkipped(ctx context.Context, request admin.SkippedRequest) error {
	if err := a.confirm(ctx, fmt.Sprintf("forget transaction %d without applying it", request.ID)); err != nil {
		return err
	}
	if _, err := call(ctx, a, shortCall, admin.DiscardSkip, request); err != nil {
		return err
	}
	a.show(request, func(p *terminal.Printer) {
		p.Linef("Discarded transaction %d. `mmctl verify` shows whether the nodes differ.", request.ID)
	})
	return nil
}
