package testcluster

import (
	"slices"
	"testing"

	"pgmm/internal/devcluster"
)

// Equal fails the test unless all nodes hold the same rows now, in the named
// tables or in every permanent one. For a partitioned table, name its partitions.
func (c *Cluster) Equal(t testing.TB, tables ...string) {
	t.Helper()
	c.compare(t, func(left, right *Node) error {
		return devcluster.CompareRows(t.Context(), left.DSN, right.DSN, tables...)
	})
}

// EqualSchemas fails the test unless pg_dump --schema-only gives the same on
// all nodes, pgmm's own objects and sequence bounds aside.
func (c *Cluster) EqualSchemas(t testing.TB) {
	t.Helper()
	newest := slices.MaxFunc(c.Nodes, func(a, b *Node) int { return a.Server.Major - b.Server.Major }).Server.Install
	c.compare(t, func(left, right *Node) error {
		return devcluster.CompareSchemas(t.Context(), newest, left.PrintableDSN(), right.PrintableDSN())
	})
}

func (c *Cluster) compare(t testing.TB, compare func(left, right *Node) error) {
	t.Helper()
	for _, node := range c.Nodes[1:] {
		if err := compare(c.Nodes[0], node); err != nil {
			t.Fatalf("node %s (<) against node %s (>): %v", c.Nodes[0].Name, node.Name, err)
		}
	}
}
