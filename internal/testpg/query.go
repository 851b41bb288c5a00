package testpg

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
)

// Patience is how long Eventually waits. It is generous because machines are
// busy, and only a failing test waits it out.
const Patience = 60 * time.Second

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Connect opens a connection as an application would, with the server's own
// settings. It is closed when the test ends.
func Connect(t testing.TB, dsn pg.DSN) *pgx.Conn {
	t.Helper()
	config, err := pgx.ParseConfig(dsn.Reveal())
	Must(t, err)
	AsApplication(config)
	conn, err := pgx.ConnectConfig(t.Context(), config)
	Must(t, err)
	t.Cleanup(func() { pg.Close(conn) })
	return conn
}

// AsApplication sets up a test's connection.
func AsApplication(config *pgx.ConnConfig) {
	config.DefaultQueryExecMode = pgx.QueryExecModeDescribeExec // no cached plan for DDL to outdate
	config.RuntimeParams["client_encoding"] = "UTF8"
}

// Exec runs one statement, or several if there are no arguments.
func Exec(t testing.TB, db pg.DB, sql string, args ...any) {
	t.Helper()
	if _, err := db.Exec(t.Context(), sql, args...); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
}

// Value returns the only value of a query's only row.
func Value[T any](t testing.TB, db pg.DB, sql string, args ...any) T {
	t.Helper()
	var value T
	if err := db.QueryRow(t.Context(), sql, args...).Scan(&value); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return value
}

// Rows returns each row of a query as text, such as "1|apple|NULL".
func Rows(t testing.TB, db pg.DB, sql string, args ...any) []string {
	t.Helper()
	lines, err := TryRows(t, db, sql, args...)
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return lines
}

// TryRows is Rows for a query that may fail.
func TryRows(t testing.TB, db pg.DB, sql string, args ...any) ([]string, error) {
	rows, _ := db.Query(t.Context(), sql, append([]any{pgx.QueryResultFormats{pgx.TextFormatCode}}, args...)...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (string, error) {
		var fields []string
		for _, raw := range row.RawValues() {
			if raw == nil {
				raw = []byte("NULL")
			}
			fields = append(fields, string(raw))
		}
		return strings.Join(fields, "|"), nil
	})
}

// WantRows fails the test unless a query returns just these Rows, in this order.
func WantRows(t testing.TB, db pg.DB, sql string, want ...string) {
	t.Helper()
	if got := Rows(t, db, sql); !slices.Equal(got, want) {
		t.Fatalf("%s\n got: %q\nwant: %q", sql, got, want)
	}
}

// Eventually polls until done returns true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	EventuallyNil(t, what, func() error {
		if done() {
			return nil
		}
		return errors.New("still not so")
	})
}

// EventuallyNil polls until check returns nil, and else fails with its last error.
func EventuallyNil(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s: %v", Patience, what, err)
		}
		time.Sleep(pause)
	}
}
