package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"
)

// roomForGarbage returns how much may be allocated before the next collection, when paced with this GOGC.
func roomForGarbage(t *testing.T, gogc string) uint64 {
	t.Helper()
	t.Setenv("GOGC", gogc)
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	ballast := paceCollector()
	runtime.GC()
	heap := []metrics.Sample{{Name: "/gc/heap/goal:bytes"}, {Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	runtime.KeepAlive(ballast)
	return heap[0].Value.Uint64() - heap[1].Value.Uint64()
}

func TestGarbageGathersTo32MBUnlessGOGCIsSet(t *testing.T) {
	if room := roomForGarbage(t, ""); room < 32<<20 || room > 40<<20 {
		t.Errorf("a small heap has room for %d bytes of garbage, want just over 32 MB", room)
	}
	if room := roomForGarbage(t, "100"); room > 16<<20 {
		t.Errorf("with GOGC=100 a small heap has room for %d bytes of garbage, want Go's few MB", room)
	}
}
