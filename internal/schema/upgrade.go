package schema

// The folder sql/vN takes a schema from format N-1 to N, so an installation is
// an upgrade from nothing. Inside it, r1, r2 and so on are revisions: they change
// nothing that a release which knows the format relies on, so its links go on.
// A folder that has been released never changes.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
)

// stage is how far a schema has come. The revision is in the comment on mm.identity.
type stage struct{ format, revision int }

func (s stage) files(folders fs.FS) []string {
	folder := strings.TrimSuffix(fmt.Sprintf("sql/v%d/r%d", s.format, s.revision), "/r0")
	names, _ := fs.Glob(folders, folder+"/*.sql") // only a malformed pattern fails
	return names
}

// later lists the stages from here to the last revision of a format.
func (s stage) later(folders fs.FS, format int) (stages []stage) {
	for s.revision++; s.format <= format; s = (stage{format: s.format + 1}) {
		for ; len(s.files(folders)) > 0; s.revision++ {
			stages = append(stages, s)
		}
	}
	return stages
}

func readStage(ctx context.Context, db pg.DB) (s stage, err error) {
	err = db.QueryRow(ctx, `
		SELECT format, coalesce(substring(obj_description(tableoid, 'pg_class') FROM '^revision (\d+)$')::integer, 0)
		FROM mm.identity`).Scan(&s.format, &s.revision)
	return s, err
}

// revisionLockWait is short, since the transaction in the way may be one that only a running node ends.
const revisionLockWait = "2s"

// ErrPostponed means that a revision is still due. The schema can be used without it.
var ErrPostponed = errors.New("an open transaction keeps the schema mm from being revised")

// Upgrade brings the schema that an older release installed up to date, in one transaction.
func Upgrade(ctx context.Context, db pg.DB) error { return upgrade(ctx, db, files, Format) }

func upgrade(ctx context.Context, db pg.DB, folders fs.FS, to int) error {
	from, err := readStage(ctx, db)
	if err != nil || len(from.later(folders, to)) == 0 {
		return err
	}
	wait := "0"
	if from.format == to {
		wait = revisionLockWait
	}
	err = Local(ctx, db, func(tx pgx.Tx) error {
		// Of two that race, the second then finds nothing to do.
		if _, err := tx.Exec(ctx, `SET LOCAL lock_timeout = `+pg.Literal(wait)+`; SELECT FROM mm.identity FOR UPDATE`); err != nil {
			return err
		}
		from, err := readStage(ctx, tx)
		if err != nil {
			return err
		}
		if err := runStages(ctx, tx, folders, from.later(folders, to)); err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `UPDATE mm.identity SET format = $1 WHERE format < $1`, to)
		return err
	})
	if code := pg.Code(err); code == pg.LockNotAvailable || code == pg.DeadlockDetected && from.format == to {
		return ErrPostponed
	}
	return err
}

func runStages(ctx context.Context, tx pgx.Tx, folders fs.FS, stages []stage) error {
	for _, s := range stages {
		for _, name := range s.files(folders) {
			text, err := fs.ReadFile(folders, name)
			if err != nil {
				return err
			}
			if _, err := tx.Exec(ctx, string(text)); err != nil {
				return fmt.Errorf("install %s: %w", name, err)
			}
		}
		if _, err := tx.Exec(ctx, fmt.Sprintf(`COMMENT ON TABLE mm.identity IS 'revision %d'`, s.revision)); err != nil {
			return err
		}
	}
	return nil
}
