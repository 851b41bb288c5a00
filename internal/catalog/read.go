package catalog

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
)

// ErrNoPlanner means that no role can be given a query on all its tables.
var ErrNoPlanner = errors.New("the query would run one owner's code with another's rights")

// NamesObjectsSQL says whether the table $1 has a type such as regclass, whose text depends on the search path.
const NamesObjectsSQL = `EXISTS (SELECT FROM pg_type WHERE oid = ANY (mm_private.types_of($1::oid)) AND oid < 10000 AND typname LIKE 'reg%')`

// Read is ReadTables for one table. Its description is Direct only if that holds until read returns.
func Read(ctx context.Context, conn *pgx.Conn, name ident.Table, read func(*Table) error) error {
	return ReadTables(ctx, conn, []string{name.SQL()}, "LOCK TABLE ONLY "+name.SQL(), func(tx pgx.Tx, planner uint32) error {
		t, err := Load(ctx, tx, name)
		if err != nil {
			return err
		}
		if t.Direct = planner == 0; !t.Direct {
			t.Owner = planner
			if err := tx.QueryRow(ctx, `SELECT `+NamesObjectsSQL, t.OID).Scan(&t.NeedsOurPath); err != nil {
				return err
			}
		}
		return read(t)
	})
}

// ReadTables is for a reading that DDL does not wait for, so that an owner can add code at any moment.
// It tells read whose rights its queries must be planned with, or 0 for ours. It runs lock, a LOCK TABLE
// without its mode, before it takes its snapshot, which a TRUNCATE or a rewrite would else defeat.
func ReadTables(ctx context.Context, conn *pgx.Conn, tables []string, lock string, read func(tx pgx.Tx, planner uint32) error) error {
	const judge = `SELECT planner, exposed FROM mm_private.reader_of($1::text[]::regclass[])`
	for again := true; again; {
		var planner *uint32
		var exposed bool
		// A reading cannot make the function that lends the rights.
		if err := conn.QueryRow(ctx, judge+` WHERE CASE WHEN planner <> 0 THEN mm_private.runner(planner) IS NOT NULL ELSE true END`,
			tables).Scan(&planner, &exposed); err != nil {
			return err
		} else if planner == nil {
			return ErrNoPlanner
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
			return read(tx, *planner)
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
