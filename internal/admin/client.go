package admin

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"pgmm/internal/problem"
)

// DialFunc opens an authenticated connection to a node's admin API.
type DialFunc func(ctx context.Context, address string) (net.Conn, error)

// Client calls any number of nodes, and keeps its connections for the next call.
type Client struct{ http *http.Client }

// NewClient makes a client. Calls end with their context and have no other timeout.
func NewClient(dial DialFunc) *Client {
	return &Client{http: &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			conn, err := dial(ctx, address)
			if err != nil {
				return nil, &NoAnswerError{Address: address, Err: err}
			}
			return conn, nil
		},
		DisableCompression:  true,
		MaxIdleConnsPerHost: 4,
		IdleConnTimeout:     idleTimeout / 2,
	}}}
}

// Close closes the connections that no call is using.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// NoAnswerError is a call that the node did not answer. Any other error from a
// call is the node's own answer.
type NoAnswerError struct {
	Address string
	// Sent is true if the node may have acted on the request.
	Sent bool
	Err  error
}

func (e *NoAnswerError) Error() string {
	if e.Sent {
		return fmt.Sprintf("no answer from the node at %s: %v", e.Address, e.Err)
	}
	return fmt.Sprintf("cannot reach the node at %s: %v", e.Address, e.Err)
}

func (e *NoAnswerError) Unwrap() error { return e.Err }

// Call sends the request to the node at address.
func (e Endpoint[Request, Response]) Call(ctx context.Context, c *Client, address string, request Request) (Response, error) {
	var response Response
	result, err := c.call(ctx, address, string(e), request, func(json.RawMessage) error { return nil })
	if err != nil {
		return response, err
	}
	return response, decodeAnswer(result, &response)
}

// Call sends the request and hands each event to receive, until the node is
// done or receive fails.
func (s Stream[Request, Event]) Call(ctx context.Context, c *Client, address string, request Request, receive func(Event) error) error {
	_, err := c.call(ctx, address, string(s), request, func(raw json.RawMessage) error {
		var event Event
		if err := decodeAnswer(raw, &event); err != nil {
			return err
		}
		return receive(event)
	})
	return err
}

func (c *Client) call(ctx context.Context, address, name string, request any, receive func(json.RawMessage) error) (json.RawMessage, error) {
	body, err := c.post(ctx, address, name, request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxFrameBytes)
	for lines.Scan() {
		var f frame
		if err := json.Unmarshal(lines.Bytes(), &f); err != nil {
			return nil, &NoAnswerError{Address: address, Sent: true, Err: errors.Join(err, lines.Err())}
		}
		if f.Event == nil {
			lines.Scan() // reaching the end lets the connection be used again
			return f.Result, problem.Join(f.Problems)
		}
		if err := receive(f.Event); err != nil {
			return nil, err
		}
	}
	if err = lines.Err(); err == nil {
		err = io.ErrUnexpectedEOF
	}
	return nil, &NoAnswerError{Address: address, Sent: true, Err: err}
}

func (c *Client) post(ctx context.Context, address, name string, request any) (io.ReadCloser, error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, fmt.Errorf("%q is not an address of the form HOST:PORT", address)
	}
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	if len(body) > MaxRequestBytes {
		return nil, errTooLarge
	}
	target := url.URL{Scheme: "http", Host: address, Path: pathPrefix + name}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("%q is not an address of the form HOST:PORT", address)
	}
	post.Header.Set("Content-Type", "application/json")
	if deadline, ok := ctx.Deadline(); ok {
		post.Header.Set(timeoutHeader, time.Until(deadline).String())
	}
	response, err := c.http.Do(post)
	if err == nil {
		return response.Body, nil
	}
	var notSent *NoAnswerError
	if errors.As(err, &notSent) {
		return nil, notSent
	}
	return nil, &NoAnswerError{Address: address, Sent: true, Err: errors.Unwrap(err)}
}

func decodeAnswer(raw json.RawMessage, into any) error {
	if err := json.Unmarshal(raw, into); err != nil {
		return fmt.Errorf("the node's answer cannot be read: %w", err)
	}
	return nil
}
