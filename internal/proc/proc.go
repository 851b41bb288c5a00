// Package proc runs child processes that end with their parent, and reserves
// loopback ports for them.
package proc

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Child is a running or ended process.
type Child struct {
	process *os.Process
	done    chan struct{}
	err     error
}

// Start runs cmd with its output appended to logFile. The child has its own
// process group, so that Ctrl-C leaves the order of stopping to the parent. On
// Linux it is sent onOrphan if the parent dies first.
func Start(cmd *exec.Cmd, logFile string, onOrphan syscall.Signal) (*Child, error) {
	log, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	signalOnOrphan(cmd.SysProcAttr, onOrphan)

	child := &Child{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The kernel ties the signal to the thread that forked, not to the process.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		child.process = cmd.Process
		started <- err
		if err == nil {
			child.err = cmd.Wait()
			close(child.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting %s: %w", cmd.Path, err)
	}
	return child, nil
}

// PID is the process id.
func (c *Child) PID() int { return c.process.Pid }

// Done is closed when the process has ended.
func (c *Child) Done() <-chan struct{} { return c.done }

// Running reports whether the process has not ended. A nil Child is not running.
func (c *Child) Running() bool {
	if c == nil {
		return false
	}
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

// Wait returns how the process ended.
func (c *Child) Wait() error {
	<-c.done
	return c.err
}

// Signal sends a signal, unless the process has ended.
func (c *Child) Signal(signal syscall.Signal) {
	_ = c.process.Signal(signal) // fails only when it has ended
}

// End sends a signal and reports whether the process ended in time.
func (c *Child) End(signal syscall.Signal, patience time.Duration) bool {
	c.Signal(signal)
	c.Signal(syscall.SIGCONT)
	select {
	case <-c.done:
		return true
	case <-time.After(patience):
		return false
	}
}

// Kill is kill -9, and returns once the process is gone.
func (c *Child) Kill() {
	c.Signal(syscall.SIGKILL)
	<-c.done
}

// Tail returns the last lines of a log file, for an error message.
func Tail(logFile string, count int) string {
	text, err := os.ReadFile(logFile)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
