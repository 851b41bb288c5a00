package node

import (
	"context"
	"fmt"

	"pgmm/internal/problem"
)

// dataMember is member, for a call that needs the node's database.
func (n *node) dataMember() (*member, error) {
	m, err := n.member()
	switch {
	case err != nil:
		return nil, err
	case m.self(m.group.State()).Witness:
		return nil, &problem.Problem{What: fmt.Sprintf("node %q is a witness, and has no database", m.cfg.Name), Fix: "name another node with --node"}
	case !m.attached.Load():
		return nil, fmt.Errorf("node %q: %w", m.cfg.Name, m.detached())
	}
	return m, nil
}

// withData makes a handler for a call that needs the node's database.
func withData[Request, Response any](n *node, answer func(*member, context.Context, Request) (Response, error)) func(context.Context, Request) (Response, error) {
	return func(ctx context.Context, request Request) (none Response, _ error) {
		m, err := n.dataMember()
		if err != nil {
			return none, err
		}
		return answer(m, ctx, request)
	}
}

// streamWithData is withData for a stream.
func streamWithData[Request, Event any](n *node, answer func(*member, context.Context, Request, func(Event) error) error) func(context.Context, Request, func(Event) error) error {
	return func(ctx context.Context, request Request, send func(Event) error) error {
		m, err := n.dataMember()
		if err != nil {
			return err
		}
		return answer(m, ctx, request, send)
	}
}
