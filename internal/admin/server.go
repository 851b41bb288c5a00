package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"pgmm/internal/problem"
)

const (
	// idleTimeout also covers the wait for a connection's first request: a client
	// keeps one that it has not used yet for as long as any other.
	idleTimeout = time.Minute
	// timeoutHeader says how long the caller will wait. The handler gets a
	// little less, so that its own account of a timeout reaches the caller.
	timeoutHeader = "Mm-Timeout"
)

var errTooLarge = &problem.Problem{
	What: fmt.Sprintf("the request is larger than %d MB", MaxRequestBytes>>20),
	Fix:  "send it in smaller parts",
}

// A handler reads the request, may send events, and returns the result.
type handler func(ctx context.Context, body []byte, send func(event any) error) (any, error)

// Server answers calls. Give it every handler before Serve.
type Server struct {
	log      *slog.Logger
	handlers map[string]handler
}

// NewServer makes a server with no endpoints.
func NewServer(log *slog.Logger) *Server {
	return &Server{log: log, handlers: map[string]handler{}}
}

// Handle has the server answer the endpoint. The context ends when the caller
// goes away. Every problem inside an error reaches the caller whole.
func (e Endpoint[Request, Response]) Handle(s *Server, answer func(context.Context, Request) (Response, error)) {
	s.add(string(e), func(ctx context.Context, body []byte, _ func(any) error) (any, error) {
		request, err := decodeRequest[Request](body)
		if err != nil {
			return nil, err
		}
		return answer(ctx, request)
	})
}

// Handle has the server answer the stream. Any goroutine may call send until answer returns.
func (e Stream[Request, Event]) Handle(s *Server, answer func(ctx context.Context, request Request, send func(Event) error) error) {
	s.add(string(e), func(ctx context.Context, body []byte, send func(any) error) (any, error) {
		request, err := decodeRequest[Request](body)
		if err != nil {
			return nil, err
		}
		return None{}, answer(ctx, request, func(event Event) error { return send(event) })
	})
}

func (s *Server) add(name string, h handler) {
	if s.handlers[name] != nil {
		panic("admin: two handlers for " + name)
	}
	s.handlers[name] = h
}

// Serve answers calls until ctx ends, then closes the listener, which must
// yield authenticated connections only.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:           http.HandlerFunc(s.answer),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: idleTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close()
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s *Server) answer(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/x-ndjson")
	var writing sync.Mutex
	write := func(f frame) error {
		writing.Lock()
		defer writing.Unlock()
		if err := json.NewEncoder(w).Encode(f); err != nil {
			return err
		}
		return http.NewResponseController(w).Flush()
	}
	result, err := s.run(w, r, func(event any) error {
		raw, err := json.Marshal(event)
		if err != nil {
			return err
		}
		return write(frame{Event: raw})
	})
	var last frame
	if err == nil {
		last.Result, err = json.Marshal(result)
	}
	last.Problems = problem.All(err)
	if err := write(last); err != nil {
		s.log.Debug("a caller left before its answer", "call", r.URL.Path, "error", err)
	}
}

func (s *Server) run(w http.ResponseWriter, r *http.Request, send func(any) error) (any, error) {
	name, sameVersion := strings.CutPrefix(r.URL.Path, pathPrefix)
	h := s.handlers[name]
	if !sameVersion || h == nil || r.Method != http.MethodPost {
		return nil, &problem.Problem{
			What: fmt.Sprintf("this node does not know the call %q", r.URL.Path),
			Why:  fmt.Sprintf("it speaks version %d of the admin protocol", Version),
			Fix:  "use mmctl and mmnode of the same release",
		}
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxRequestBytes))
	var tooLarge *http.MaxBytesError
	if errors.As(err, &tooLarge) {
		return nil, errTooLarge
	} else if err != nil {
		return nil, err
	}
	ctx := r.Context()
	if patience, err := time.ParseDuration(r.Header.Get(timeoutHeader)); err == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience-min(patience/10, time.Second))
		defer cancel()
	}
	return h(ctx, body, send)
}

func decodeRequest[Request any](body []byte) (Request, error) {
	var request Request
	if err := json.Unmarshal(body, &request); err != nil {
		return request, fmt.Errorf("the request cannot be read: %w", err)
	}
	return request, nil
}
