package apply

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

// join is the SQL around a statement's source that finds each row's key in the table t.
type join struct {
	before, after string
	// pass is set if it reads t once.
	pass pass
}

// pass is SQL that has the planner read a table once, in one way. Nested loops would read it for
// each row. It also gives the join the memory for a whole batch, so that it needs no file.
type pass string

const (
	anyPass = `SELECT set_config('enable_nestloop', 'off', true), set_config('work_mem', '64MB', true), `
	// Scattered rows push a hash table out of the processor's cache, while a merge reads its keys in order.
	inKeyOrder pass = anyPass + `set_config('enable_hashjoin', 'off', true)`
	// In a range this takes each page once, and spares the index the marking of dead entries.
	inPageOrder pass = anyPass + `set_config('enable_indexscan', 'off', true)`

	afterPassSQL = `SELECT set_config(name, NULL, true) FROM unnest('{enable_nestloop,work_mem,enable_hashjoin,enable_indexscan}'::text[]) name`
)

func (j join) onePass() bool { return j.pass != "" }

// onePassFrom is the number of keys from which one pass is worth a join's setup.
const onePassFrom = 1000

var (
	integerTypes = []string{"pg_catalog.int2", "pg_catalog.int4", "pg_catalog.int8"}
	// listedTypes are cheap for the server to sort.
	listedTypes = append([]string{"pg_catalog.uuid"}, integerTypes...)
)

// keyLookup adds the keys of rows, and returns the rest of a SELECT from the row that has that key.
func (p *params) keyLookup(t *catalog.Table, alias string, rows []change.Row) string {
	columns, values := p.keySides(t, alias, rows)
	from := fmt.Sprintf("FROM ONLY %s %s", t.Name.SQL(), alias)
	if t.KeyHasRival && t.KeyKind == catalog.ExactKey && !t.KeyDeferrable {
		return from + throughIndex(columns, values, "true")
	}
	return from + whereKey(t, columns, values)
}

// keySides adds the keys of rows, and returns the SQL for each key column and for its values.
func (p *params) keySides(t *catalog.Table, alias string, rows []change.Row) (columns, values []string) {
	for _, c := range t.Key {
		column := t.Columns[c]
		columns = append(columns, fmt.Sprintf("%s.%s::%s", alias, ident.Quote(column.Name), column.BaseType))
		values = append(values, p.typed(t, rows, c, column.BaseType)+column.Collation)
	}
	return columns, values
}

func whereKey(t *catalog.Table, columns, values []string) string {
	terms := make([]string, len(t.Key))
	for i, c := range t.Key {
		terms[i] = columns[i] + " " + t.Columns[c].Equals + " " + values[i]
	}
	return " WHERE " + strings.Join(terms, " AND ")
}

// storedByKey adds the keys of rows, and returns a query for readMatches that finds their stored rows.
func (p *params) storedByKey(t *catalog.Table, rows []change.Row, locking string) string {
	lookup := p.keyLookup(t, "t", rows)
	return fmt.Sprintf("SELECT s.i::pg_catalog.text, r.* FROM %s, LATERAL (SELECT %s %s %s) r", p.source(), storedSQL(t, t.All), lookup, locking)
}

// isNull is unlike IS NULL, which also holds for a row of NULLs.
func isNull(value string) string { return value + " IS NOT DISTINCT FROM NULL" }

// throughIndex continues a FROM clause to find the one row with these values in a unique index on several columns.
// An empty value asks for NULL.
//
// With old statistics an index on some of them looks as good, and may have all rows
// under one value. So it asks for an order that only the right one gives. Plain equality
// would make that order moot, and the series, taken for 1,000 rows, makes sorting look dear.
func throughIndex(columns, values []string, predicate string) string {
	terms := make([]string, len(columns))
	for i := range terms {
		test := "%s OPERATOR(pg_catalog.=) %s"
		switch i {
		case 0:
			test = "%s OPERATOR(pg_catalog.=) ANY (ARRAY[%s])"
		case len(terms) - 1:
			test = "%s OPERATOR(pg_catalog.>=) %s AND %[1]s OPERATOR(pg_catalog.<=) %[2]s"
		}
		if terms[i] = fmt.Sprintf(test, columns[i], values[i]); values[i] == "" {
			terms[i] = isNull(columns[i])
		}
	}
	return fmt.Sprintf(`, pg_catalog.generate_series(1, (SELECT 1)) "mm n" WHERE (%s) AND %s ORDER BY %s LIMIT 1`,
		predicate, strings.Join(terms, " AND "), strings.Join(columns, ", "))
}

// keyJoin adds the keys of rows. Plain equality would let the planner read all of
// t for each row, if statistics make t look tiny.
func (p *params) keyJoin(t *catalog.Table, rows []change.Row, anyOrder bool) join {
	if t.KeyHasRival {
		place := "(SELECT k.ctid " + p.keyLookup(t, "k", rows) + ")"
		return join{before: "(SELECT s.*, " + place + " AS place FROM ", after: " OFFSET 0) s WHERE t.ctid = s.place"}
	}
	column := t.Columns[t.Key[0]]
	if len(t.Key) == 1 && len(rows) >= onePassFrom && anyOrder && slices.Contains(listedTypes, column.Type) && *column.Carrier == "" {
		return p.onePassJoin(&column, t.Key[0], rows)
	}
	columns, values := p.keySides(t, "t", rows)
	values[0] = "ANY (ARRAY[" + values[0] + "])"
	return join{after: whereKey(t, columns, values)}
}

// onePassJoin goes through the index once, which is faster than a descent for
// each key. It writes the rows in any order, so that must not show.
func (p *params) onePassJoin(column *catalog.Column, index int, rows []change.Row) join {
	keys := p.array(len(rows), func(i int) []byte { return rows[i][index] })
	within, order := fmt.Sprintf("= ANY ((SELECT %[1]s::pg_catalog.text[]::%[2]s[])::%[2]s[])", keys, column.Type), inKeyOrder
	if least, most, dense := denseRange(rows, index); dense && slices.Contains(integerTypes, column.Type) {
		within, order = "BETWEEN "+p.scalar(least, "int8")+" AND "+p.scalar(most, "int8"), inPageOrder
	}
	return join{after: fmt.Sprintf(" WHERE t.%s = %s::%s AND t.%[1]s %[4]s", ident.Quote(column.Name), p.unnest(keys), column.Type, within), pass: order}
}

// denseRange returns the range of a column's values, if they are integers that fill at least half of it.
func denseRange(rows []change.Row, column int) (least, most int64, dense bool) {
	least, most = math.MaxInt64, math.MinInt64
	for _, row := range rows {
		key, err := strconv.ParseInt(string(row[column]), 10, 63)
		if least, most = min(least, key), max(most, key); err != nil || most-least >= 2*int64(len(rows)) {
			return 0, 0, false
		}
	}
	return least, most, true
}
