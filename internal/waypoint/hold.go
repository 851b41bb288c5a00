//go:build waypoints

package waypoint

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
)

// Reach sends the process id and the step's name, and waits until the test hangs up.
func Reach(name ...string) {
	socket := os.Getenv(Variable)
	if socket == "" {
		return
	}
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return // the test has ended
	}
	defer conn.Close()
	fmt.Fprintln(conn, os.Getpid(), strings.Join(name, " "))
	_, _ = io.Copy(io.Discard, conn)
}
