package sync

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/catalog"
	"pgmm/internal/ident"
)

// arguments are the values of a query for a reading, each a list of texts.
type arguments [][]string

// add returns the SQL for the values, as a text[].
func (a *arguments) add(values ...string) string {
	*a = append(*a, append([]string{}, values...))
	return fmt.Sprintf("($1[%d])::text[]", len(*a))
}

// snapshot queries users' tables. Planning can run their owner's code, so it has the owner's rights.
type snapshot struct {
	tx      pgx.Tx
	planner uint32
}

// inSnapshot reads one table, without those that inherit from it.
func inSnapshot(ctx context.Context, conn *pgx.Conn, table ident.Table, read func(snapshot) error) error {
	return readTables(ctx, conn, []string{table.SQL()}, "SET LOCAL enable_sort = off; LOCK TABLE ONLY "+table.SQL(), read)
}

func readTables(ctx context.Context, conn *pgx.Conn, tables []string, lock string, read func(snapshot) error) error {
	return catalog.ReadTables(ctx, conn, tables, lock, func(tx pgx.Tx, planner uint32) error { return read(snapshot{tx, planner}) })
}

// each scans every row of a query, which is planned with its values, and calls do.
func (s snapshot) each(ctx context.Context, query string, args arguments, scans []any, do func() error) error {
	if _, err := s.tx.Exec(ctx, `SELECT mm_private.open_rows($1, $2, $3)`, s.planner, query, append([][]string{}, args...)); err != nil {
		return err
	}
	rows, _ := s.tx.Query(ctx, `FETCH ALL FROM mm_rows`, pgx.QueryExecModeExec)
	if _, err := pgx.ForEachRow(rows, scans, do); err != nil {
		return err
	}
	_, err := s.tx.Exec(ctx, `CLOSE ALL`)
	return err
}
