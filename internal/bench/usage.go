package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"
)

// ticksPerSecond is USER_HZ, the same on every Linux.
const ticksPerSecond = 100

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

// cpuSeconds is what the mmnodes have used, and what they and their servers have.
func (r *rig) cpuSeconds() (mmnodes, all float64, err error) {
	for _, node := range r.nodes {
		postmaster := node.Server.Process()
		for i, pid := range append([]int{node.Process().PID(), postmaster.PID()}, postmaster.Children()...) {
			used, err := processSeconds(pid)
			if err != nil && (i < 2 || !errors.Is(err, fs.ErrNotExist)) { // a backend may have ended
				return 0, 0, err
			}
			if all += used; i == 0 {
				mmnodes += used
			}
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
