package pg

import (
	"context"
	"sync"
	"time"
)

const (
	// ShortWork is how long to wait before waking, where the work may not be worth a connection.
	ShortWork = 200 * time.Millisecond
	// wakeSQL spares each commit a round trip, and soon ends by itself.
	wakeSQL = `DO $$ BEGIN FOR i IN 1..25 LOOP PERFORM pg_sleep(0.01); PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$`
)

// WakeWALWriter has a server write its WAL in the background until stop is
// called. Only commits wake its WAL writer, so a long transaction would else
// wait for the disk whenever the buffers are full. A failure costs only speed.
func WakeWALWriter(ctx context.Context, dsn DSN, after time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var waking sync.WaitGroup
	waking.Go(func() {
		select {
		case <-time.After(after):
		case <-ctx.Done():
			return
		}
		conn, err := Connect(ctx, dsn, "wal", Settings{"synchronous_commit": "off"})
		if err != nil {
			return
		}
		defer Close(conn)
		for err == nil {
			_, err = conn.Exec(ctx, wakeSQL)
		}
	})
	return func() { cancel(); waking.Wait() }
}
