package apply

import (
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgmm/internal/pg"
)

// care is how much a transaction checks before it writes.
type care int

const (
	// hopeful inserts without looking, and lets a constraint say otherwise.
	hopeful care = iota
	// cautious first reads the keys that it inserts.
	cautious
	// careful also looks for clashes on other constraints.
	careful
	// thorough also compares the batch's rows with each other. They clash only where
	// the author has had a change that this node has not, so that is left to the last.
	thorough
)

const (
	// A short wait means that in a deadlock we give up before the application
	// is chosen. It grows, so that rows which are always busy get their turn.
	firstLockWait = 20 * time.Millisecond
	lastLockWait  = 1280 * time.Millisecond
	// raceLimit is how often an attempt may seem overtaken by a local write
	// before its failure counts as permanent.
	raceLimit = 12
)

// errRaced means that a local write came between our reading and writing.
var errRaced = errors.New("a local write overtook the batch")

// effort is what failed attempts at a batch have taught.
type effort struct {
	care      care
	lockWaits int
	races     int
	crowd     crowd
	// clash is the last that a careful attempt met.
	clash *pgconn.PgError
}

func (e effort) lockWait() time.Duration {
	return min(firstLockWait<<min(e.lockWaits, 10), lastLockWait)
}

func isLockWait(err error) bool {
	code := pg.Code(err)
	return code == pg.LockNotAvailable || code == pg.DeadlockDetected
}

// overtakenBy tells a clash with what writers keep adding from one that is there for good, and so names the same value again.
func (e *effort) overtakenBy(clash *pgconn.PgError) bool {
	if clash == nil || e.care < careful {
		return false
	}
	last := e.clash
	e.clash = clash
	return last != nil && last.Detail != clash.Detail
}

// raise reports whether another attempt may succeed, and prepares for it.
func (e *effort) raise(err error) bool {
	clash := pg.Clash(err)
	e.crowd.note(err, errors.Is(err, errRaced) || e.overtakenBy(clash))
	switch {
	case isLockWait(err):
		e.lockWaits++
	case errors.Is(err, errRaced):
		e.care, e.races = max(e.care, cautious), e.races+1
	case clash == nil:
		return false
	case e.care < thorough:
		e.care++
	default:
		e.races++
	}
	return e.races < raceLimit
}
