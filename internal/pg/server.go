package pg

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// DB is what a connection, a pool and a transaction have in common.
type DB interface {
	Begin(ctx context.Context) (pgx.Tx, error)
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
	SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
}

// SQLSTATE codes that we act on.
const (
	InvalidParameter   = "22023"
	UniqueViolation    = "23505"
	ExclusionViolation = "23P01"
	DeadlockDetected   = "40P01"
	UndefinedTable     = "42P01"
	UndefinedSchema    = "3F000"
	UndefinedObject    = "42704"
	DuplicateObject    = "42710"
	ObjectInUse        = "55006"
	LockNotAvailable   = "55P03"
	CannotConnectNow   = "57P03"
	protocolViolation  = "08P01"
)

// Code returns the SQLSTATE inside err, or "".
func Code(err error) string {
	var pgErr *pgconn.PgError
	if errors.As(err, &pgErr) {
		return pgErr.Code
	}
	return ""
}

// Clash returns the violation of a unique or exclusion constraint in err, or nil.
func Clash(err error) (clash *pgconn.PgError) {
	if errors.As(err, &clash) && (clash.Code == UniqueViolation || clash.Code == ExclusionViolation) {
		return clash
	}
	return nil
}

// MayPass reports whether a server's error may be gone at the next try: it is
// about a connection, a rollback, a shortage, an object in use or locked, or a shutdown.
func MayPass(err error) bool {
	return slices.ContainsFunc([]string{"08", "40", "53", ObjectInUse, LockNotAvailable, "57"}, func(prefix string) bool {
		return strings.HasPrefix(Code(err), prefix)
	})
}

// shortages has the fixes for a server that is up, but has run out of something.
var shortages = map[string]string{
	"53100": "make room on that server's disk",
	"53200": "free memory on that server, or raise the setting that its log names",
	"53300": "end idle sessions on that server, or raise its max_connections",
}

// FixFor returns what mends a server's shortage or a pooler in the way, or usual for any other error.
func FixFor(err error, usual string) string {
	if isPooler(err) {
		return "give pgmm PostgreSQL's own host and port; applications may keep using the pooler"
	}
	return cmp.Or(shortages[Code(err)], usual)
}

// NextResult returns the result of a pipeline's next statement.
func NextResult(pipeline *pgconn.Pipeline) (*pgconn.ResultReader, error) {
	next, err := pipeline.GetResults()
	if result, ok := next.(*pgconn.ResultReader); ok {
		return result, nil
	}
	return nil, cmp.Or(err, errors.New("a statement had no result"))
}

// MajorVersion returns the server's major version, such as 15.
func MajorVersion(conn *pgconn.PgConn) int {
	major := 0
	for _, r := range conn.ParameterStatus("server_version") {
		if r < '0' || r > '9' {
			break
		}
		major = major*10 + int(r-'0')
	}
	return major
}

// Literal quotes text for the few statements that take no parameters.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
