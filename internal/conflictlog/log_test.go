package conflictlog

import (
	"testing"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
)

func TestALargeLoserIsKeptWholeAndTheWinnerMakesRoom(t *testing.T) {
	table := &catalog.Table{Columns: []catalog.Column{{Name: "id"}, {Name: "v"}}, Key: []int{0}, All: []int{0, 1}}
	side := conflict.Side{Row: change.Row{[]byte("1"), make([]byte, winnerBytes)}}
	entry := New(table, conflict.Loss{Winner: side, Loser: side}, 1, side.Version.At.Time())
	if len(*entry.LoserRow["v"]) != winnerBytes || *entry.WinnerRow["v"] != "(16777216 bytes)" || *entry.WinnerRow["id"] != "1" {
		t.Errorf("the loser has %d bytes, and the winner %.40q", len(*entry.LoserRow["v"]), *entry.WinnerRow["v"])
	}
}
