package node

import (
	"testing"

	"pgmm/internal/pgoutput"
)

func TestRoomIsSharedAmongReaders(t *testing.T) {
	two := map[string]slotReport{"a": {KeptBytes: 4}, pgoutput.CopyOf("a"): {KeptBytes: 4}, "b": {KeptBytes: 6}}
	for name, c := range map[string]struct {
		report report
		want   int64
	}{
		"two readers":       {report{MaxPeerWAL: 16, Slots: two}, 5},
		"beyond the limit":  {report{MaxPeerWAL: 5, Slots: two}, 0},
		"nothing set aside": {report{Slots: two}, 0},
		"no word of slots":  {report{MaxPeerWAL: 16}, 0},
	} {
		if got := c.report.room(); got != c.want {
			t.Errorf("%s: room for %d, want %d", name, got, c.want)
		}
	}
}
