package pg

import (
	"context"
	"sync"
	"time"
)

const (
	// wakeAfter spares short work the connection.
	wakeAfter = 200 * time.Millisecond
	wakeEvery = 10 * time.Millisecond
)

// WakeWALWriter has a server write its WAL in the background until stop is
// called. Only commits wake its WAL writer, so a long transaction would else
// wait for the disk whenever the buffers are full. A failure costs only speed.
func WakeWALWriter(ctx context.Context, dsn DSN) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var waking sync.WaitGroup
	waking.Go(func() {
		select {
		case <-time.After(wakeAfter):
		case <-ctx.Done():
			return
		}
		conn, err := Connect(ctx, dsn, "wal", Settings{"synchronous_commit": "off"})
		if err != nil {
			return
		}
		defer Close(conn)
		for ticks := time.Tick(wakeEvery); err == nil; {
			select {
			case <-ticks:
				_, err = conn.Exec(ctx, `SELECT pg_current_xact_id()`)
			case <-ctx.Done():
				return
			}
		}
	})
	return func() { cancel(); waking.Wait() }
}
