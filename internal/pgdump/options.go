package pgdump

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
)

// Recent minor releases keep a column option for themselves. A pg_dump from
// before them takes it for the user's, and a server from before them refuses it.

// internalOptions returns them with their values, by which they are told from users' text.
func internalOptions(ctx context.Context, dsn pg.DSN) ([]string, error) {
	conn, err := pg.Connect(ctx, dsn, "schema dump", nil)
	if err != nil {
		return nil, err
	}
	defer pg.Close(conn)
	rows, _ := conn.Query(ctx, `SELECT DISTINCT o FROM pg_attribute, unnest(attoptions) o WHERE starts_with(o, 'pg_attver=')`)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

const identifier = `(?:"[^"]*"|\w)+`

var columnOptions = regexp.MustCompile(`(?m)^(ALTER (?:FOREIGN )?TABLE ONLY ` + identifier + `\.` + identifier + ` ALTER COLUMN ` + identifier + ` SET \()(.*)\);$`)

func withoutOptions(script string, unwanted []string) string {
	return columnOptions.ReplaceAllStringFunc(script, func(statement string) string {
		parts := columnOptions.FindStringSubmatch(statement)
		kept := slices.DeleteFunc(strings.Split(parts[2], ", "), func(option string) bool { return slices.Contains(unwanted, option) })
		if len(kept) == 0 {
			return ""
		}
		return parts[1] + strings.Join(kept, ", ") + ");"
	})
}
