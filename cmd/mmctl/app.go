package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"pgmm/internal/admin"
	"pgmm/internal/command"
	"pgmm/internal/config"
	"pgmm/internal/problem"
	"pgmm/internal/terminal"
	"pgmm/internal/transport"
)

const (
	// defaultStartGrace lets a script call mmctl right after starting mmnode.
	defaultStartGrace = 5 * time.Second
	// shortCall bounds a call that has little to do but may wait out an election.
	shortCall = time.Minute
	// unbounded is for a call whose work grows with the database.
	unbounded time.Duration = 0
)

// app is what every command shares. Results go to out; progress and warnings go to errOut.
type app struct {
	node       config.Address
	secretFile config.Path
	json, yes  bool

	out, errOut *terminal.Printer
	startGrace  time.Duration
	client      *admin.Client
}

// connectionFlags are the flags that a variable may set. --yes is not one.
func connectionFlags(cmd *cobra.Command) *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlag(cmd.Flag("node"))
	flags.AddFlag(cmd.Flag("secret-file"))
	return flags
}

// call makes one call to the node named by --node.
func call[Request, Response any](ctx context.Context, a *app, timeout time.Duration, endpoint admin.Endpoint[Request, Response], request Request) (Response, error) {
	if err := a.connect(); err != nil {
		return *new(Response), err
	}
	if timeout != unbounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	response, err := endpoint.Call(ctx, a.client, string(a.node), request)
	return response, explain(ctx, err)
}

// follow makes a streamed call to the node named by --node.
func follow[Request, Event any](ctx context.Context, a *app, stream admin.Stream[Request, Event], request Request, receive func(Event) error) error {
	if err := a.connect(); err != nil {
		return err
	}
	return explain(ctx, stream.Call(ctx, a.client, string(a.node), request, receive))
}

func (a *app) keys() (*transport.Keys, error) {
	secrets, err := config.Secrets(a.secretFile)
	if a.secretFile == "" && os.Getenv(config.SecretVariable) == "" {
		return nil, command.Usage(err)
	} else if err != nil {
		return nil, err
	}
	return transport.NewKeys(secrets...)
}

func (a *app) connect() error {
	if a.client != nil {
		return nil
	}
	keys, err := a.keys()
	if err != nil {
		return err
	}
	giveUp := time.Now().Add(a.startGrace)
	a.client = admin.NewClient(func(ctx context.Context, address string) (net.Conn, error) {
		for {
			conn, err := keys.Dial(ctx, address, transport.Admin)
			if !errors.Is(err, syscall.ECONNREFUSED) || time.Now().After(giveUp) || !sleep(ctx, 50*time.Millisecond) {
				return conn, err
			}
		}
	})
	return nil
}

// explain says what to do about a call that got no answer.
func explain(ctx context.Context, err error) error {
	var silent *admin.NoAnswerError
	switch {
	case !errors.As(err, &silent):
		return err
	case errors.Is(ctx.Err(), context.Canceled):
		return &problem.Problem{What: "interrupted", Why: "the node may carry on with what it began; `mmctl status` shows where it stands"}
	case errors.Is(err, transport.ErrWrongSecret):
		return &problem.Problem{What: err.Error(), Fix: "give mmctl the node's secret, through --secret-file or MM_SECRET"}
	case silent.Sent:
		return &problem.Problem{What: err.Error(), Why: "the command may or may not have taken effect", Fix: "check that mmnode runs, then look at `mmctl status`"}
	}
	return &problem.Problem{What: err.Error(), Fix: "start mmnode there, or name another node with --node or MM_NODE"}
}

// show prints a command's result, as JSON or through text.
func (a *app) show(result any, text func(*terminal.Printer)) {
	if a.json {
		a.out.JSON(result)
	} else {
		text(a.out)
	}
}

// confirm asks before a destructive step, given as in "remove node c".
func (a *app) confirm(ctx context.Context, step string) error {
	if a.yes {
		return nil
	}
	if !terminal.Interactive(os.Stdin) || !terminal.Interactive(os.Stderr) {
		return command.Usage(&problem.Problem{What: "this would " + step + ", and there is no terminal to ask on", Fix: "add --yes"})
	}
	fmt.Fprintf(os.Stderr, "This will %s. Go on? [y/N] ", terminal.Escape(step))
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // no answer is no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-answer:
		if line == "y" || line == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was changed")
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// durationFlag adds a flag that also takes days.
func durationFlag(cmd *cobra.Command, target *time.Duration, name string, value time.Duration, usage string) {
	*target = value
	cmd.Flags().Var((*config.Duration)(target), name, usage)
}
