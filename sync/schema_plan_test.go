package sync

import (
	"fmt"
	"testing"

	"pgmm/internal/pgdump"
)

func TestIndexesAreBuiltLargestFirstAndApart(t *testing.T) {
	var entries []pgdump.Entry
	objects := map[pgdump.Object]object{}
	add := func(title string, postData bool, table uint32, bytes int64, needs ...pgdump.EntryID) {
		id := pgdump.Object{Catalog: 1, OID: uint32(len(entries) + 1)} //nolint:gosec // a handful
		entries = append(entries, pgdump.Entry{ID: pgdump.EntryID(id.OID), Object: id, Title: title, PostData: postData, Needs: needs})
		objects[id] = object{table: table, tableBytes: bytes}
	}
	add("TABLE all", false, 0, 0)
	add("CONSTRAINT small", true, 1, 10, 1)
	add("CONSTRAINT large", true, 2, maxStepBytes, 1)
	add("INDEX tiny", true, 3, 0, 1)
	add("INDEX large", true, 2, maxStepBytes, 1)
	add("FUNCTION late", true, 0, 0, 2)
	add("INDEX late", true, 1, 10, 6)
	add("FK CONSTRAINT small", true, 1, 10, 3)
	add("MATERIALIZED VIEW DATA v", true, 0, 0)

	var got string
	for _, g := range groupEntries(entries, objects) {
		got += string(g.stage) + ":"
		for _, entry := range g.entries {
			got += fmt.Sprint(" ", entry.ID)
		}
		got += "; "
	}
	if want := "definitions: 1; indexes: 3 5; indexes: 2 4; constraints: 6 7; constraints: 8; refresh: 9; "; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
