package sync

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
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
	return alter(ctx, db, tables, `SELECT mm_private.exclude($1::text::regclass)`)
}

// Include makes tables replicate from now on. It does not make their rows equal.
func Include(ctx context.Context, db pg.DB, tables []ident.Table) error {
	return alter(ctx, db, tables, `SELECT mm.adopt($1::text::regclass)`)
}

// alter locks each table in the order that workers do, and alone, so that it closes no
// cycle with them or with an application.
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
			if _, err := tx.Exec(ctx, `LOCK TABLE ONLY `+table.SQL()); err != nil {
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
