package journal

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/ident"
	"pgmm/internal/schema"
	"pgmm/internal/testpg"
)

// appendEntry commits so many parts of 1 MB. Each lists the row with its number, at that time plus 1.
func appendEntry(t *testing.T, conn *pgx.Conn, parts int) XID {
	t.Helper()
	testpg.Exec(t, conn, "BEGIN")
	for n := range parts {
		var versions Versions
		versions.Add(RowID{hash: uint64(n)}, conflict.Version{At: ident.Timestamp(n + 1), Node: 2}) //nolint:gosec // a handful
		for i := range uint64(1 << 20 / recordSize) {
			versions.Add(RowID{hash: i << 40, table: 1}, conflict.Version{})
		}
		testpg.Must(t, Append(t.Context(), conn, Part{Number: n, Versions: versions.Take()}))
	}
	xid := testpg.Value[uint64](t, conn, "SELECT pg_current_xact_id()")
	testpg.Exec(t, conn, "COMMIT")
	return XID(xid)
}

func TestCacheKeepsTheNewestWholeEntriesWithinItsBound(t *testing.T) {
	conn := testpg.Connect(t, testpg.Database(t))
	testpg.Must(t, schema.Install(t.Context(), conn, schema.Identity{Cluster: "0123456789abcdef", Node: 1}))
	sizes := []int{2, 2, 2, 2, 9, 2}
	xids := make([]XID, len(sizes))
	for i, parts := range sizes {
		xids[i] = appendEntry(t, conn, parts)
	}
	var cache Cache
	// answered says of each entry whether the versions in its first and last part were found.
	answered := func() (found []bool) {
		var lookups []*Lookup
		for i, xid := range xids {
			lookups = append(lookups, &Lookup{XID: xid}, &Lookup{XID: xid, Row: RowID{hash: uint64(sizes[i] - 1)}}) //nolint:gosec // positive
		}
		testpg.Must(t, cache.Resolve(t.Context(), conn, 0, lookups))
		for i, size := range sizes {
			found = append(found, slices.Equal(slices.Concat(lookups[2*i].Versions, lookups[2*i+1].Versions),
				[]conflict.Version{{At: 1, Node: 2}, {At: ident.Timestamp(size), Node: 2}}))
		}
		return found
	}
	if got := answered(); slices.Contains(got, false) {
		t.Errorf("from the journal: %v, want all", got)
	}
	testpg.Exec(t, conn, "DELETE FROM mm.journal")
	if got, want := answered(), []bool{false, false, true, true, false, true}; !slices.Equal(got, want) {
		t.Errorf("from the cache: %v, want %v", got, want)
	}
}
