package sync

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/admin"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

//go:embed sql/verify_objects.sql
var verifyObjectsSQL string

// schemaObject is one row of verify_objects.sql, but for its definition.
type schemaObject struct {
	table    ident.Table
	name     string
	decisive bool
}

// objectDifference has each node's definition, or "" where the object is missing.
type objectDifference struct {
	schemaObject
	definitions []string
}

// compareSchemas confirms differences as search does for rows, since DDL may be in flight.
func (c *comparer) compareSchemas(ctx context.Context) ([]objectDifference, error) {
	differences, err := c.readObjectDifferences(ctx)
	for reading := 1; reading < steadyReadings && len(differences) > 0 && err == nil; reading++ {
		if err := c.Settle(ctx); err != nil {
			return nil, err
		}
		var now map[schemaObject][]string
		now, err = c.readObjectDifferences(ctx)
		maps.DeleteFunc(differences, func(o schemaObject, was []string) bool { return !slices.Equal(was, now[o]) })
	}
	var sorted []objectDifference
	for object, definitions := range differences {
		sorted = append(sorted, objectDifference{object, definitions})
	}
	slices.SortFunc(sorted, func(a, b objectDifference) int { return cmp.Compare(a.name, b.name) })
	return sorted, err
}

func (c *comparer) readObjectDifferences(ctx context.Context) (map[schemaObject][]string, error) {
	oneMajor := !slices.ContainsFunc(c.conns, func(conn *pgx.Conn) bool {
		return pg.MajorVersion(conn.PgConn()) != pg.MajorVersion(c.conns[0].PgConn())
	})
	nodes, err := onAll(c, func(_ int, conn *pgx.Conn) (map[schemaObject]string, error) {
		objects := map[schemaObject]string{}
		var o schemaObject
		var definition string
		rows, _ := conn.Query(ctx, verifyObjectsSQL, c.Scope, oneMajor)
		_, err := pgx.ForEachRow(rows, []any{&o.table.Schema, &o.table.Name, &o.name, &o.decisive, &definition}, func() error {
			if c.Tables == nil || slices.Contains(c.Tables, o.table) {
				objects[o] = definition
			}
			return nil
		})
		return objects, err
	})
	differences := map[schemaObject][]string{}
	for _, objects := range nodes {
		for o, definition := range objects {
			if slices.ContainsFunc(nodes, func(other map[schemaObject]string) bool { return !sameDefinition(other[o], definition) }) && differences[o] == nil {
				for _, other := range nodes {
					differences[o] = append(differences[o], other[o])
				}
			}
		}
	}
	return differences, err
}

func (c *comparer) describeObjects(objects []objectDifference) []admin.SchemaDifference {
	// That a table is missing says all about its parts.
	missing := map[ident.Table]string{}
	for _, o := range objects {
		if o.isTable() && slices.Contains(o.definitions, "") {
			missing[o.table] = o.name
		}
	}
	var described []admin.SchemaDifference
	for _, o := range objects {
		if whole, found := missing[o.table]; found && o.name != whole {
			continue
		}
		d := admin.SchemaDifference{Object: o.name, Definitions: admin.Row{}}
		for i, definition := range o.definitions {
			if d.Definitions[c.Replicas[i].Name] = nil; definition != "" {
				d.Definitions[c.Replicas[i].Name] = &definition
			}
		}
		described = append(described, d)
	}
	return described
}

func (o schemaObject) isTable() bool { return strings.HasPrefix(o.name, "table ") }

// obstacleTo says why a table's rows cannot be compared, if so.
func obstacleTo(table ident.Table, objects []objectDifference) *problem.Problem {
	for _, o := range objects {
		if o.decisive && o.table == table {
			return &problem.Problem{
				What: fmt.Sprintf("the rows of %s were not compared, as %s differs between the nodes", table, o.name),
				Fix:  "make the definitions equal, on the node that is wrong, after SET mm.local_ddl = on",
			}
		}
	}
	return nil
}
