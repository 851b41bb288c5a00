package sync

import (
	"context"
	_ "embed"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/pgdump"
)

var (
	//go:embed sql/objects.sql
	objectsSQL string
	//go:embed sql/unchecked.sql
	uncheckedSQL string
)

// SchemaOptions say how the donor's schema reaches the joining node.
type SchemaOptions struct {
	Scope ident.Scope `json:"scope"`
	Omit  pgdump.Omit `json:"omit"`
	// Exists means that the tables are there already, empty.
	Exists bool `json:"exists"`
}

// dump is the part of the donor's schema that the cluster's scope holds.
type dump struct {
	archive *pgdump.Archive
	entries []pgdump.Entry
	objects map[pgdump.Object]object
}

// step is one transaction of the schema.
type step struct {
	stage      stage
	title      string
	statements string
}

func dumpSchema(ctx context.Context, donor *pgx.Conn, dsn pg.DSN, scope ident.Scope) (*dump, error) {
	tool, err := pgdump.Find(ctx, pgdump.Folders(), pg.MajorVersion(donor.PgConn()))
	if err != nil {
		return nil, err
	}
	d := &dump{objects: map[pgdump.Object]object{}}
	if d.archive, err = tool.Dump(ctx, dsn, "mm", "mm_private"); err != nil {
		return nil, err
	}
	var key pgdump.Object
	var o object
	rows, _ := donor.Query(ctx, objectsSQL)
	_, err = pgx.ForEachRow(rows, []any{&key.Catalog, &key.OID, &o.ours, &o.scope, &o.table, &o.tableBytes}, func() error {
		d.objects[key] = o
		return nil
	})
	d.entries = selectEntries(d.archive.Entries, d.objects, scope)
	return d, err
}

// steps returns the schema as SQL for a server of the given major version.
func (d *dump) steps(ctx context.Context, donor *pgx.Conn, omit pgdump.Omit, major int) ([]step, error) {
	constraints, err := readUnchecked(ctx, donor)
	if err != nil {
		return nil, err
	}
	var definers map[pgdump.EntryID]definer
	if !omit.Owner { // else every object becomes ours
		if definers, err = readDefiners(ctx, donor, d.entries); err != nil {
			return nil, err
		}
	}
	var steps []step
	for _, g := range groupEntries(d.entries, d.objects) {
		var statements strings.Builder
		var dumped []pgdump.Entry
		for _, entry := range g.entries {
			own := constraints[entry.Object]
			statements.WriteString(definers[entry.ID].wrap(own.add) + own.validate)
			if !own.complete {
				dumped = append(dumped, entry)
			}
		}
		for len(dumped) > 0 {
			by, n := definers[dumped[0].ID], 1
			for by.role == "" && n < len(dumped) && definers[dumped[n].ID].role == "" {
				n++
			}
			script, err := d.archive.SQL(ctx, dumped[:n], omit, major)
			if err != nil {
				return nil, err
			}
			statements.WriteString(by.wrap(script))
			dumped = dumped[n:]
		}
		steps = append(steps, step{g.stage, g.entries[0].Title, statements.String()})
	}
	return steps, nil
}

// unchecked adds a constraint without checking the rows. That would fail for a
// foreign key: tables are copied at different moments, and the donor may hold
// orphans left by a race.
type unchecked struct {
	add, validate string
	// complete is false if the dump's own statement must follow.
	complete bool
}

func readUnchecked(ctx context.Context, donor *pgx.Conn) (map[pgdump.Object]unchecked, error) {
	constraints := map[pgdump.Object]unchecked{}
	var id pgdump.Object
	var u unchecked
	rows, _ := donor.Query(ctx, uncheckedSQL)
	_, err := pgx.ForEachRow(rows, []any{&id.Catalog, &id.OID, &u.complete, &u.add, &u.validate}, func() error {
		constraints[id] = u
		return nil
	})
	return constraints, err
}
