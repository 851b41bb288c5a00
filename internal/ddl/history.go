package ddl

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/admin"
	"pgmm/internal/pg"
	"pgmm/internal/schema"
)

// ReadLog returns the latest statements that a database has applied.
func ReadLog(ctx context.Context, db pg.DB, limit int) (log admin.NodeDDLLog, err error) {
	rows, _ := db.Query(ctx, `
		SELECT epoch, position, coalesce(name, node_id::text), role, run_at, fenced, statement
		FROM (SELECT * FROM mm.ddl_log ORDER BY epoch DESC, position DESC LIMIT $1) latest LEFT JOIN mm.node_names USING (node_id)
		ORDER BY epoch, position`, limit)
	log.Entries, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (e admin.DDLEntry, err error) {
		return e, row.Scan(&e.Epoch, &e.Position, &e.Author, &e.Role, &e.At, &e.Fenced, &e.Statement)
	})
	if err == nil {
		log.Epoch, err = Epoch(ctx, db)
	}
	return log, err
}

// Inherit gives a joining node, whose tables are adopted, what DDL has left on
// its donor. There is no turn during a join, so none of it changes meanwhile.
func Inherit(ctx context.Context, local, donor pg.DB) error {
	var heritage string
	if err := donor.QueryRow(ctx, `SELECT mm_private.heritage()::text`).Scan(&heritage); err != nil {
		return fmt.Errorf("read the donor's DDL history: %w", err)
	}
	return schema.Local(ctx, local, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `SELECT mm_private.inherit($1::text::jsonb)`, heritage)
		return err
	})
}
