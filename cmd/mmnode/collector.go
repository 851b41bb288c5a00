package main

import (
	"os"
	"runtime/debug"
)

const (
	ballastBytes   = 64 << 20
	garbagePercent = 50
)

// paceCollector lets garbage gather to 32 MB and half of what is in use, unless GOGC is set.
// Go's own rule would read a backlog's rows many times over while they are few, and double
// the memory when they are many. The ballast is never touched, and so takes none; keep it alive.
func paceCollector() (ballast []byte) {
	if os.Getenv("GOGC") != "" {
		return nil
	}
	debug.SetGCPercent(garbagePercent)
	return make([]byte, ballastBytes)
}
