package proc

import (
	"context"
	"os/signal"
	"syscall"
)

// UntilHangup ends a context when the terminal closes, except under nohup.
// Children have process groups of their own, so they do not hear of that.
func UntilHangup(ctx context.Context) (context.Context, context.CancelFunc) {
	if signal.Ignored(syscall.SIGHUP) {
		return context.WithCancel(ctx)
	}
	return signal.NotifyContext(ctx, syscall.SIGHUP)
}
