package journal

import (
	"testing"

	"pgmm/internal/change"
)

func FuzzVersions(f *testing.F) {
	f.Add(fromHex(f, versionsFixture))
	f.Add([]byte{format, 1, 2})
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, stored []byte) {
		body, err := payload(stored)
		if err != nil {
			return
		}
		if found := records(body).appendVersions(nil, IDOf(16384, []byte("(1)"))); len(found)*recordSize > len(body) {
			t.Errorf("found %d versions in %d bytes", len(found), len(body))
		}
	})
}

func FuzzCut(f *testing.F) {
	for _, seed := range []string{"10:20:10,14", "", "10", "a:b", "::,"} {
		f.Add(seed, uint32(14))
	}
	f.Fuzz(func(t *testing.T, snapshot string, xid uint32) {
		if holds, err := (Cut{LSN: 5, Snapshot: snapshot}).test(); err == nil {
			holds(&change.Txn{XID: xid, Commit: 4})
			if holds(&change.Txn{XID: xid, Commit: 5}) {
				t.Error("the cut holds a transaction that committed after it")
			}
		}
	})
}
