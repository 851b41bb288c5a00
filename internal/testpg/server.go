// Package testpg gives tests real PostgreSQL servers and short ways to use them.
// A server that cannot be found or started fails the test.
package testpg

import (
	"fmt"
	"sync"
	"testing"

	"pgmm/internal/ident"
	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/proc"
)

// Server starts a server for this test alone, with the settings that pgmm needs.
func Server(t testing.TB) *localpg.Server {
	t.Helper()
	return ServerWith(t, localpg.Options{})
}

// ServerWith is Server with other settings, environment or version.
func ServerWith(t testing.TB, options localpg.Options) *localpg.Server {
	t.Helper()
	server, err := localpg.Start(t.Context(), options)
	Must(t, err)
	t.Cleanup(func() {
		logOnFailure(t, server)
		Must(t, server.Close())
	})
	return server
}

var shared struct {
	sync.Mutex
	server           *localpg.Server
	users, databases int
}

// Shared returns a server that runs for as long as any test uses it. Roles,
// slots and origins belong to the server, so give them names of your own.
func Shared(t testing.TB) *localpg.Server {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.users == 0 {
		server, err := localpg.Start(t.Context(), localpg.Options{})
		Must(t, err)
		shared.server = server
	}
	shared.users++
	t.Cleanup(func() {
		shared.Lock()
		defer shared.Unlock()
		logOnFailure(t, shared.server)
		if shared.users--; shared.users == 0 {
			Must(t, shared.server.Close())
		}
	})
	return shared.server
}

// Database makes an empty database on the Shared server.
func Database(t testing.TB) pg.DSN {
	t.Helper()
	return DatabaseOn(t, Shared(t))
}

// DatabaseOn makes an empty database on a server.
func DatabaseOn(t testing.TB, server *localpg.Server) pg.DSN {
	t.Helper()
	shared.Lock()
	shared.databases++
	name := fmt.Sprint("test", shared.databases)
	shared.Unlock()
	Must(t, server.CreateDatabase(t.Context(), name))
	return server.DSN(name)
}

// Role makes an ordinary role that can log in through server.DSNAs.
func Role(t testing.TB, server *localpg.Server, name string) {
	t.Helper()
	conn := Connect(t, server.DSN("postgres"))
	defer pg.Close(conn)
	Exec(t, conn, "CREATE ROLE "+ident.Quote(name)+" LOGIN PASSWORD "+pg.Literal(server.Password))
}

func logOnFailure(t testing.TB, server *localpg.Server) {
	t.Helper()
	if t.Failed() {
		t.Logf("end of the log of PostgreSQL on port %d:\n%s", server.Port, proc.Tail(server.LogFile(), 15))
	}
}
