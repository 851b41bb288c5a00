package spare

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheLastPutBackIsTakenFirst(t *testing.T) {
	var pool Pool[int]
	first, second := pool.Get(), pool.Get()
	pool.Put(first)
	pool.Put(second)
	if pool.Get() != second || pool.Get() != first {
		t.Error("the two did not come back in reverse")
	}
	if third := pool.Get(); third == first || third == second {
		t.Error("one was handed out twice")
	}
}

func TestOnlyWhatLiesUnusedIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pool Pool[int]
		idle, busy := pool.Get(), pool.Get()
		pool.Put(idle)
		pool.Put(busy)
		for range 9 {
			time.Sleep(keptFor / 3) // on the test's own clock
			pool.Put(pool.Get())
		}
		if pool.Get() != busy {
			t.Error("the one in use was dropped")
		}
		if pool.Get() == idle {
			t.Error("the idle one was kept")
		}
		pool.Put(busy)
		time.Sleep(3 * keptFor)
		if pool.Get() == busy {
			t.Error("a pool at rest kept one")
		}
	})
}
