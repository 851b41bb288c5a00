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
	short, err := runningOut(ctx, db)
	if err != nil {
		return nil, err
	}
	rows, _ := db.Query(ctx, `
		WITH unknown AS MATERIALIZED (
			SELECT seqrelid::regclass AS seq FROM pg_sequence WHERE NOT EXISTS (SELECT FROM mm.sequence_ranges WHERE seq = seqrelid))
		SELECT format('sequence %s numbers the rows of %s, and has no range of its own here', seq, rel),
		       'it was made with mm.local_ddl or by an extension, so another node can give the same values',
		       'give the column a sequence that is created by ordinary DDL'
		FROM unknown, mm_private.sequence_columns(seq) JOIN mm.tables USING (rel) ORDER BY 1`)
	unknown, err := pgx.CollectRows(rows, pgx.RowToStructByPos[problem.Problem])
	return append(short, unknown...), err
}

func runningOut(ctx context.Context, db pg.DB) ([]problem.Problem, error) {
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
