package proc

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

func signalOnOrphan(attr *syscall.SysProcAttr, signal syscall.Signal) { attr.Pdeathsig = signal }

// Children returns the ids of the process's own children.
func (c *Child) Children() []int {
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	parent := fmt.Sprintf("\nPPid:\t%d\n", c.PID())
	var pids []int
	for _, file := range files {
		status, _ := os.ReadFile(file) // a process may end at any time
		if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(file))); err == nil && strings.Contains(string(status), parent) {
			pids = append(pids, pid)
		}
	}
	return pids
}
