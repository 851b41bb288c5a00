// Command getpg makes sure that the tests will find a PostgreSQL server.
package main

import (
	"context"
	"fmt"
	"os"

	"pgmm/internal/localpg"
)

func main() {
	install, err := localpg.FindOrGet(context.Background(), os.Stderr)
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
	fmt.Printf("PostgreSQL %d in %s\n", install.Major, install.Bin)
}
