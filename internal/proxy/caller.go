package proxy

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// caller finds out which process made a connection. On loopback all have one
// address, so it looks for the far socket among a process's open files.
type caller struct {
	conn  net.Conn
	since time.Time

	mu    sync.Mutex
	known map[int]bool
}

func (c *caller) is(pid int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.known[pid]; !ok {
		c.known[pid] = hasOpen(pid, farSocket(c.conn))
	}
	return c.known[pid]
}

// farSocket names the other end as /proc does, or is empty if that has closed.
func farSocket(conn net.Conn) string {
	port := func(address net.Addr) string { return fmt.Sprintf(":%04X", address.(*net.TCPAddr).Port) }
	far, near := port(conn.RemoteAddr()), port(conn.LocalAddr())
	table, _ := os.ReadFile("/proc/net/tcp")
	for line := range strings.Lines(string(table)) {
		if !strings.Contains(line, far) {
			continue
		}
		const local, remote, inode = 1, 2, 9
		if f := strings.Fields(line); len(f) > inode && strings.HasSuffix(f[local], far) && strings.HasSuffix(f[remote], near) {
			return "socket:[" + f[inode] + "]"
		}
	}
	return ""
}

func hasOpen(pid int, name string) bool {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, file := range files {
		if target, err := os.Readlink(file); err == nil && target == name {
			return true
		}
	}
	return false
}
