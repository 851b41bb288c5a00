package main

import (
	"github.com/spf13/cobra"

	"pgmm/internal/terminal"
)

func (a *app) consolePasswordCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "console-password",
		Short: "Print the password that opens row contents in the web console",
		Long: `Print the password that opens row contents in the web console.

It is derived from the cluster secret, is the same on every node, and gives no
right to administer the cluster.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			keys, err := a.keys()
			if err != nil {
				return err
			}
			a.show(map[string]string{"password": keys.ConsolePassword()}, func(p *terminal.Printer) { p.Linef("%s", keys.ConsolePassword()) })
			return nil
		},
	}
}
