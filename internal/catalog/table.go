// Package catalog describes users' tables as far as writing to them requires.
// SQL in its results is quoted and qualified.
package catalog

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// KeyKind says how a table's keys can be compared.
type KeyKind string

// The kinds of key.
const (
	ExactKey  KeyKind = "exact"  // equal keys have equal text
	HashedKey KeyKind = "hashed" // only PostgreSQL can compare them
	LooseKey  KeyKind = "loose"  // likewise, and it cannot hash them
	NoKey     KeyKind = "none"
)

// Table is one leaf table.
type Table struct {
	Name  ident.Table
	OID   uint32
	Owner uint32
	// Replicated is false for a table that has not been adopted.
	Replicated bool
	// Direct means that writing to it can run no user's code.
	Direct bool
	// NeedsOurPath means that its values, read with the owner's rights, would else be printed under the owner's search path.
	NeedsOurPath bool `json:"-"`
	// Referenced means that another table has a foreign key to it.
	Referenced bool
	// Columns are those that can be written, in the table's order.
	Columns   []Column
	Generated []Column

	KeyKind       KeyKind
	KeyIndex      string
	KeyDeferrable bool
	KeyColumns    []string
	// KeyHasRival means that the planner might seek a key of several columns in another index.
	KeyHasRival bool
	// Constraints are the unique and exclusion constraints besides the key.
	Constraints []Constraint

	// Indexes into Columns. A table without a key has all its columns as its
	// Key, ordered by name, which is the same on every node.
	Key, All, Counters []int `json:"-"`
}

// Column is one column.
type Column struct {
	Name string
	// Position counts from 0 over all the table's columns, generated ones too.
	Position int
	// Type has no modifier, so that a value too long for it fails and is not cut.
	Type string
	// FullType has it, and BaseType is the type under any domains.
	FullType, BaseType string
	Enum               bool // the BaseType is one
	// Carrier casts text to a string type from which no user's cast leads to this one, since
	// that need not read what the type prints. It is "" if text will do, and nil if none will.
	Carrier        *string
	Collation      string // "" or a COLLATE clause
	Equals         string // the operator that compares a key column
	Expression     string // of a generated column
	IdentityAlways bool
	Counter        bool
	// Feeds means that a generated column is computed from it, by a function or text search configuration that may be replaced.
	Feeds bool
	// Constrained means that one of the Constraints may depend on it.
	Constrained bool
	// Added means that replicated DDL added it. Missing is what the rows got
	// that were there, and so what a change from before then gets.
	Added   bool
	Missing *string
}

// FromText returns the SQL that reads a text with the column's input function, as one of its three types.
func (c *Column) FromText(text, sqlType string) string {
	if c.isXML() {
		text = "pg_catalog.regexp_replace(" + text + `, E'^\n', E'\n\n')`
	}
	return text + *c.Carrier + "::" + sqlType
}

// Each printing of an xml value drops a leading newline, so one must be added for it to print the same again.
func (c *Column) isXML() bool { return c.BaseType == "pg_catalog.xml" }

// Copyable reports whether COPY may write the table's rows as they were printed.
func (t *Table) Copyable() bool {
	return t.Direct && !slices.ContainsFunc(t.Columns, func(c Column) bool { return c.isXML() })
}

// BuiltIn reports whether the column's type is PostgreSQL's own, and so has no domain's checks in it.
func (c *Column) BuiltIn() bool { return strings.HasPrefix(c.Type, "pg_catalog.") }

// Constraint forbids two rows for which every Term holds.
type Constraint struct {
	Name             string
	Predicate        string
	NullsNotDistinct bool
	Deferrable       bool
	// Invalid is an index that is being built, or whose build failed. It is enforced, but on this node only.
	Invalid bool
	// Plain is an immediate unique index on built-in scalar types and enums, in their usual order.
	Plain bool
	Terms []Term
}

// Term compares one expression of two rows.
type Term struct{ Expression, Operator string }

// ErrNoTable is Load's error for a name that is not a table here.
var ErrNoTable = errors.New("there is no such table")

// ErrOtherColumns means that a table has changed since its columns were listed.
var ErrOtherColumns = errors.New("the table has other columns than when the comparison began")

//go:embed table.sql
var tableSQL string

var (
	loadSQL    = "SELECT (" + tableSQL + ") FROM (SELECT $1::name, $2::name) wanted(schema_name, table_name)"
	loadAllSQL = "SELECT (" + tableSQL + ") FROM unnest($1::name[], $2::name[]) WITH ORDINALITY wanted(schema_name, table_name, place) ORDER BY place"
)

// Load describes a table in a database that has our schema.
func Load(ctx context.Context, db pg.DB, name ident.Table) (*Table, error) {
	return scan(db.QueryRow(ctx, loadSQL, name.Schema, name.Name), name)
}

// LoadAll is Load in one statement, as starting that takes longer than describing a table.
// With an error it returns the tables before the one that failed.
func LoadAll(ctx context.Context, db pg.DB, names []ident.Table) (tables []*Table, err error) {
	if len(names) == 0 {
		return nil, nil
	}
	schemas, relations := make([]string, len(names)), make([]string, len(names))
	for i, name := range names {
		schemas[i], relations[i] = name.Schema, name.Name
	}
	rows, _ := db.Query(ctx, loadAllSQL, schemas, relations)
	defer rows.Close()
	for rows.Next() {
		t, err := scan(rows, names[len(tables)])
		if err != nil {
			return tables, err
		}
		tables = append(tables, t)
	}
	return tables, rows.Err()
}

func scan(row pgx.Row, name ident.Table) (t *Table, err error) {
	switch err := row.Scan(&t); {
	case err != nil:
		return nil, fmt.Errorf("describe %s: %w", name, err)
	case t == nil:
		return nil, fmt.Errorf("%s: %w", name, ErrNoTable)
	}
	t.Name = name
	for i, column := range t.Columns {
		if column.Carrier == nil {
			return nil, fmt.Errorf("table %s cannot be written, as its type %s has casts from text, varchar and char: drop one of those casts", name, column.BaseType)
		}
		t.All = append(t.All, i)
		if column.Counter {
			t.Counters = append(t.Counters, i)
		}
	}
	names, key := t.ColumnNames(), t.KeyColumns
	if t.KeyKind == NoKey {
		key = slices.Sorted(slices.Values(names))
	}
	for _, column := range key {
		i := slices.Index(names, column)
		if i < 0 {
			return nil, fmt.Errorf("table %s has lost its key column %q: run SELECT mm.adopt(%s)", name, column, pg.Literal(name.SQL()))
		}
		t.Key = append(t.Key, i)
	}
	return t, nil
}

// ColumnNames returns the names of Columns.
func (t *Table) ColumnNames() []string {
	names := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		names[i] = column.Name
	}
	return names
}

// Replicated lists the leaf tables that replicate, by name.
func Replicated(ctx context.Context, db pg.DB) ([]ident.Table, error) {
	return listedIn(ctx, db, "mm.tables")
}

// Excluded lists the excluded tables, by name.
func Excluded(ctx context.Context, db pg.DB) ([]ident.Table, error) {
	return listedIn(ctx, db, "mm.excluded")
}

func listedIn(ctx context.Context, db pg.DB, list string) ([]ident.Table, error) {
	rows, _ := db.Query(ctx, `
		SELECT n.nspname, c.relname
		FROM `+list+` t JOIN pg_class c ON c.oid = t.rel JOIN pg_namespace n ON n.oid = c.relnamespace
		ORDER BY 1, 2`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[ident.Table])
}
