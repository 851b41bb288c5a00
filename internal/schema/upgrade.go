package schema

// The folder sql/vN takes a schema from format N-1 to N, so an installation is
// an upgrade from nothing. A folder that has been released never changes.

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
)

// Upgrade brings the schema that an older release installed to Format, in one transaction.
func Upgrade(ctx context.Context, db pg.DB) error { return upgrade(ctx, db, files, Format) }

func upgrade(ctx context.Context, db pg.DB, folders fs.FS, to int) error {
	return Local(ctx, db, func(tx pgx.Tx) error {
		var from int
		if err := tx.QueryRow(ctx, `SELECT format FROM mm.identity`).Scan(&from); err != nil || from >= to {
			return err
		}
		// Of two that race, the second finds no such row.
		if tag, err := tx.Exec(ctx, `UPDATE mm.identity SET format = $2 WHERE format = $1`, from, to); err != nil || tag.RowsAffected() == 0 {
			return err
		}
		return runFolders(ctx, tx, folders, from, to)
	})
}

func runFolders(ctx context.Context, tx pgx.Tx, folders fs.FS, from, to int) error {
	for format := from + 1; format <= to; format++ {
		names, err := fs.Glob(folders, fmt.Sprintf("sql/v%d/*.sql", format))
		if err != nil {
			return err
		}
		for _, name := range names {
			text, err := fs.ReadFile(folders, name)
			if err != nil {
				return err
			}
			if _, err := tx.Exec(ctx, string(text)); err != nil {
				return fmt.Errorf("install %s: %w", name, err)
			}
		}
	}
	return nil
}
