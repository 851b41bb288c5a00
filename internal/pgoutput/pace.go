package pgoutput

import (
	"net"
	"sync/atomic"
	"syscall"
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
	return &pacedConn{Conn: conn, socket: socket, behind: behind, buffer: make([]byte, paceBuffer)}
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
		c.unread, c.short = c.buffer[:n], n < paceBuffer/4
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// pause lets data gather. The low-water mark keeps each packet from waking Go's poller meanwhile.
func (c *pacedConn) pause() {
	c.setLowWater(paceBuffer)
	time.Sleep(pacePause)
	c.setLowWater(1)
}

func (c *pacedConn) setLowWater(bytes int) {
	_ = c.socket.Control(func(fd uintptr) { // a failure costs only speed
		_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes)
	})
}
