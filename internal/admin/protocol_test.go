package admin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"pgmm/internal/problem"
)

const (
	echo  Endpoint[string, string] = "echo"
	count Stream[int, int]         = "count"
)

func serve(t *testing.T, register func(*Server)) (*Client, string) {
	t.Helper()
	server := NewServer(slog.New(slog.DiscardHandler))
	register(server)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- server.Serve(t.Context(), listener) }()
	client := NewClient(func(ctx context.Context, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	})
	t.Cleanup(func() {
		client.Close()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return client, listener.Addr().String()
}

func TestProblemsArriveWhole(t *testing.T) {
	client, address := serve(t, func(s *Server) {
		echo.Handle(s, func(_ context.Context, text string) (string, error) {
			if text != "fail" {
				return text, nil
			}
			return "", fmt.Errorf("cannot join: %w", problem.Join([]problem.Problem{{What: "a", Why: "b", Fix: "c"}, {What: "d"}}))
		})
	})
	if got, err := echo.Call(t.Context(), client, address, "one\ntwo"); got != "one\ntwo" || err != nil {
		t.Errorf("echo = %q, %v", got, err)
	}
	_, err := echo.Call(t.Context(), client, address, "fail")
	want := []problem.Problem{{What: "cannot join: a", Why: "b", Fix: "c"}, {What: "cannot join: d"}}
	if got := problem.All(err); !slices.Equal(got, want) {
		t.Errorf("problems = %+v, want %+v", got, want)
	}
}

func TestBadCallsAreRefused(t *testing.T) {
	client, address := serve(t, func(s *Server) {
		echo.Handle(s, func(_ context.Context, text string) (string, error) { return text, nil })
	})
	_, unknown := Endpoint[None, None]("later").Call(t.Context(), client, address, None{})
	_, large := echo.Call(t.Context(), client, address, strings.Repeat("x", MaxRequestBytes))
	_, mistyped := Endpoint[int, string](echo).Call(t.Context(), client, address, 1)
	_, portless := echo.Call(t.Context(), client, "localhost", "")
	for want, err := range map[string]error{"same release": unknown, "larger than": large, "cannot be read": mistyped, "HOST:PORT": portless} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want one with %q", err, want)
		}
	}
}

func TestStreamThatBreaksOffIsNoSuccess(t *testing.T) {
	client, address := serve(t, func(s *Server) {
		count.Handle(s, func(_ context.Context, n int, send func(int) error) error {
			for i := range n {
				if err := send(i); err != nil {
					return err
				}
			}
			if n == 2 {
				panic(http.ErrAbortHandler)
			}
			return nil
		})
	})
	var got []int
	collect := func(i int) error { got = append(got, i); return nil }
	if err := count.Call(t.Context(), client, address, 3, collect); err != nil || !slices.Equal(got, []int{0, 1, 2}) {
		t.Errorf("events = %v, %v", got, err)
	}
	var noAnswer *NoAnswerError
	if err := count.Call(t.Context(), client, address, 2, collect); !errors.As(err, &noAnswer) || !noAnswer.Sent {
		t.Errorf("error = %v, want no answer to a request that was sent", err)
	}
}

func TestHandlerExplainsItsOwnTimeout(t *testing.T) {
	client, address := serve(t, func(s *Server) {
		echo.Handle(s, func(ctx context.Context, _ string) (string, error) {
			deadline, _ := ctx.Deadline()
			return time.Until(deadline).String(), nil
		})
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	got, err := echo.Call(ctx, client, address, "")
	if left, _ := time.ParseDuration(got); err != nil || left <= 0 || left > 59*time.Second {
		t.Errorf("the handler had %s (%v), want a second less than its caller", got, err)
	}
}
