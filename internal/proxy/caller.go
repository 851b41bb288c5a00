package proxy

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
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

func hasOpen(pid int, name string) bool {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, file := range files {
		if target, err := os.Readlink(file); err == nil && target == name {
			return true
		}
	}
	return false
}
