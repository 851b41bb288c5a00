// Package proxy relays loopback TCP connections over a link that can be slow,
// silent or broken, for the benchmark and the fault tests.
package proxy

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"

	"pgmm/internal/proc"
)

const (
	chunkBytes = 64 << 10
	// chunksInFlight bounds what a slow link holds, as a TCP window does.
	chunksInFlight = 4096
)

// Fault is what is wrong with a link. The zero value is a good link.
type Fault struct {
	Delay time.Duration // added in each direction
	// HoldRequests and HoldReplies stop bytes to and from the target, and close nothing.
	HoldRequests, HoldReplies bool
	// Refuse closes every connection, old and new.
	Refuse bool
}

// Proxy listens on a port of its own for one target.
type Proxy struct {
	port     *proc.Port
	listener net.Listener
	relays   sync.WaitGroup

	mu      sync.Mutex
	fault   Fault
	changed chan struct{}
}

// Start relays to a port of 127.0.0.1 until Close.
func Start(ctx context.Context, targetPort int) (*Proxy, error) {
	port, err := proc.ReservePort(0)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", port.Address())
	if err != nil {
		port.Release()
		return nil, err
	}
	p := &Proxy{port: port, listener: listener, changed: make(chan struct{})}
	p.relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.relays.Go(func() { p.relay(client, targetPort) })
		}
	})
	return p, nil
}

// Address is where clients connect.
func (p *Proxy) Address() string { return p.port.Address() }

// Set changes the link, also for open connections.
func (p *Proxy) Set(fault Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault = fault
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *Proxy) state() (Fault, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.fault, p.changed
}

// Close ends all connections.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Set(Fault{Refuse: true})
	p.relays.Wait()
	p.port.Release()
}

// await returns once the link's state suits, or false if ctx ends first.
func (p *Proxy) await(ctx context.Context, suits func(Fault) bool) bool {
	for {
		fault, changed := p.state()
		if suits(fault) {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

func (p *Proxy) relay(client net.Conn, targetPort int) {
	defer client.Close()
	if fault, _ := p.state(); fault.Refuse {
		return
	}
	target, err := net.DialTCP("tcp4", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: targetPort})
	if err != nil {
		return
	}
	defer target.Close()
	ctx, end := context.WithCancel(context.Background())
	defer end()
	p.relays.Go(func() { defer end(); p.carry(ctx, client, target, func(f Fault) bool { return !f.HoldRequests }) })
	p.relays.Go(func() { defer end(); p.carry(ctx, target, client, func(f Fault) bool { return !f.HoldReplies }) })
	p.await(ctx, func(f Fault) bool { return f.Refuse })
}

// carry copies one direction. A held link also holds the news that its end has closed.
func (p *Proxy) carry(ctx context.Context, from, to net.Conn, open func(Fault) bool) {
	type chunk struct {
		bytes []byte
		due   time.Time
		last  bool
	}
	chunks := make(chan chunk, chunksInFlight)
	p.relays.Go(func() {
		buffer := make([]byte, chunkBytes)
		for last := false; !last; {
			n, err := from.Read(buffer)
			last = err != nil
			fault, _ := p.state()
			select {
			case chunks <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(fault.Delay), last}:
			case <-ctx.Done():
				return
			}
		}
	})
	for {
		select {
		case <-ctx.Done():
			return
		case c := <-chunks:
			time.Sleep(time.Until(c.due))
			if !p.await(ctx, open) {
				return
			}
			if _, err := to.Write(c.bytes); err != nil || c.last {
				return
			}
		}
	}
}
