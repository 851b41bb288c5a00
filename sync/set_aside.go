package sync

// A transaction that `mmctl skip` set aside is missing from its node's rows, and
// may yet be added to them, on that node alone.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

func hasSetAside(ctx context.Context, db pg.DB, table ident.Table) (found bool, err error) {
	err = db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM `+journal.SetAsideSQL+` s WHERE rel = to_regclass($1))`, table.SQL()).Scan(&found)
	return found, err
}

// CheckResync says now what Resync would wait for.
func CheckResync(ctx context.Context, local pg.DB, donorDSN pg.DSN, tables []ident.Table) error {
	donor, err := pg.Connect(ctx, donorDSN, "resync check", nil)
	if err != nil {
		return err
	}
	defer pg.Close(donor)
	for _, table := range tables {
		if err := errors.Join(checkSource(ctx, donor, table), checkStamps(ctx, donor, table), checkTarget(ctx, local, table)); err != nil {
			return err
		}
	}
	return nil
}

func checkSource(ctx context.Context, donor pg.DB, table ident.Table) error {
	if found, err := hasSetAside(ctx, donor, table); err != nil || !found {
		return err
	}
	return &problem.Problem{
		What: fmt.Sprintf("the donor has set aside a transaction on table %s", table),
		Why:  "its copy would lack that too, and nothing would say so",
		Fix:  "on the donor, `mmctl skip retry` or `mmctl skip discard` it",
	}
}

// checkStamps is for the start only, as the mend that it waits for would wait for a resync.
// It passes over updates that a trigger skipped, of which ordinary writes may always leave some.
func checkStamps(ctx context.Context, donor pg.DB, table ident.Table) error {
	var doubted bool
	if err := donor.QueryRow(ctx, `SELECT mm_private.stamps_lost() OR EXISTS (
		SELECT FROM mm.misdated WHERE rel = to_regclass($1) AND (key IS NULL OR author <> (SELECT node_id FROM mm.identity)))`,
		table.SQL()).Scan(&doubted); err != nil || !doubted {
		return err
	}
	return &problem.Problem{
		What: fmt.Sprintf("the donor has yet to mend rows of table %s that false commit timestamps may have made wrong", table),
		Fix:  "run `mmctl wait` first, or name another donor with --from",
	}
}

// inheritDoubt has a copy doubted from when its source is, which after a discard may lack a transaction.
func inheritDoubt(ctx context.Context, donor, local pg.DB, table ident.Table) error {
	var since *time.Time
	err := donor.QueryRow(ctx, `SELECT min(since) FROM mm.doubts WHERE rel = to_regclass($1) AND row_text IS NULL AND since > `+journal.IncludeDoubtSQL,
		table.SQL()).Scan(&since)
	if err == nil && since != nil {
		_, err = local.Exec(ctx, `INSERT INTO mm.doubts (rel, since) SELECT $1::text::regclass, unnest(ARRAY[$2, clock_timestamp()])`, table.SQL(), since)
	}
	return err
}

// checkTarget passes a table whose rows are replaced whole, as a retry then loses or changes nothing.
func checkTarget(ctx context.Context, local pg.DB, table ident.Table) error {
	found, err := hasSetAside(ctx, local, table)
	if err == nil && found {
		err = local.QueryRow(ctx, `SELECT EXISTS (
			SELECT FROM mm.tables WHERE rel = to_regclass($1) AND (key_kind = 'none' OR counters <> '{}'))`, table.SQL()).Scan(&found)
	}
	if err != nil || !found {
		return err
	}
	return &problem.Problem{
		What: fmt.Sprintf("this node has set aside a transaction on table %s", table),
		Why:  "retried after the copy, its changes would count twice",
		Fix:  "`mmctl skip discard` it first; the copy brings its changes",
	}
}

const whyNotMended = "the rows that it lacks could be taken for the right ones"

// anyLacking rules out mending a table of which a node may lack a transaction. One that is
// discarded meanwhile is no longer set aside, so that is asked first.
func (r *repairer) anyLacking(ctx context.Context, table comparand) (*problem.Problem, error) {
	if refusal, err := r.anySetAside(ctx, table, whyNotMended); refusal != nil || err != nil {
		return refusal, err
	}
	return r.anyDiscarded(ctx, table, nil)
}

// anyDiscarded takes the doubted rows that differ. Their versions may be false, so a repair cannot decide them either.
func (r *repairer) anyDiscarded(ctx context.Context, table comparand, doubted []disputedRow) (*problem.Problem, error) {
	lacking, err := onAll(r.comparer, func(_ int, conn *pgx.Conn) (bool, error) { return journal.MayLackDiscarded(ctx, conn, table.name) })
	node := slices.Index(lacking, true)
	if node < 0 {
		return nil, err
	}
	fix := "`mmctl repair` the table --from a node that has the transaction; read --dry-run first"
	if len(doubted) > 0 {
		fix = fmt.Sprintf("see in `mmctl verify` how the row (%s)=%s differs, and write or delete it again, until no row is named here; only then %s",
			strings.Join(table.keyColumns(), ", "), doubted[0].key.AppendLiteral(nil, table.positions(table.key)), fix)
	}
	return &problem.Problem{
		What: fmt.Sprintf("table %s was not mended, as node %s may lack a transaction that was discarded", table.name, r.Replicas[node].Name),
		Why:  whyNotMended,
		Fix:  fix,
	}, err
}
