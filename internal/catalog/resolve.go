package catalog

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

// Parse reads a table's name as a user types it in SQL. Without a schema it
// means the table in public, else the only one so named. The table need not exist.
func Parse(ctx context.Context, db pg.DB, typed string) (ident.Table, error) {
	var parts []string
	err := db.QueryRow(ctx, `SELECT parse_ident($1)::name[]::text[]`, typed).Scan(&parts)
	switch {
	case strings.HasPrefix(pg.Code(err), "22") || len(parts) > 2: // a data exception
		return ident.Table{}, &problem.Problem{What: fmt.Sprintf("%q is not a table's name", typed), Fix: `write it as in SQL: name, schema.name or '"Mixed Case"'`}
	case err != nil:
		return ident.Table{}, err
	case len(parts) == 2:
		return ident.Table{Schema: parts[0], Name: parts[1]}, nil
	}
	rows, _ := db.Query(ctx, `
		SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relname = $1 AND relkind IN ('r', 'p') AND nspname !~ '^pg_' AND nspname NOT IN ('mm', 'mm_private', 'information_schema')
		ORDER BY nspname <> 'public', nspname`, parts[0])
	schemas, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if len(schemas) > 1 && schemas[0] != "public" {
		err = &problem.Problem{What: fmt.Sprintf("the schemas %s each have a table %s", strings.Join(schemas, ", "), typed), Fix: "name the schema too"}
	}
	return ident.Table{Schema: append(schemas, "public")[0], Name: parts[0]}, err
}

// WithPartitions returns a table that can replicate and then those of its partitions that can, parents first.
func WithPartitions(ctx context.Context, db pg.DB, root ident.Table) ([]ident.Table, error) {
	rows, _ := db.Query(ctx, `
		SELECT nspname, relname
		FROM (SELECT to_regclass($1), 0 UNION SELECT relid, level FROM pg_partition_tree(to_regclass($1))) tree(rel, level)
		JOIN pg_class c ON c.oid = rel JOIN pg_namespace n ON n.oid = relnamespace
		WHERE rel IN (SELECT mm_private.user_tables()) ORDER BY level, relname, nspname`, root.SQL())
	return pgx.CollectRows(rows, pgx.RowToStructByPos[ident.Table])
}

// Family returns the named table with its partitions and children, or ErrNoTable with just the name.
func Family(ctx context.Context, db pg.DB, typed string) ([]ident.Table, error) {
	table, err := Parse(ctx, db, typed)
	if err != nil {
		return nil, err
	}
	rows, _ := db.Query(ctx, `
		WITH RECURSIVE family(id) AS (SELECT to_regclass($1)::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id)
		SELECT nspname, relname FROM family JOIN pg_class c ON c.oid = id JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relkind IN ('r', 'p')`, table.SQL())
	family, err := pgx.CollectRows(rows, pgx.RowToStructByPos[ident.Table])
	if err == nil && len(family) == 0 {
		return []ident.Table{table}, fmt.Errorf("%s: %w", table, ErrNoTable)
	}
	return family, err
}
