package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// ticksPerSecond is USER_HZ, the same on every Linux.
const ticksPerSecond = 100

// profilerStart is how long a profiler gets to start, as it has no way to say that it has.
const profilerStart = time.Second

// readWALFiles brings a server's WAL files into the kernel's cache. Writing to one that has left it
// takes memory in larger pieces than touchMemory frees.
const readWALFiles = `SELECT count(pg_read_binary_file('pg_wal/' || name, 0, size, true)) FROM pg_ls_waldir()`

// touchMemory writes to more memory than most runs need, and frees it. A VM may
// get its pages from the host only on first use, at seconds for each gigabyte,
// which would fall on whichever system happened to need new ones.
//
// It keeps a page in each megabyte until release. Two seconds after larger pieces
// are freed, the VM would hand them back, and its disk stall meanwhile.
func touchMemory() (release func(), err error) {
	const piece = 1 << 20
	memory, err := unix.Mmap(-1, 0, 2048*piece, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return func() {}, err
	}
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	for i := 0; err == nil && i < len(memory); i += piece {
		err = unix.Madvise(memory[i+os.Getpagesize():i+piece], unix.MADV_DONTNEED)
	}
	return func() { _ = unix.Munmap(memory) }, err // it fails only for what is not mapped
}

// notePeakMemory adds the most memory that any mmnode has held, where /proc tells.
func (r *rig) notePeakMemory(values figures) error {
	if r.kind != pgmm || runtime.GOOS != "linux" {
		return nil
	}
	for _, node := range r.nodes {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", node.Process().PID()))
		if err != nil {
			return err
		}
		var kB float64
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		if _, err := fmt.Sscan(rest, &kB); err != nil {
			return fmt.Errorf("reading mmnode's peak memory: %w", err)
		}
		values[peakMB] = max(values[peakMB], kB/1024)
	}
	return nil
}

// watch adds a step's time, and the CPU time of all servers and nodes where /proc tells.
func (r *rig) watch(ctx context.Context, values figures, step func() error) (err error) {
	if len(r.profiler) > 0 {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		profiler := exec.CommandContext(ctx, r.profiler[0], r.profiler[1:]...) //nolint:gosec // the user's own command
		profiler.Stdout, profiler.Stderr = os.Stderr, os.Stderr
		profiler.Cancel = func() error { return profiler.Process.Signal(os.Interrupt) }
		if err := profiler.Start(); err != nil {
			return err
		}
		defer func() { stop(); _ = profiler.Wait() }() // it was interrupted, and has said what else went wrong
		time.Sleep(profilerStart)
	}
	nodesBefore, before, errBefore := r.cpuSeconds()
	values[seconds], err = timed(step)
	if nodesAfter, after, errAfter := r.cpuSeconds(); errBefore == nil && errAfter == nil {
		values[cpuTime] = after - before
		values[serverCPU] = values[cpuTime] - (nodesAfter - nodesBefore)
	}
	return err
}

// cpuSeconds is what the mmnodes have used, and what they and their servers have.
func (r *rig) cpuSeconds() (mmnodes, all float64, err error) {
	for _, node := range r.nodes {
		postmaster := node.Server.Process()
		for i, pid := range append([]int{postmaster.PID()}, postmaster.Children()...) {
			used, err := processSeconds(pid)
			if err != nil && (i == 0 || !errors.Is(err, fs.ErrNotExist)) { // a backend may have ended
				return 0, 0, err
			}
			all += used
		}
		if r.kind == pgmm {
			used, err := processSeconds(node.Process().PID())
			if err != nil {
				return 0, 0, err
			}
			mmnodes, all = mmnodes+used, all+used
		}
	}
	return mmnodes, all, nil
}

// processSeconds counts the process's ended children too.
func processSeconds(pid int) (float64, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	afterName := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	total := 0.0
	for _, field := range afterName[11:15] { // utime, stime, cutime, cstime
		ticks, err := strconv.ParseFloat(field, 64)
		if err != nil {
			return 0, err
		}
		total += ticks / ticksPerSecond
	}
	return total, nil
}
