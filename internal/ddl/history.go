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
		FROM (SELECT * FROM mm.ddl_log WHERE position > 0 ORDER BY epoch DESC, position DESC LIMIT $1) latest LEFT JOIN mm.node_names USING (node_id)
		ORDER BY epoch, position`, limit)
	log.Entries, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (e admin.DDLEntry, err error) {
		return e, row.Scan(&e.Epoch, &e.Position, &e.Author, &e.Role, &e.At, &e.Fenced, &e.Statement)
	})
	if err == nil {
		log.Epoch, err = Epoch(ctx, db)
	}
	return log, err
}

// PassGap moves a database past epochs that are lost, and marks the first in its log, at position 0.
func PassGap(ctx context.Context, db pg.DB, first, last uint64) error {
	_, err := db.Exec(ctx, `
		WITH passed AS (UPDATE mm.epoch SET epoch = $2 WHERE epoch = $1::bigint - 1 RETURNING epoch)
		INSERT INTO mm.ddl_log SELECT $1, 0, 0, '', now(), false, '-- lost with its author' FROM passed`, first, last)
	return err
}

// Applied reports whether a database has reached an epoch, other than by passing a gap that begins with it.
func Applied(ctx context.Context, db pg.DB, epoch uint64) (applied bool, err error) {
	err = db.QueryRow(ctx, `SELECT epoch >= $1 AND NOT EXISTS (SELECT FROM mm.ddl_log l WHERE l.epoch = $1 AND position = 0) FROM mm.epoch`, epoch).Scan(&applied)
	return applied, err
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
