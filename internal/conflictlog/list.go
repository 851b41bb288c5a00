package conflictlog

import (
	"context"
	_ "embed"
	"errors"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/admin"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

//go:embed list.sql
var listSQL string

// List calls each for the conflicts that match, newest first. The tables stand
// for the filter's Table; nil selects all.
func List(ctx context.Context, db pg.DB, filter admin.ConflictFilter, tables []ident.Table, each func(admin.Conflict) error) error {
	var schemas, names []string
	for _, table := range tables {
		schemas, names = append(schemas, table.Schema), append(names, table.Name)
	}
	args := pgx.NamedArgs{
		"id": filter.ID, "schemas": schemas, "names": names, "node": filter.Node, "kind": filter.Kind,
		"since": filter.Since, "until": nil, "limit": filter.Limit,
	}
	if !filter.Until.IsZero() {
		args["until"] = filter.Until
	}
	rows, _ := db.Query(ctx, listSQL, pgx.QueryExecModeDescribeExec, args)
	defer rows.Close()
	for rows.Next() {
		var c admin.Conflict
		var table ident.Table
		if err := rows.Scan(&c.ID, &c.LoggedAt, &table.Schema, &table.Name, &c.Kind, &c.Key,
			&c.Winner.Node, &c.Winner.CommittedAt, &c.Winner.Row, &c.Loser.Node, &c.Loser.CommittedAt, &c.Loser.Row,
			&c.Columns, &c.Differing); err != nil {
			return err
		}
		c.Table = table.String()
		if err := each(c); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Find returns the entry with this id, if there is one.
func Find(ctx context.Context, db pg.DB, id string) (entry Entry, found bool, err error) {
	err = db.QueryRow(ctx, `SELECT to_jsonb(c) FROM mm.conflict_log c WHERE id = $1`, id).Scan(&entry)
	if errors.Is(err, pgx.ErrNoRows) {
		return entry, false, nil
	}
	return entry, err == nil, err
}
