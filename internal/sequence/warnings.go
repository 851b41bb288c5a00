package sequence

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

// warningsSQL takes no lock on a sequence. The stored ceiling is a cheap first
// test; a column's type may have changed since.
const warningsSQL = `
	WITH suspect AS MATERIALIZED (
		SELECT r, mm_private.sequence_ceiling(r) AS top, abs(seqincrement::numeric) AS step, seqcycle
		FROM mm.sequence_ranges r JOIN pg_sequence ON seqrelid = seq
		WHERE own IS NULL OR upper_inf(own) OR ceiling - frontier < (ceiling - start) / 5)
	SELECT (r).seq::text, upper_inf((r).own) IS TRUE, (r).own IS NULL AND (r).spare IS NULL OR coalesce(lower((r).own) >= top, false),
	       div(greatest(top - (r).frontier, 0), step)::bigint
	FROM suspect WHERE upper_inf((r).own) OR top - (r).frontier < (top - (r).start) / 5 AND NOT (seqcycle AND (r).own IS NOT NULL)
	ORDER BY 1`

// Warnings lists the sequences that have less than a fifth of their values left
// for new ranges, and those that are not split.
func Warnings(ctx context.Context, db pg.DB) ([]problem.Problem, error) {
	rows, _ := db.Query(ctx, warningsSQL)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (problem.Problem, error) {
		var (
			name             string
			whole, exhausted bool
			free             int64
		)
		err := row.Scan(&name, &whole, &exhausted, &free)
		widen := fmt.Sprintf("ALTER SEQUENCE %s AS bigint NO MAXVALUE; and make its columns bigint", name)
		switch {
		case whole:
			return problem.Problem{
				What: fmt.Sprintf("sequence %s gives the same values on every node", name),
				Why:  "it cycles through too few to share out",
				Fix:  "do not use it for keys",
			}, err
		case exhausted:
			return problem.Problem{What: fmt.Sprintf("sequence %s has no values left for this node", name), Fix: widen}, err
		}
		return problem.Problem{
			What: fmt.Sprintf("sequence %s is running out: %d values are left for new ranges", name, free),
			Why:  "once a node has used up its last range, nextval fails there",
			Fix:  widen,
		}, err
	})
}
