package testcluster

import (
	"regexp"
	"testing"

	"pgmm/internal/testpg"
)

// HTTP is the URL that the running mmnode serves for --http 127.0.0.1:0.
func (n *Node) HTTP(t testing.TB) string {
	t.Helper()
	var found [][]string
	testpg.Eventually(t, "node "+n.Name+" to serve --http", func() bool {
		found = regexp.MustCompile(`url=(http://\S+)`).FindAllStringSubmatch(n.Log(t), -1)
		return found != nil
	})
	return found[len(found)-1][1]
}
