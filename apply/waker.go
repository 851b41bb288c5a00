package apply

import (
	"context"
	"time"

	"pgmm/internal/pg"
)

// wakerLapse bridges the gap between the batches of a backlog.
const wakerLapse = 500 * time.Millisecond

// waker keeps the local WAL writer awake during a run of large batches. That
// takes transaction ids, so it lapses by itself whenever the link waits.
type waker struct {
	stop  func()
	lapse *time.Timer
}

// hold must be released before the next call.
func (w *waker) hold(ctx context.Context, dsn pg.DSN) (release func()) {
	if w.lapse == nil || !w.lapse.Stop() {
		w.stop = pg.WakeWALWriter(ctx, dsn, 0)
	}
	return func() { w.lapse = time.AfterFunc(wakerLapse, w.stop) }
}

func (w *waker) close() {
	if w.lapse != nil {
		w.lapse.Stop()
		w.stop()
		w.lapse = nil
	}
}
