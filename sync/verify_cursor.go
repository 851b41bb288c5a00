package sync

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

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

// errNoPlanner means that no role can be given a query on all its tables.
var errNoPlanner = errors.New("the query would run one owner's code with another's rights")

// inSnapshot reads one table, without those that inherit from it.
func inSnapshot(ctx context.Context, conn *pgx.Conn, table ident.Table, read func(snapshot) error) error {
	return readTables(ctx, conn, []string{table.SQL()}, "SET LOCAL enable_sort = off; LOCK TABLE ONLY "+table.SQL(), read)
}

// readTables runs lock, a LOCK TABLE without its mode, before it takes its
// snapshot, which a TRUNCATE or a rewrite would else defeat.
func readTables(ctx context.Context, conn *pgx.Conn, tables []string, lock string, read func(snapshot) error) error {
	const judge = `SELECT planner, exposed FROM mm_private.reader_of($1::text[]::regclass[])`
	for again := true; again; {
		var planner *uint32
		var exposed bool
		// A reading cannot make the function that lends the rights.
		if err := conn.QueryRow(ctx, judge+` WHERE CASE WHEN planner <> 0 THEN mm_private.runner(planner) IS NOT NULL ELSE true END`,
			tables).Scan(&planner, &exposed); err != nil {
			return err
		} else if planner == nil {
			return errNoPlanner
		}
		mode := " IN ACCESS SHARE MODE"
		if exposed {
			mode = " IN SHARE UPDATE EXCLUSIVE MODE"
		}
		err := rolledBack(ctx, conn, lock+mode, func(tx pgx.Tx) error {
			if again = false; exposed {
				err := tx.QueryRow(ctx, `SELECT planner IS DISTINCT FROM $2 FROM (`+judge+`) now`, tables, *planner).Scan(&again)
				if err != nil || again {
					return err
				}
			}
			return read(snapshot{tx, *planner})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func rolledBack(ctx context.Context, conn *pgx.Conn, setUp string, do func(pgx.Tx) error) error {
	tx, err := conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly})
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // a failed rollback closes the connection, to the same effect
	if _, err := tx.Exec(ctx, setUp); err != nil {
		return err
	}
	return do(tx)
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
