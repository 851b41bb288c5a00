package pgoutput

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// roundTrip returns the kernel's estimate for a TCP connection.
func roundTrip(socket syscall.RawConn) (trip time.Duration, known bool) {
	_ = socket.Control(func(fd uintptr) { // on failure it stays unknown
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			trip, known = time.Duration(info.Rtt)*time.Microsecond, true
		}
	})
	return trip, known
}
