package pgoutput

import (
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	paceBuffer = 1 << 20
	pacePause  = 10 * time.Millisecond
	// nearWindow is the receive buffer that Linux starts with. Asking for it
	// keeps it from growing; a smaller one drops packets and stalls.
	nearWindow = 64 << 10
	// nearRoundTrip is the longest at which that window still passes 100 MB/s.
	nearRoundTrip = 500 * time.Microsecond
)

// pacedConn reads a backlog in large pieces. The server sends each message by
// itself, which to a near peer costs more than decoding it, unless our window
// is full: then its kernel joins them. A far peer's does so anyway, and a Unix
// socket's buffer is too small to gain from this.
type pacedConn struct {
	net.Conn
	socket syscall.RawConn
	behind *atomic.Bool
	buffer []byte
	unread []byte
	short  bool
}

func pace(conn net.Conn, behind *atomic.Bool) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	socket, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	c := &pacedConn{Conn: conn, socket: socket, behind: behind, buffer: make([]byte, paceBuffer)}
	if trip, known := roundTrip(socket); known && trip < nearRoundTrip {
		c.set(syscall.SO_RCVBUF, nearWindow)
	}
	return c
}

func (c *pacedConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		if c.short && c.behind.Load() {
			c.pause()
		}
		n, err := c.Conn.Read(c.buffer)
		if n == 0 {
			return 0, err
		}
		c.unread, c.short = c.buffer[:n], n < nearWindow/4
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// pause lets data gather. The low-water mark keeps each packet from waking Go's poller meanwhile.
func (c *pacedConn) pause() {
	c.set(syscall.SO_RCVLOWAT, paceBuffer)
	time.Sleep(pacePause)
	c.set(syscall.SO_RCVLOWAT, 1)
}

func (c *pacedConn) set(option, bytes int) {
	_ = c.socket.Control(func(fd uintptr) { // a failure costs only speed
		_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, option, bytes)
	})
}
