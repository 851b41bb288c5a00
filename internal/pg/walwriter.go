package pg

import (
	"context"
	"sync"
	"time"
)

const (
	// ShortWork is how long to wait before waking, where the work may not be worth a connection.
	ShortWork = 200 * time.Millisecond
	wakeEvery = 25 * time.Millisecond
)

// WakeWALWriter has a server write its WAL in the background until stop is
// called. Only commits wake its WAL writer, so a long transaction would else
// wait for the disk whenever the buffers are full. A failure costs only speed.
func WakeWALWriter(ctx context.Context, dsn DSN, after time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var waking sync.WaitGroup
	wait := func(d time.Duration) bool {
		select {
		case <-time.After(d):
			return true
		case <-ctx.Done():
			return false
		}
	}
	waking.Go(func() {
		if !wait(after) {
			return
		}
		conn, err := Connect(ctx, dsn, "wal", Settings{"synchronous_commit": "off"})
		if err != nil {
			return
		}
		defer Close(conn)
		// A sleep in the server would hold a snapshot, and keep a batch from using the room that the one before it freed.
		for err == nil && wait(wakeEvery) {
			_, err = conn.Exec(ctx, `SELECT pg_current_xact_id()`)
		}
	})
	return func() { cancel(); waking.Wait() }
}
