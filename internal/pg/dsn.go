package pg

import (
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5/pgconn"
)

// DSN is a connection string. Printed or logged, it shows no password; JSON
// holds it whole, so it belongs in no answer to a user.
type DSN string

// Reveal returns the text, password included.
func (d DSN) Reveal() string { return string(d) }

// Check reports whether the text can be parsed.
func (d DSN) Check() error {
	_, err := config(d, "", nil)
	return err
}

func (d DSN) String() string {
	cfg, err := pgconn.ParseConfig(d.Reveal())
	if err != nil {
		return "(invalid DSN)"
	}
	return fmt.Sprintf("host=%s port=%d dbname=%s user=%s", cfg.Host, cfg.Port, cfg.Database, cfg.User)
}

// GoString keeps the password out of %#v.
func (d DSN) GoString() string { return d.String() }

// LogValue keeps the password out of logs.
func (d DSN) LogValue() slog.Value { return slog.StringValue(d.String()) }
