package apply

import (
	"context"
	"fmt"
	"strings"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

// nulls has a '1' for each of a constraint's terms that is NULL in a row, and else a '0'.
// Under NULLS NOT DISTINCT only rows that agree in it can clash, and an index serves a
// search for those far better than one for "equal, or both NULL".
type nulls string

// anyNulls stands for all rows.
const anyNulls nulls = ""

// mostNulls bounds the searches for one constraint.
const mostNulls = 32

func (n nulls) in(term int) bool { return n != anyNulls && n[term] == '1' }

// nullsSQL is that of the row "mm a".
func nullsSQL(constraint catalog.Constraint) string {
	digits := make([]string, len(constraint.Terms))
	for i := range digits {
		digits[i] = fmt.Sprintf(`pg_catalog.num_nulls("mm a"."mm %d")`, i)
	}
	return "pg_catalog.concat(" + strings.Join(digits, ", ") + ")"
}

// search finds the clashes of some rows on one constraint.
type search struct {
	catalog.Constraint
	table *catalog.Table
	// with defines the table "terms" from params.
	with   string
	params *params
	nulls  nulls
}

func (tx *Tx) findClashes(ctx context.Context, t *catalog.Table, constraint catalog.Constraint, c *contest) error {
	s := search{Constraint: constraint, table: t, params: tx.newParams(len(c.candidates))}
	s.with = termsSQL(t, constraint, s.params, mapped(c.candidates, func(k *keyed) change.Row { return k.outcome.Row }))
	kinds, err := tx.kindsOfNulls(ctx, s)
	if err != nil {
		return err
	}
	for _, s.nulls = range kinds {
		if err := tx.findRivals(ctx, s, c); err != nil {
			return err
		}
		// The rows of a copy, or of one transaction, stood side by side where they come from.
		if tx.effort.care == thorough && !tx.uniform && tx.author != 0 {
			if err := tx.findPairs(ctx, s, c); err != nil {
				return err
			}
		}
	}
	return nil
}

func (tx *Tx) kindsOfNulls(ctx context.Context, s search) (kinds []nulls, err error) {
	if !s.NullsNotDistinct {
		return []nulls{anyNulls}, nil
	}
	sql := fmt.Sprintf(`%s SELECT DISTINCT %s FROM terms "mm a" ORDER BY 1`, s.with, nullsSQL(s.Constraint))
	err = tx.run(ctx, s.table, statement{sql, 1}, s.params, func(values [][]byte) error {
		if len(values[0]) != len(s.Terms) || strings.Trim(string(values[0]), "01") != "" {
			return fmt.Errorf("a statement returned %q for the NULLs among %d terms", values[0], len(s.Terms))
		}
		kinds = append(kinds, nulls(values[0]))
		return nil
	})
	if len(kinds) > mostNulls {
		kinds = []nulls{anyNulls}
	}
	return kinds, err
}

func (tx *Tx) findRivals(ctx context.Context, s search, c *contest) error {
	// The table keeps its name, by which a constraint's expressions know its whole row.
	sql := fmt.Sprintf(`%s SELECT "mm a"."mm i"::pg_catalog.text, %s FROM %s "mm a", LATERAL (SELECT ctid, xmin, * FROM ONLY %s%s FOR UPDATE) t`,
		s.with, storedSQL(s.table, s.table.All), s.rowsSQL(), s.table.Name.SQL(), s.rivalsSQL())
	return tx.readMatches(ctx, s.table, sql, s.params, func(i int, rival *stored) {
		n, known := c.rivalAt[string(rival.place)]
		if !known {
			n, c.rivals = len(c.candidates)+len(c.rivals), append(c.rivals, rival)
			c.rivalAt[string(rival.place)] = n
		}
		c.clashes = append(c.clashes, conflict.Clash{A: i, B: n})
	})
}

func (tx *Tx) findPairs(ctx context.Context, s search, c *contest) error {
	sql := fmt.Sprintf(`%s SELECT "mm a"."mm i"::pg_catalog.text, b."mm i"::pg_catalog.text FROM %s "mm a" JOIN %[2]s b ON "mm a"."mm i" < b."mm i" AND %s`,
		s.with, s.rowsSQL(), s.clashSQL(func(i int) string { return fmt.Sprintf(`b."mm %d"`, i) }))
	return tx.run(ctx, s.table, statement{sql, 2}, s.params, func(values [][]byte) (err error) {
		var clash conflict.Clash
		if clash.A, err = rowNumber(values[0], s.params); err == nil {
			clash.B, err = rowNumber(values[1], s.params)
		}
		c.clashes = append(c.clashes, clash)
		return err
	})
}

// rowsSQL is the part of "terms" that the search is for.
func (s search) rowsSQL() string {
	if s.nulls == anyNulls {
		return "terms"
	}
	return fmt.Sprintf(`(SELECT * FROM terms "mm a" WHERE %s OPERATOR(pg_catalog.=) '%s')`, nullsSQL(s.Constraint), s.nulls)
}

// rivalsSQL continues a FROM clause to find the stored rows that clash with "mm a".
func (s search) rivalsSQL() string {
	columns, values := make([]string, len(s.Terms)), make([]string, len(s.Terms))
	for i, term := range s.Terms {
		if columns[i] = term.Expression; !s.nulls.in(i) {
			values[i] = fmt.Sprintf(`"mm a"."mm %d"`, i)
		}
	}
	if len(columns) > 1 && s.Plain && !s.nullsUnknown() {
		return throughIndex(columns, values, s.Predicate)
	}
	return fmt.Sprintf(" WHERE (%s) AND %s", s.Predicate, s.clashSQL(func(i int) string { return columns[i] }))
}

func (s search) nullsUnknown() bool { return s.NullsNotDistinct && s.nulls == anyNulls }

// clashSQL is the condition that the terms of "mm a" clash with those of another row.
func (s search) clashSQL(other func(term int) string) string {
	conditions := make([]string, len(s.Terms))
	for i, term := range s.Terms {
		own := fmt.Sprintf(`"mm a"."mm %d"`, i)
		switch conditions[i] = other(i) + " " + term.Operator + " " + own; {
		case s.nulls.in(i):
			conditions[i] = isNull(other(i))
		case s.nullsUnknown():
			conditions[i] = fmt.Sprintf("(%s OR %s AND %s)", conditions[i], isNull(other(i)), isNull(own))
		}
	}
	return strings.Join(conditions, " AND ")
}

// termsSQL defines the table "terms": for each of rows that the constraint
// covers, its number and the value of each term.
func termsSQL(t *catalog.Table, constraint catalog.Constraint, p *params, rows []change.Row) string {
	columns, generated, terms := []string{`s.i AS "mm i"`}, []string{"*"}, []string{`"mm i"`}
	whole := make([]string, len(t.Columns)+len(t.Generated))
	for c, column := range t.Columns {
		whole[column.Position] = ident.Quote(column.Name)
		columns = append(columns, p.typed(t, rows, c, column.FullType)+column.Collation+" AS "+ident.Quote(column.Name))
	}
	for _, column := range t.Generated {
		whole[column.Position] = ident.Quote(column.Name)
		generated = append(generated, fmt.Sprintf("(%s)::%s%s AS %s", column.Expression, column.FullType, column.Collation, ident.Quote(column.Name)))
	}
	for i, term := range constraint.Terms {
		terms = append(terms, fmt.Sprintf(`%s AS "mm %d"`, term.Expression, i))
	}
	// The expressions see just the table's columns, under its name. IS TRUE
	// keeps the predicate's parts in their order, as one may guard the next.
	return fmt.Sprintf(`WITH terms AS MATERIALIZED (SELECT covered.* FROM (SELECT %s FROM (SELECT %s FROM %s) written) complete,
		LATERAL (SELECT %s FROM (SELECT %s) %s WHERE (%s) IS TRUE) covered)`,
		strings.Join(generated, ", "), strings.Join(columns, ", "), p.source(),
		strings.Join(terms, ", "), strings.Join(whole, ", "), ident.Quote(t.Name.Name), constraint.Predicate)
}
