package schema

import (
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

// A table's lock is asked for briefly and again, as a waiting request makes
// every new statement on that table wait too.
const (
	tableLockWait  = "500ms"
	tableLockPause = 200 * time.Millisecond
)

// maxTables is also in mm.ddl_limits.
const maxTables = 20_000

// AdoptAll makes every table replicate that is not excluded, each in a
// transaction of its own. Run again, it brings keys and triggers up to date.
func AdoptAll(ctx context.Context, db pg.DB) error {
	return EachLocked(ctx, db,
		`SELECT t::oid FROM mm_private.user_tables() t WHERE NOT EXISTS (SELECT FROM mm.excluded WHERE rel = t)`,
		`SELECT mm.adopt($1::oid)`)
}

// RestoreTriggers undoes a DISABLE or ENABLE TRIGGER ALL that no mm.adopt followed, as in local DDL.
// Deletes may have left no tombstones meanwhile, so the table is put in doubt.
func RestoreTriggers(ctx context.Context, db pg.DB) error {
	return EachLocked(ctx, db, `
		SELECT DISTINCT tgrelid FROM pg_trigger
		WHERE tgname = ANY (mm_private.our_triggers()::name[]) AND (tgenabled = 'D' OR tgenabled <> 'A' AND tgname LIKE '%guard')`, `
		WITH doubted AS (INSERT INTO mm.doubts (rel) SELECT rel FROM mm.tables WHERE rel = $1::oid)
		SELECT mm.adopt(rel) FROM unnest(mm_private.replicated(mm_private.with_descendants(ARRAY[$1::oid]))) rel`)
}

// EachLocked runs a statement that locks a relation on each OID that list
// selects, in transactions of their own, without holding up applications.
func EachLocked(ctx context.Context, db pg.DB, list, statement string) error {
	rows, _ := db.Query(ctx, list)
	tables, err := pgx.CollectRows(rows, pgx.RowTo[uint32])
	if err != nil {
		return err
	}
	for len(tables) > 0 {
		err := Local(ctx, db, func(tx pgx.Tx) error {
			// The last commit flushes the others too.
			if _, err := tx.Exec(ctx, `SET LOCAL synchronous_commit = off; SET LOCAL lock_timeout = `+pg.Literal(tableLockWait)); err != nil {
				return err
			}
			if len(tables) == 1 {
				if _, err := tx.Exec(ctx, `SET LOCAL synchronous_commit = local`); err != nil {
					return err
				}
			}
			_, err := tx.Exec(ctx, statement, tables[0])
			return err
		})
		switch code := pg.Code(err); {
		case err == nil:
			tables = tables[1:]
		case code != pg.LockNotAvailable && code != pg.DeadlockDetected:
			return err
		default:
			select {
			case <-ctx.Done():
				return fmt.Errorf("wait for a table's lock: %w", context.Cause(ctx))
			case <-time.After(tableLockPause):
			}
		}
	}
	return nil
}

// Unadoptable lists what keeps tables from replicating. It needs no installed
// schema and changes nothing.
func Unadoptable(ctx context.Context, db pg.DB) ([]problem.Problem, error) {
	return unadoptable(ctx, db, maxTables)
}

// inspectionSQL returns the functions that ask about users' tables, with their revisions.
func inspectionSQL() (string, error) {
	var all []byte
	for _, s := range (stage{}).later(files, Format) {
		for _, name := range s.files(files) {
			if path.Base(name) != "30_inspect.sql" {
				continue
			}
			text, err := files.ReadFile(name)
			if err != nil {
				return "", err
			}
			all = append(all, text...)
		}
	}
	return string(all), nil
}

func unadoptable(ctx context.Context, db pg.DB, limit int) ([]problem.Problem, error) {
	text, err := inspectionSQL()
	if err != nil {
		return nil, err
	}
	tx, err := db.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // a failed rollback closes the connection, to the same effect
	setup := `SET LOCAL mm.local_ddl = on; SET LOCAL session_replication_role = replica;`
	if _, err := tx.Exec(ctx, setup+strings.ReplaceAll(text, "mm_private.", "pg_temp.")); err != nil {
		return nil, err
	}
	var tables int
	if err := tx.QueryRow(ctx, `SELECT count(*) FROM pg_temp.user_tables() t JOIN pg_class c ON c.oid = t WHERE relkind = 'r'`,
		pgx.QueryExecModeExec).Scan(&tables); err != nil {
		return nil, err
	}
	if tables > limit {
		return []problem.Problem{{
			What: fmt.Sprintf("the database has %d tables, and the limit is %d", tables, limit),
			Fix:  "merge partitions, or spread the tables over several databases",
		}}, nil
	}
	rows, _ := tx.Query(ctx, `SELECT o.* FROM pg_temp.user_tables() t, pg_temp.obstacles(t) o`, pgx.QueryExecModeExec)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[problem.Problem])
}
