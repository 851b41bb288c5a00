package sync

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// arguments are the values of a query for a reading, each a list of texts.
type arguments [][]string

// add returns the SQL for the values, as a text[].
func (a *arguments) add(values ...string) string {
	*a = append(*a, append([]string{}, values...))
	return fmt.Sprintf("($1[%d])::text[]", len(*a))
}

// snapshot queries users' tables. Where planning could run their owner's code, it has the owner's rights.
type snapshot struct {
	tx      pgx.Tx
	planner uint32
}

// plannerOf returns false if no role can be given a query on all these tables.
func plannerOf(ctx context.Context, db pg.DB, tables ...string) (planner uint32, found bool, err error) {
	var role *uint32
	// A reading cannot make the function that lends the rights.
	err = db.QueryRow(ctx, `SELECT role FROM mm_private.planner_of(VARIADIC $1::text[]::regclass[]) role
		WHERE CASE WHEN role <> 0 THEN mm_private.runner(role) IS NOT NULL ELSE true END`, tables).Scan(&role)
	if role == nil {
		return 0, false, err
	}
	return *role, true, err
}

// inSnapshot locks before it takes its snapshot, which a TRUNCATE or a rewrite would else defeat.
func inSnapshot(ctx context.Context, conn *pgx.Conn, table ident.Table, read func(snapshot) error) error {
	planner, _, err := plannerOf(ctx, conn, table.SQL()) // one table always has one
	if err != nil {
		return err
	}
	return readAs(ctx, conn, planner, "SET LOCAL enable_sort = off; LOCK TABLE ONLY "+table.SQL()+" IN ACCESS SHARE MODE", read)
}

func readAs(ctx context.Context, conn *pgx.Conn, planner uint32, setUp string, read func(snapshot) error) error {
	tx, err := conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly})
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // a failed rollback closes the connection, to the same effect
	if _, err := tx.Exec(ctx, setUp); err != nil {
		return err
	}
	return read(snapshot{tx, planner})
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
