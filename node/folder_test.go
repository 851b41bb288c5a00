package node

import (
	"os"
	"testing"
)

func TestTheFirstReleasesFolderOpens(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/v1")); err != nil {
		t.Fatal(err)
	}
	f, err := openFolder(dir, "b")
	if err != nil {
		t.Fatal(err)
	}
	defer f.close()
	r := f.read()
	if r.Cluster != testCluster || r.Node != 2 || r.Token != "t" || r.Tick != 12 || r.ClockPeak.Year() != 2026 ||
		*r.Database != (fingerprint{7690000000000000001, 16384, 16390, "00000001"}) || !r.Paused.covers(1) || r.Paused.covers(3) {
		t.Errorf("read %+v", r)
	}
}
