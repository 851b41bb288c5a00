// Package spare keeps large buffers for their next use.
package spare

import (
	"slices"
	"sync"
	"time"
)

// keptFor is how long a buffer may go unused, at least.
const keptFor = 5 * time.Second

// Pool hands out what was last put back, or else a zero T. A sync.Pool would hide one
// from the others for each processor, so that memory grew with a machine's cores.
type Pool[T any] struct {
	mu    sync.Mutex
	items []*T
	// unused counts the first items, which have not been taken since the last trim.
	unused  int
	trimDue bool
}

// Get returns a T that nothing else uses.
func (p *Pool[T]) Get() *T {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.items) - 1
	if last < 0 {
		return new(T)
	}
	item := p.items[last]
	p.items[last] = nil
	p.items, p.unused = p.items[:last], min(p.unused, last)
	return item
}

// Put takes back a T that is no longer used.
func (p *Pool[T]) Put(item *T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.items = append(p.items, item); !p.trimDue {
		p.trimDue = true
		time.AfterFunc(keptFor, p.trim)
	}
}

func (p *Pool[T]) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.items = slices.Delete(p.items, 0, p.unused)
	if p.unused, p.trimDue = len(p.items), len(p.items) > 0; p.trimDue {
		time.AfterFunc(keptFor, p.trim)
	}
}
