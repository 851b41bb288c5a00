package journal

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/klauspost/compress/s2"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

// Stored bytes of format 1, which every later release must read.
const (
	eventsFixture   = "0141f04042bc058080dd8592b9ba018020b020005201730174020269640176490000033100550200033100010242bd058180dd8592b9ba0180400002440100033102540000"
	versionsFixture = "010e77e68ba5473d9800004000000000000000000700000003fd0ad9026eee596b00004000000000000000000500000001fd0ad9026eee596b00004001000000000000000600000002"
)

func fixtureEvents() []*change.Txn {
	r := &change.Relation{Table: ident.Table{Schema: "s", Name: "t"}, Columns: []string{"id", "v"}}
	before, after := change.Row{[]byte("1"), nil}, change.Row{[]byte("1"), {}}
	return []*change.Txn{
		{XID: 700, CommittedAt: 820_000_000_000_000, Commit: 0x1000, End: 0x1030, Changes: []change.Change{
			{Op: change.Insert, Relation: r, New: before},
			{Op: change.Update, Verdict: change.Lost, Relation: r, Old: before, New: after},
		}},
		{XID: 701, CommittedAt: 820_000_000_000_001, Commit: 0x2000, Part: 2, Changes: []change.Change{
			{Op: change.Delete, Verdict: change.Won, Relation: r, Old: after},
			{Op: change.Truncate, Relation: r},
		}},
	}
}

func fromHex(t testing.TB, text string) []byte {
	stored, err := hex.DecodeString(text)
	if err != nil {
		t.Fatal(err)
	}
	return stored
}

func TestEventsAreReadBack(t *testing.T) {
	for _, stored := range [][]byte{new(Encoder).Encode(fixtureEvents()), fromHex(t, eventsFixture)} {
		got, err := DecodeEvents(stored)
		if diff := cmp.Diff(fixtureEvents(), got, cmpopts.IgnoreFields(change.Txn{}, "Size")); err != nil || diff != "" {
			t.Error(err, diff)
		}
	}
	if _, err := DecodeEvents([]byte{format + 1}); err == nil || !strings.Contains(err.Error(), "newer mmnode") {
		t.Errorf("a newer format gave %v", err)
	}
}

func TestEventsGetVerdictsGivenAfterTheStart(t *testing.T) {
	var e Encoder
	for _, verdict := range []change.Verdict{change.Applied, change.Lost, change.Won, change.Applied, change.Applied} {
		txns := fixtureEvents()
		txns[0].Size = backgroundBytes
		finish := e.Start(txns)
		txns[0].Changes[1].Verdict, txns[1].Changes[0].Verdict = change.Applied, verdict
		got, err := DecodeEvents(finish())
		if diff := cmp.Diff(txns, got, cmpopts.IgnoreFields(change.Txn{}, "Size")); err != nil || diff != "" {
			t.Error(verdict, err, diff)
		}
	}
}

func TestVersionsAreFound(t *testing.T) {
	var v Versions
	v.Add(IDOf(16384, []byte("(1)")), conflict.Version{At: 5, Node: 1})
	v.Add(IDOf(16385, []byte("(1)")), conflict.Version{At: 6, Node: 2})
	v.Add(IDOf(16384, []byte("(2)")), conflict.Version{At: 7, Node: 3})
	for _, stored := range [][]byte{v.Take(), fromHex(t, versionsFixture)} {
		r := records(stored[1:])
		if got := r.appendVersions(nil, IDOf(16385, []byte("(1)"))); !cmp.Equal(got, []conflict.Version{{At: 6, Node: 2}}) {
			t.Errorf("got %v", got)
		}
		if got := r.appendVersions(nil, IDOf(16385, []byte("(2)"))); got != nil {
			t.Errorf("an absent row has %v", got)
		}
	}
}

func TestCutFollowsItsSnapshotAcrossWraparound(t *testing.T) {
	holds, err := Cut{LSN: 100, Snapshot: "4294967290:4294967300:4294967294,4294967299"}.test()
	if err != nil {
		t.Fatal(err)
	}
	for xid, want := range map[uint32]bool{4294967280: true, 4294967294: false, 4294967295: true, 3: false, 4: false} {
		if holds(&change.Txn{XID: xid, Commit: 99}) != want || holds(&change.Txn{XID: xid, Commit: 100}) {
			t.Errorf("xid %d: want %t before the cut's position, and false at it", xid, want)
		}
	}
}

func FuzzDecodeRecords(f *testing.F) {
	raw, err := s2.Decode(nil, fromHex(f, eventsFixture)[1:])
	if err != nil {
		f.Fatal(err)
	}
	for end := range raw {
		f.Add(raw[:end+1])
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		txns, err := decodeRecords(raw)
		if err != nil || len(txns) == 0 {
			return
		}
		again, err := DecodeEvents(new(Encoder).Encode(txns))
		if diff := cmp.Diff(txns, again, cmpopts.IgnoreFields(change.Txn{}, "Size")); err != nil || diff != "" {
			t.Fatal(err, diff)
		}
	})
}
