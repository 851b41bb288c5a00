// Command demo is `make demo`: three real nodes, a conflict, and how it ends.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"pgmm/internal/devcluster"
	"pgmm/internal/proc"
)

func main() {
	bin := flag.String("bin", "bin", "the folder that holds mmnode and mmctl")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, release := proc.UntilHangup(ctx)
	err := run(ctx, *bin)
	release()
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, bin string) (err error) {
	trial, err := devcluster.StartTrial(ctx, devcluster.TrialOptions{Programs: devcluster.ProgramsIn(bin), Progress: os.Stdout})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, trial.Close()) }()
	a, b, c := trial.Nodes[0], trial.Nodes[1], trial.Nodes[2]
	const stock = "SELECT * FROM stock ORDER BY item"

	for _, step := range []step{
		say("Three PostgreSQL servers, each with an mmnode beside it."),
		ctl(a, "status"),

		say("Create a table on one node, and write to it on all three."),
		sql(a, "CREATE TABLE stock (item text PRIMARY KEY, price numeric NOT NULL)"),
		ctl(a, "wait"),
		sql(a, "INSERT INTO stock VALUES ('apple', 0.50)"),
		sql(b, "INSERT INTO stock VALUES ('bread', 2.20)"),
		sql(c, "INSERT INTO stock VALUES ('cheese', 6.00)"),
		ctl(a, "wait"),
		sql(a, stock),

		say("Cut a and b off from each other, and change the same row on both."),
		ctl(a, "pause", "--from", b.Name),
		ctl(b, "pause", "--from", a.Name),
		sql(a, "UPDATE stock SET price = 0.55 WHERE item = 'apple'"),
		sql(b, "UPDATE stock SET price = 0.60 WHERE item = 'apple'"),

		say("Reconnect them. The later write wins on every node, and the other is kept."),
		ctl(a, "resume"),
		ctl(b, "resume"),
		ctl(a, "wait"),
		ctl(c, "conflicts"),
		sql(a, stock),
		sql(b, stock),
		sql(c, stock),
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if err := errors.Join(devcluster.CompareRows(ctx, a.DSN, b.DSN), devcluster.CompareRows(ctx, a.DSN, c.DSN)); err != nil {
		return err
	}
	fmt.Printf("\nAll three nodes hold the same rows. For a cluster that keeps running: %s dev\n", trial.MMCtl)
	return nil
}

type step func(context.Context) error

func say(text string) step {
	return func(context.Context) error {
		fmt.Printf("\n== %s\n\n", text)
		return nil
	}
}

func ctl(node *devcluster.Node, args ...string) step {
	return func(ctx context.Context) error {
		return show(fmt.Sprintf("%s$ mmctl %s", node.Name, strings.Join(args, " ")), node.Command(ctx, args...))
	}
}

func sql(node *devcluster.Node, statement string) step {
	return func(ctx context.Context) error {
		psql := exec.CommandContext(ctx, node.Server.Program("psql"), "--no-psqlrc", "--quiet", "--pset=pager=off", "--pset=footer=off", "--command", statement, node.PrintableDSN())
		psql.Env = devcluster.CleanEnv()
		return show(fmt.Sprintf("%s=# %s;", node.Name, statement), psql)
	}
}

func show(prompt string, cmd *exec.Cmd) error {
	fmt.Println(prompt)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", prompt, err)
	}
	return nil
}
