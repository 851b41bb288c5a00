package transport

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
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
	dialer := tls.Dialer{
		NetDialer: &net.Dialer{Timeout: handshakeTimeout, KeepAliveConfig: keepAlive},
		Config:    k.config(protocol),
	}
	return dialer.DialContext(ctx, "tcp", address)
}

// HTTPClient returns a client for the admin API. Its URLs read
// http://HOST:PORT/..., since TLS lies below HTTP. It uses no proxy, follows no
// redirect and has no timeout of its own.
func (k *Keys) HTTPClient() *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
				return k.Dial(ctx, address, Admin)
			},
			MaxIdleConnsPerHost: 4,
			IdleConnTimeout:     30 * time.Second,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}
