package sync

import (
	"context"
	"fmt"
	"sync"

	"pgmm/internal/problem"
)

// pool runs tasks on workers that each need something scarce, such as
// connections and an origin. A worker that cannot get it warns and tries again,
// while those that could do the work.
type pool[Worker any] struct {
	size     int
	progress *Progress
	open     func(ctx context.Context, number int) (Worker, error)
	close    func(Worker)
}

// run returns once feed has returned and all that it sent is done. A task that
// fails does not stop the others; the error returned is the most lasting one.
func (p pool[Worker]) run(ctx context.Context, feed func(context.Context, chan<- func(Worker) error)) error {
	feeding, stop := context.WithCancel(ctx)
	defer stop()
	var (
		workers sync.WaitGroup
		mu      sync.Mutex
		failure error
	)
	fail := func(err error) {
		mu.Lock()
		defer mu.Unlock()
		if failure == nil || Transient(failure) && !Transient(err) {
			failure = err
		}
	}
	tasks := make(chan func(Worker) error)
	for number := range p.size {
		workers.Go(func() {
			if err := p.work(feeding, number, tasks, fail); err != nil && feeding.Err() == nil {
				fail(err)
				stop()
			}
		})
	}
	feed(feeding, tasks)
	stop()
	workers.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return failure
}

// work runs tasks until feeding ends, and returns why it could not go on.
func (p pool[Worker]) work(feeding context.Context, number int, tasks <-chan func(Worker) error, fail func(error)) error {
	for {
		worker, err := p.await(feeding, number)
		if err != nil {
			return err
		}
		for err == nil {
			select {
			case task := <-tasks:
				err = task(worker)
			case <-feeding.Done():
				p.close(worker)
				return nil
			}
		}
		p.close(worker) // its connections may be broken, or in a transaction
		fail(err)
	}
}

func (p pool[Worker]) await(ctx context.Context, number int) (Worker, error) {
	subject := fmt.Sprint("worker ", number)
	defer p.progress.Warn(subject, nil)
	for {
		worker, err := p.open(ctx, number)
		if err == nil || !Transient(err) || ctx.Err() != nil {
			return worker, err
		}
		p.progress.Warn(subject, &problem.Problem{What: "a sync worker cannot start now, and will try again", Why: err.Error(), Fix: remedy(err)})
		if err := pause(ctx, retryPause); err != nil {
			return worker, err
		}
	}
}

// send reports whether a worker took the task before ctx ended.
func send[Task any](ctx context.Context, tasks chan<- Task, task Task) bool {
	select {
	case tasks <- task:
		return true
	case <-ctx.Done():
		return false
	}
}
