package pgoutput

import (
	"net"
	"sync/atomic"
	"time"
)

const (
	paceBuffer = 1 << 20
	pacePause  = 2 * time.Millisecond
)

// pacedConn reads a backlog in large pieces. The server sends each message by
// itself, and a reader that wakes for every one halves the speed of both. A
// Unix socket's buffer is too small to gain from that.
type pacedConn struct {
	net.Conn
	behind *atomic.Bool
	buffer []byte
	unread []byte
	short  bool
}

func pace(conn net.Conn, behind *atomic.Bool) net.Conn {
	if _, tcp := conn.(*net.TCPConn); !tcp {
		return conn
	}
	return &pacedConn{Conn: conn, behind: behind, buffer: make([]byte, paceBuffer)}
}

func (c *pacedConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		if c.short && c.behind.Load() {
			time.Sleep(pacePause)
		}
		n, err := c.Conn.Read(c.buffer)
		if n == 0 {
			return 0, err
		}
		c.unread, c.short = c.buffer[:n], n < paceBuffer/4
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}
