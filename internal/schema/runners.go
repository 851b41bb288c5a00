package schema

import (
	"context"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
)

// DropIdleRunners drops the functions that lend the rights of a role which owns
// no table any more. They would keep the role from being dropped.
func DropIdleRunners(ctx context.Context, db pg.DB) error {
	rows, _ := db.Query(ctx, `
		SELECT p.oid::regprocedure::text FROM pg_proc p
		WHERE p.proname LIKE 'run\_as\_%' AND p.pronamespace = 'mm_private'::regnamespace
		  AND NOT EXISTS (SELECT FROM pg_class c WHERE c.relowner = p.proowner AND p.proname = 'run_as_' || c.relowner)`)
	idle, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, function := range idle {
		if err == nil {
			err = Local(ctx, db, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, "DROP FUNCTION IF EXISTS "+function)
				return err
			})
		}
	}
	return err
}
