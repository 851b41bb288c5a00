//go:build !linux

package pgoutput

import (
	"syscall"
	"time"
)

func roundTrip(syscall.RawConn) (trip time.Duration, known bool) { return 0, false }
