package journal

import (
	"sync"

	"pgmm/conflict"
)

// Twins deals out the versions of equal rows that one transaction wrote to a table without
// a key. They cannot be told apart, so each gets the greatest that is left. It is safe for concurrent use.
type Twins struct {
	mu    sync.Mutex
	dealt map[twin]int
}

type twin struct {
	xid XID
	row RowID
}

// Next returns a version for one more row of a lookup that has found some.
func (t *Twins) Next(l *Lookup) conflict.Version {
	if len(l.Versions) == 1 {
		return l.Versions[0]
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.dealt == nil {
		t.dealt = map[twin]int{}
	}
	n := t.dealt[twin{l.XID, l.Row}]
	t.dealt[twin{l.XID, l.Row}]++
	return l.Versions[min(n, len(l.Versions)-1)]
}
