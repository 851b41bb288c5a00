package pg

import (
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
)

// Smaller requests are cheap to allocate, and one huge row should not set the size for good.
const (
	leastLentBytes = 64 << 10
	mostLentBytes  = 8 << 20
)

// Outgoing is memory for one connection's large requests, each of which pgx would else allocate anew.
type Outgoing struct{ buffer []byte }

// Lend has the connection encode its next request, of about this size, in that memory.
func (o *Outgoing) Lend(conn *pgconn.PgConn, size int) {
	// A broken connection is still saying goodbye, on another goroutine.
	if size >= leastLentBytes && size <= mostLentBytes && !conn.IsClosed() {
		o.buffer = slices.Grow(o.buffer, size+leastLentBytes)
		conn.Frontend().Send(loan(o.buffer))
	}
}

// loan is a message of no bytes, which moves what is waiting to be sent into its own memory.
type loan []byte

func (l loan) Encode(waiting []byte) ([]byte, error) { return append(l, waiting...), nil }
func (loan) Decode([]byte) error                     { return nil }
func (loan) Frontend()                               {}
