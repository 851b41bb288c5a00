//go:build !linux

package proc

import (
	"context"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

func signalOnOrphan(*syscall.SysProcAttr, syscall.Signal) {}

// Children returns the ids of the process's own children.
func (c *Child) Children() []int {
	out, _ := exec.CommandContext(context.Background(), "pgrep", "-P", strconv.Itoa(c.PID())).Output() // fails when there are none
	var pids []int
	for field := range strings.FieldsSeq(string(out)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}
