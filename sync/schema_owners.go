package sync

import (
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
	"pgmm/internal/pgdump"
)

//go:embed sql/confined.sql
var confinedSQL string

// definer is the role that makes an object whose definition runs a user's code,
// and where. The zero value is ourselves.
type definer struct {
	role, home, tablespace string
	schemas                []string
}

type definers map[pgdump.Object]definer

func readDefiners(ctx context.Context, donor *pgx.Conn, entries []pgdump.Entry) (map[pgdump.EntryID]definer, error) {
	byObject := definers{}
	var id pgdump.Object
	var d definer
	rows, _ := donor.Query(ctx, confinedSQL)
	_, err := pgx.ForEachRow(rows, []any{&id.Catalog, &id.OID, &d.role, &d.home, &d.schemas, &d.tablespace}, func() error {
		byObject[id] = d
		return nil
	})
	return byObject.ofEntries(entries), err
}

// ofEntries adds the attachments of partitions and their indexes, which are no objects themselves.
func (byObject definers) ofEntries(entries []pgdump.Entry) map[pgdump.EntryID]definer {
	byEntry := map[pgdump.EntryID]definer{}
	for _, entry := range entries {
		if d, found := byObject[entry.Object]; found && !entry.Is("MATERIALIZED VIEW DATA") {
			byEntry[entry.ID] = d
		}
	}
	for _, entry := range entries {
		if entry.Object.Catalog != 0 || !entry.Is("TABLE ATTACH", "INDEX ATTACH") {
			continue
		}
		var attacher definer
		for _, need := range entry.Needs {
			if d, found := byEntry[need]; found {
				attacher.role, attacher.schemas = d.role, append(append(attacher.schemas, d.home), d.schemas...)
			}
		}
		byEntry[entry.ID] = attacher
	}
	return byEntry
}

// wrap returns SQL that runs statements with the definer's rights.
func (d definer) wrap(statements string) string {
	if d.role == "" || statements == "" {
		return statements
	}
	schemas := make([]string, len(d.schemas))
	for i, schema := range d.schemas {
		schemas[i] = pg.Literal(schema)
	}
	return fmt.Sprintf("SELECT mm_private.define_as(%s, %s, ARRAY[%s]::pg_catalog.name[], %s, %s);\n",
		pg.Literal(d.role), pg.Literal(d.home), strings.Join(schemas, ", "), pg.Literal(d.tablespace), pg.Literal(statements))
}
