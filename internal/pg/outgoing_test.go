package pg_test

import (
	"bytes"
	"context"
	"runtime"
	"strconv"
	"testing"

	"pgmm/internal/pg"
	"pgmm/internal/testpg"
)

func TestLargeRequestsShareTheirMemoryAndArriveWhole(t *testing.T) {
	const size, rounds = 1 << 20, 20
	conn := testpg.Connect(t, testpg.Database(t)).PgConn()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	var outgoing pg.Outgoing
	var before, after runtime.MemStats
	all := bytes.Repeat([]byte("abc"), size)
	runtime.ReadMemStats(&before)
	for i := range rounds {
		if outgoing.Lend(conn, size); conn.Exec(ended, "SELECT").Close() == nil {
			t.Fatal("a cancelled request ran")
		}
		// The connection still has the memory, and a request is waiting in it.
		pipeline := conn.StartPipeline(t.Context())
		pipeline.SendQueryParams("SELECT set_config('application_name', $1, false)", [][]byte{[]byte(strconv.Itoa(i))}, nil, nil, nil)
		outgoing.Lend(conn, size)
		pipeline.SendQueryParams("SELECT 1 / ($1 = substr(repeat('abc', $2), $3::int + 1, $2))::int",
			[][]byte{all[i : i+size], []byte(strconv.Itoa(size)), []byte(strconv.Itoa(i))}, nil, nil, nil)
		testpg.Must(t, pipeline.Sync())
		testpg.Must(t, pipeline.Close())
		if got := conn.ParameterStatus("application_name"); got != strconv.Itoa(i) {
			t.Fatalf("round %d: the waiting request set %q", i, got)
		}
	}
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > rounds*size/4 {
		t.Errorf("%d requests of %d bytes allocated %d", rounds, size, after.TotalAlloc-before.TotalAlloc)
	}
}
