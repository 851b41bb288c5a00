package sync

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

var (
	//go:embed sql/needs.sql
	needsSQL string
	//go:embed sql/shapes.sql
	shapesSQL string
	//go:embed sql/reordered.sql
	reorderedSQL string
)

// CheckSchema reports all that would keep the donor's schema from the local
// database. It changes nothing.
func CheckSchema(ctx context.Context, local *pgx.Conn, donorDSN pg.DSN, options SchemaOptions) error {
	donor, err := pg.Connect(ctx, donorDSN, "join check", nil)
	if err != nil {
		return err
	}
	defer pg.Close(donor)
	if options.Exists {
		return errors.Join(checkWhole(ctx, donor), checkPrepared(ctx, local, donor))
	}
	d, err := dumpSchema(ctx, donor, donorDSN, options.Scope)
	if err == nil {
		err = d.checkNeeds(ctx, local, donor, options)
	}
	return errors.Join(checkWhole(ctx, donor), checkRowTypes(ctx, donor), err)
}

func checkRowTypes(ctx context.Context, donor pg.DB) error {
	var problems []problem.Problem
	var table string
	rows, _ := donor.Query(ctx, reorderedSQL)
	_, err := pgx.ForEachRow(rows, []any{&table}, func() error {
		problems = append(problems, problem.Problem{
			What: fmt.Sprintf("a copy of table %s would have its inherited columns first, and a column holds its row type", table),
			Why:  "such values travel as text, so their fields would change places",
			Fix:  "make the schema yourself, that table with the donor's order of columns and then ALTER TABLE ... INHERIT, and join with --schema-exists",
		})
		return nil
	})
	return cmp.Or(err, problem.Join(problems))
}

func checkWhole(ctx context.Context, donor pg.DB) error {
	var lacking bool
	if err := donor.QueryRow(ctx, `SELECT EXISTS (SELECT FROM mm.skipped)`).Scan(&lacking); err != nil || !lacking {
		return err
	}
	return &problem.Problem{
		What: "the donor has set transactions aside",
		Why:  "its copy would lack them too, and nothing would say so",
		Fix:  "join through another member, or first retry or discard them: see `mmctl skip --help`",
	}
}

// needs says, for each kind of thing that lives outside a database, how to look for one and how to get one.
var needs = map[string]struct{ exists, fix string }{
	"role": {"SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = $1)",
		"CREATE ROLE %s; (pg_dumpall --roles-only on the donor has its attributes), or join with --no-owner --no-privileges"},
	"extension": {"SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = $1)",
		"install the package that provides %s on this server; the join creates the extension"},
	"tablespace": {"SELECT EXISTS (SELECT FROM pg_tablespace WHERE spcname = $1)",
		"CREATE TABLESPACE %s LOCATION '...'; or join with --no-tablespaces"},
}

func (d *dump) checkNeeds(ctx context.Context, local, donor pg.DB, options SchemaOptions) error {
	var catalogs, oids []uint32
	for _, entry := range d.entries {
		catalogs, oids = append(catalogs, entry.Object.Catalog), append(oids, entry.Object.OID)
	}
	var problems []problem.Problem
	var kind, name string
	rows, _ := donor.Query(ctx, needsSQL, catalogs, oids, !options.Omit.Owner, !options.Omit.Privileges, !options.Omit.Tablespaces)
	_, err := pgx.ForEachRow(rows, []any{&kind, &name}, func() error {
		var exists bool
		err := local.QueryRow(ctx, needs[kind].exists, name).Scan(&exists)
		if !exists {
			problems = append(problems, problem.Problem{
				What: fmt.Sprintf("this server lacks the %s %q", kind, name),
				Why:  "the donor's schema uses it",
				Fix:  fmt.Sprintf(needs[kind].fix, ident.Quote(name)),
			})
		}
		return err
	})
	return cmp.Or(err, problem.Join(problems))
}

// shapes holds, for each table, the facts that must be equal on all nodes.
type shapes map[ident.Table][]string

func readShapes(ctx context.Context, db pg.DB) (shapes, error) {
	all := shapes{}
	var table ident.Table
	var facts []string
	rows, _ := db.Query(ctx, shapesSQL)
	_, err := pgx.ForEachRow(rows, []any{&table.Schema, &table.Name, &facts}, func() error {
		all[table] = slices.Clone(facts)
		return nil
	})
	return all, err
}

func (s shapes) tables() []ident.Table {
	return slices.SortedFunc(maps.Keys(s), func(a, b ident.Table) int { return cmp.Compare(a.String(), b.String()) })
}

// checkPrepared compares a database that the user has prepared with the donor.
func checkPrepared(ctx context.Context, local *pgx.Conn, donor pg.DB) error {
	want, err := readShapes(ctx, donor)
	if err != nil {
		return err
	}
	have, err := readShapes(ctx, local)
	if err != nil {
		return err
	}
	const partitioned = "42809" // such a table has no rows of its own
	problems := compareShapes(have, want)
	for _, table := range have.tables() {
		// Unlike a query, COPY runs none of the functions in a table's indexes.
		copied, err := local.PgConn().CopyTo(ctx, io.Discard, "COPY "+table.SQL()+" TO STDOUT")
		if err != nil && pg.Code(err) != partitioned {
			return err
		}
		if copied.RowsAffected() > 0 && want[table] != nil {
			problems = append(problems, problem.Problem{
				What: fmt.Sprintf("table %s is not empty", table),
				Why:  "its rows would be on no other node",
				Fix:  fmt.Sprintf("save what you need, then TRUNCATE %s;", table),
			})
		}
	}
	return problem.Join(problems)
}

func compareShapes(have, want shapes) []problem.Problem {
	const fix = "make it as pg_dump --schema-only shows it on the donor, or join an empty database without --schema-exists"
	var problems []problem.Problem
	for _, table := range want.tables() {
		facts, exists := have[table]
		if !exists {
			problems = append(problems, problem.Problem{What: fmt.Sprintf("table %s is missing", table), Why: "the donor has it", Fix: fix})
			continue
		}
		differences := slices.Concat(onlyIn("the donor", want[table], facts), onlyIn("this node", facts, want[table]))
		if len(differences) > 0 {
			problems = append(problems, problem.Problem{
				What: fmt.Sprintf("table %s differs from the donor's", table), Why: strings.Join(differences, "; "), Fix: fix})
		}
	}
	for _, table := range have.tables() {
		if _, exists := want[table]; !exists {
			problems = append(problems, problem.Problem{
				What: fmt.Sprintf("table %s is not on the donor", table),
				Why:  "every node has the same tables",
				Fix:  fmt.Sprintf("DROP TABLE %s; and create it again after the join", table),
			})
		}
	}
	return problems
}

func onlyIn(where string, facts, others []string) []string {
	var lines []string
	for _, fact := range facts {
		if !slices.ContainsFunc(others, func(other string) bool { return sameDefinition(other, fact) }) {
			lines = append(lines, "only "+where+" has "+fact)
		}
	}
	return lines
}
