package sync

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
	"pgmm/internal/schema"
)

// lockWait is brief, as a waiting request makes every new statement on the table wait too.
const lockWait = "200ms"

// Unpublish stops sending the changes to tables, and goes on applying those that arrive.
func Unpublish(ctx context.Context, db pg.DB, tables []ident.Table) error {
	return alter(ctx, db, tables, `SELECT mm_private.unpublish($1::text::regclass)`)
}

// Exclude makes tables plain ones, and has changes to them dropped.
func Exclude(ctx context.Context, db pg.DB, tables []ident.Table) error {
	tables = slices.Clone(tables)
	slices.Reverse(tables) // else a parent would need a guard until its last partition is excluded
	return alter(ctx, db, tables, `SELECT mm_private.exclude($1::text::regclass)`)
}

// Include makes tables replicate from now on. It does not make their rows equal,
// and so doubts those tables whose rows can evict each other.
func Include(ctx context.Context, db pg.DB, tables []ident.Table) error {
	return alter(ctx, db, tables, `
		WITH doubted AS (
			INSERT INTO mm.doubts (rel, since) SELECT indrelid, `+journal.IncludeDoubtSQL+` FROM pg_index
			WHERE indrelid = $1::text::regclass AND indrelid NOT IN (SELECT rel FROM mm.tables) AND pg_relation_filenode(indrelid) IS NOT NULL
			GROUP BY indrelid HAVING sum(indisunique::integer + indisexclusion::integer) > 1)
		SELECT mm.adopt($1::text::regclass)`)
}

// lockOrderSQL lists a table after its excluded or unlogged ancestors, whose guards may change with it.
const lockOrderSQL = `
	WITH RECURSIVE up(rel, height) AS (
		SELECT $1::text::regclass, 0 UNION SELECT inhparent::regclass, height + 1 FROM up JOIN pg_inherits ON inhrelid = rel)
	SELECT string_agg('ONLY ' || rel::text, ', ' ORDER BY height DESC) FROM up JOIN pg_class c ON c.oid = rel
	WHERE height = 0 OR relpersistence = 'u' OR rel IN (SELECT rel FROM mm.excluded)`

// alter locks one table at a time, in the order that workers and applications do, so that it closes no cycle with them.
func alter(ctx context.Context, db pg.DB, tables []ident.Table, statement string) error {
	for len(tables) > 0 {
		table := tables[0]
		err := schema.Local(ctx, db, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, `SET LOCAL lock_timeout = `+pg.Literal(lockWait)); err != nil {
				return err
			}
			if _, err := tx.Exec(ctx, `SELECT FROM mm.tables WHERE rel = $1::text::regclass FOR UPDATE`, table.SQL()); err != nil {
				return err
			}
			var names string
			if err := tx.QueryRow(ctx, lockOrderSQL, table.SQL()).Scan(&names); err != nil {
				return err
			}
			if _, err := tx.Exec(ctx, `LOCK TABLE `+names); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, statement, table.SQL())
			return err
		})
		if code := pg.Code(err); code == pg.LockNotAvailable || code == pg.DeadlockDetected {
			err = pause(ctx, retryPause/4)
		} else {
			tables = tables[1:]
		}
		if err != nil {
			return fmt.Errorf("table %s: %w", table, err)
		}
	}
	return nil
}
