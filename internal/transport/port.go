package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"
)

// Strangers have a limit of their own, so they cannot use up the members' connections.
const (
	maxHandshakes  = 256
	maxConnections = 1024
	acceptPause    = 50 * time.Millisecond
	// handOverPatience is short, as a node in no cluster serves no raft.
	handOverPatience = 500 * time.Millisecond
	refusalLogGap    = 10 * time.Second
)

// Port is a listening socket that hands each authenticated connection to the
// listener of its protocol.
type Port struct {
	socket    net.Listener
	keys      *Keys
	log       *slog.Logger
	listeners map[Protocol]*listener

	handshakes, connections chan struct{} // one token each
	stop                    context.CancelFunc
	running                 sync.WaitGroup

	mu          sync.Mutex
	lastRefusal time.Time
}

// Listen opens the port. It stays open until Close.
func Listen(ctx context.Context, address string, keys *Keys, log *slog.Logger) (*Port, error) {
	socket, err := (&net.ListenConfig{KeepAliveConfig: keepAlive}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	p := &Port{
		socket: socket, keys: keys, log: log, stop: stop,
		listeners:   map[Protocol]*listener{},
		handshakes:  make(chan struct{}, maxHandshakes),
		connections: make(chan struct{}, maxConnections),
	}
	for _, protocol := range protocols {
		p.listeners[protocol] = &listener{address: socket.Addr(), conns: make(chan net.Conn), closed: ctx.Done(), patience: handOverPatience}
	}
	p.listeners[Admin].patience = handshakeTimeout // a node that is starting will get to it
	p.running.Go(func() { p.accept(ctx) })
	return p, nil
}

// Addr is the address that the port is bound to.
func (p *Port) Addr() net.Addr { return p.socket.Addr() }

// Listener returns a listener for one protocol's connections, for a plain
// server such as http.Server.Serve. Closing it leaves the port open.
func (p *Port) Listener(protocol Protocol) net.Listener {
	l := *p.listeners[protocol]
	done := make(chan struct{})
	l.done, l.close = done, sync.OnceFunc(func() { close(done) })
	return &l
}

// Close stops accepting. Connections already handed over stay open.
func (p *Port) Close() error {
	p.stop()
	err := p.socket.Close()
	p.running.Wait()
	return err
}

func (p *Port) accept(ctx context.Context) {
	for {
		raw, err := p.socket.Accept()
		if ctx.Err() != nil {
			if err == nil {
				_ = raw.Close()
			}
			return
		}
		switch {
		case err != nil:
			p.refused(p.Addr(), err.Error())
			time.Sleep(acceptPause) // most likely out of file descriptors
		case take(p.handshakes):
			p.running.Go(func() { p.admit(ctx, raw) })
		default:
			p.refused(raw.RemoteAddr(), "too many handshakes at once")
			_ = raw.Close()
		}
	}
}

func (p *Port) admit(ctx context.Context, raw net.Conn) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secure := tls.Server(raw, p.keys.ring.Load().config(protocols...))
	err := secure.HandshakeContext(ctx)
	<-p.handshakes
	target := p.listeners[Protocol(secure.ConnectionState().NegotiatedProtocol)]
	reason := ""
	switch {
	case errors.Is(err, io.EOF): // a check that the port is open
		_ = raw.Close()
		return
	case err != nil:
		reason = err.Error()
	case target == nil:
		reason = "no protocol named"
	case !take(p.connections):
		reason = "too many connections"
	}
	if reason != "" {
		p.refused(raw.RemoteAddr(), reason)
		_ = raw.Close()
		return
	}
	conn := &acceptedConn{Conn: secure, keys: p.keys, state: secure.ConnectionState(), release: sync.OnceFunc(func() { <-p.connections })}
	select {
	case target.conns <- conn:
	case <-time.After(target.patience):
		_ = conn.Close()
	case <-ctx.Done():
		_ = conn.Close()
	}
}

// refused logs sparingly, so that a port scan cannot fill the disk.
func (p *Port) refused(from net.Addr, reason string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.lastRefusal) >= refusalLogGap {
		p.lastRefusal = time.Now()
		p.log.Warn("refused a connection", "from", from.String(), "reason", reason)
	}
}

func take(tokens chan<- struct{}) bool {
	select {
	case tokens <- struct{}{}:
		return true
	default:
		return false
	}
}

type acceptedConn struct {
	net.Conn
	keys    *Keys
	state   tls.ConnectionState
	release func()
}

// Read hears no more from a client whose secret has since been dropped.
func (c *acceptedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if refusal := c.keys.ring.Load().verify(c.state); refusal != nil {
		return 0, refusal
	}
	return n, err
}

func (c *acceptedConn) Close() error {
	c.release()
	return c.Conn.Close()
}

type listener struct {
	address      net.Addr
	conns        chan net.Conn
	closed, done <-chan struct{} // the port; this listener
	close        func()
	patience     time.Duration
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
	case <-l.done:
	}
	return nil, net.ErrClosed
}

func (l *listener) Close() error {
	l.close()
	return nil
}

func (l *listener) Addr() net.Addr { return l.address }
