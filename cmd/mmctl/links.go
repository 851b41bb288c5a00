package main

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"pgmm/internal/admin"
	"pgmm/internal/command"
	"pgmm/internal/terminal"
)

// answerGrace is how long past its own timeout a node may take to say what it was waiting for.
const answerGrace = 10 * time.Second

func (a *app) waitCommand() *cobra.Command {
	var request admin.WaitRequest
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until all that was committed so far is applied everywhere",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if request.Timeout == 0 {
				return command.Usagef("--timeout must be greater than 0")
			}
			done, err := call(cmd.Context(), a, request.Timeout+answerGrace, admin.Wait, request)
			if err != nil {
				return err
			}
			a.show(done, func(p *terminal.Printer) { p.Linef("All nodes have caught up.") })
			return nil
		},
	}
	durationFlag(cmd, &request.Timeout, "timeout", 30*time.Second, "give up after this long")
	return cmd
}

func (a *app) pauseCommand() *cobra.Command {
	return a.pauseOrResume(admin.Pause, "paused", &cobra.Command{
		Use:   "pause",
		Short: "Stop applying peers' changes on the node named by --node",
		Long: `Stop applying peers' changes on the node named by --node.

The command returns once apply has stopped. A pause lasts across restarts, and
needs neither the peer nor a leader. The peer keeps WAL until you resume.`,
	})
}

func (a *app) resumeCommand() *cobra.Command {
	return a.pauseOrResume(admin.Resume, "resumed", &cobra.Command{
		Use:   "resume",
		Short: "Apply peers' changes again on the node named by --node",
	})
}

func (a *app) pauseOrResume(endpoint admin.Endpoint[admin.PauseRequest, admin.PauseResponse], verb string, cmd *cobra.Command) *cobra.Command {
	var request admin.PauseRequest
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		links, err := call(cmd.Context(), a, shortCall, endpoint, request)
		if err != nil {
			return err
		}
		a.show(links, func(p *terminal.Printer) {
			if len(links.From) == 0 {
				p.Linef("Node %s has %s apply; it has no peers now.", links.Node, verb)
			} else {
				p.Linef("Node %s has %s apply from %s.", links.Node, verb, strings.Join(links.From, ", "))
			}
		})
		return nil
	}
	a.peerFlag(cmd, &request.From, "only the link from this `peer`")
	return cmd
}

// peerFlag adds --from, which names a member.
func (a *app) peerFlag(cmd *cobra.Command, target *string, usage string) {
	cmd.Flags().StringVar(target, "from", "", usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("from", a.completeNodes))
}
