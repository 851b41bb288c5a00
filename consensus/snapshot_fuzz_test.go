package consensus

import (
	"encoding/json"
	"os"
	"testing"
)

func FuzzSnapshot(f *testing.F) {
	f.Add(must(os.ReadFile("testdata/v1/snapshot.json")))
	f.Add([]byte(`{"version": 1, "members": [null]}`))
	f.Add([]byte(`{"version": 2}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if state, err := decodeState(data); err == nil {
			if _, err := decodeState(must(json.Marshal(state))); err != nil {
				t.Errorf("a state that was read cannot be saved and read again: %v", err)
			}
		}
	})
}
