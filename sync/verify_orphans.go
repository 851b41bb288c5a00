package sync

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/admin"
	"pgmm/internal/catalog"
	"pgmm/internal/pg"
)

//go:embed sql/verify_orphans.sql
var verifyOrphansSQL string

type foreignKey struct{ Table, Name, References, Query string }

func readForeignKeys(ctx context.Context, db pg.DB, tables ...string) ([]foreignKey, error) {
	rows, _ := db.Query(ctx, verifyOrphansSQL, pgx.QueryExecModeExec, tables)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[foreignKey])
}

// admit looks at the key again, now that its columns cannot change their types.
func (k foreignKey) admit(ctx context.Context, read snapshot) error {
	now, err := readForeignKeys(ctx, read.tx, k.Table)
	if err == nil && !slices.Contains(now, k) {
		return catalog.ErrNoPlanner
	}
	return err
}

// findOrphans reads the local node only, as orphans are the same wherever rows are.
// A child may arrive before its parent, so an orphan must outlast waits for the links.
func (c *comparer) findOrphans(ctx context.Context, tables []comparand, found func(admin.Orphans) error) error {
	names := make([]string, len(tables))
	for i, table := range tables {
		names[i] = table.name.SQL()
	}
	keys, err := readForeignKeys(ctx, c.conns[0], names...)
	if err != nil {
		return err
	}
	for _, key := range keys {
		orphans, err := c.lastingOrphans(ctx, key)
		if len(orphans) > 0 && err == nil {
			err = found(admin.Orphans{
				Table: key.Table, Constraint: key.Name, References: key.References,
				Keys: orphans[:min(len(orphans), listedRows)], More: len(orphans) > listedRows,
			})
		}
		if err != nil && !changedByDDL(err) {
			return fmt.Errorf("foreign key %s of %s: %w", key.Name, key.Table, err)
		}
	}
	return nil
}

// lastingOrphans finds none where the query would run one owner's code with another's rights.
func (c *comparer) lastingOrphans(ctx context.Context, foreign foreignKey) (orphans []string, err error) {
	tables := []string{foreign.Table, foreign.References}
	for reading := 1; ; reading++ {
		var args arguments
		again := fmt.Sprintf(`SELECT key FROM (%s) o(key) WHERE %t OR key = ANY (%s) ORDER BY key LIMIT %d`, foreign.Query, reading == 1, args.add(orphans...), countedRows)
		var key string
		orphans = nil
		err := readTables(ctx, c.conns[0], tables, "LOCK TABLE "+strings.Join(tables, ", "), func(read snapshot) error {
			if err := foreign.admit(ctx, read); err != nil {
				return err
			}
			return read.each(ctx, again, args, []any{&key}, func() error { orphans = append(orphans, key); return nil })
		})
		if errors.Is(err, catalog.ErrNoPlanner) {
			return nil, nil
		} else if err != nil || len(orphans) == 0 || reading == steadyReadings {
			return orphans, err
		}
		if err := c.Settle(ctx); err != nil {
			return nil, err
		}
	}
}
