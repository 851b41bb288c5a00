package transport

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"net"
	"time"
)

// Protocol is what a connection speaks once it is authenticated.
type Protocol string

// The protocols of the port. Each name carries its version.
const (
	Admin   Protocol = "pgmm-admin/1"   // HTTP/1.1
	Raft    Protocol = "pgmm-raft/1"    // raft's own RPCs
	Forward Protocol = "pgmm-forward/1" // requests to the raft leader
)

var protocols = []Protocol{Admin, Raft, Forward}

const handshakeTimeout = 5 * time.Second

// keepAlive finds a peer that went silent without closing.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 3}

// Dial connects to a node. With a wrong secret the error wraps ErrWrongSecret.
func (k *Keys) Dial(ctx context.Context, address string, protocol Protocol) (net.Conn, error) {
	ring := k.ring.Load()
	dialer := tls.Dialer{
		NetDialer: &net.Dialer{Timeout: handshakeTimeout, KeepAliveConfig: keepAlive},
		Config:    ring.config(protocol),
	}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return &dialedConn{Conn: conn, keys: k, shown: ring.accepted[0]}, nil
}

// dialedConn sends nothing once the secret it showed is being retired, so that
// its user dials again before the other end would drop a request.
type dialedConn struct {
	net.Conn
	keys  *Keys
	shown ed25519.PublicKey
}

func (c *dialedConn) Write(p []byte) (int, error) {
	if !c.shown.Equal(c.keys.ring.Load().accepted[0]) {
		return 0, ErrWrongSecret
	}
	return c.Conn.Write(p)
}
