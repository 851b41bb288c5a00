package sync

// A node with a false stamp gives a false verdict, and it alone: its peers have
// the true versions in their journals. Once every change has arrived everywhere,
// a repair therefore mends it.
//
//   - A row that may have won by a wrapped xid (see apply/misdated.go) is compared
//     with that of the loser's author. Had it really been written, the author would
//     have it by now; if they differ, the author is right whatever the versions say.
//     So is the author of a transaction that was netted apart.
//   - Where a trigger skipped an update, any node may have too low a version, but the last
//     writer has the exact one. So the greatest of those is right, or else a node that differs from this one.
//   - A row of the node's own, whose version its peers may not have heard of, is
//     copied to those that differ, unless one has a greater version.
//   - Where stamps were lost, any row may have lost to a lesser change. Every table
//     is repaired by version, and where that cannot decide a peer is right.
//
// None of that holds while a node lacks a transaction that it has set aside or discarded, so the mend then waits.

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/apply"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

// misdatedRows is how many doubts are dealt with at a time. Their rows are held in memory.
const misdatedRows = 500

// Misdated is some of a node's mm.misdated, of one table and author.
type Misdated struct {
	table  ident.Table
	author ident.NodeID
	keys   []string // empty if it may be any row
	ids    []int64
	// skipped means that the keys have no author, as a trigger skipped their update.
	skipped bool
	// before is the time up to which doubts were read.
	before time.Time
}

// ReadMisdated returns the oldest doubts that were noted before a time. Those of
// the node's own rows come last, as a false stamp can make an old row look like one.
func ReadMisdated(ctx context.Context, db pg.DB, before time.Time) ([]Misdated, error) {
	return readMisdated(ctx, db, before, []string{})
}

func readMisdated(ctx context.Context, db pg.DB, before time.Time, passedTables []string) ([]Misdated, error) {
	rows, _ := db.Query(ctx, `
		SELECT n.nspname, c.relname, coalesce(m.author, 0), m.author IS NULL AND m.key IS NOT NULL, array_remove(array_agg(DISTINCT m.key), NULL), array_agg(m.id)
		FROM (SELECT m.* FROM mm.misdated m JOIN mm.tables t ON t.rel = m.rel
		      WHERE since < $1 AND NOT EXISTS (SELECT FROM unnest($3::text[]) passed WHERE to_regclass(passed) = m.rel) ORDER BY id LIMIT $2) m
		JOIN pg_class c ON c.oid = m.rel JOIN pg_namespace n ON n.oid = c.relnamespace GROUP BY 1, 2, 3, 4
		ORDER BY coalesce(m.author, 0) = (SELECT node_id FROM mm.identity)`, before, misdatedRows, passedTables)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (m Misdated, err error) {
		m.before = before
		err = row.Scan(&m.table.Schema, &m.table.Name, &m.author, &m.skipped, &m.keys, &m.ids)
		return m, err
	})
}

// MendMisdated settles doubts of the comparison's first node. Those that it cannot stay, and the error says
// why. It then goes on with other tables, whose doubts would else never be read.
func MendMisdated(ctx context.Context, comparison Comparison, doubts []Misdated) error {
	var obstacles []problem.Problem
	var refused []string
	for len(doubts) > 0 {
		comparison.Tables = nil
		for _, doubt := range doubts {
			comparison.Tables = append(comparison.Tables, doubt.table)
		}
		if err := comparison.connected(ctx, func(c *comparer) error {
			err := c.mendTables(ctx, doubts, func(table ident.Table, obstacle problem.Problem) {
				refused, obstacles = append(refused, table.SQL()), append(obstacles, obstacle)
			})
			before := doubts[0].before
			if doubts = nil; err == nil && len(refused) > 0 {
				doubts, err = readMisdated(ctx, c.conns[0], before, refused)
			}
			return err
		}); err != nil {
			return err
		}
	}
	return problem.Join(obstacles)
}

func (c *comparer) mendTables(ctx context.Context, doubts []Misdated, refuse func(ident.Table, problem.Problem)) (err error) {
	r := &repairer{comparer: c, chosen: min(1, len(c.Replicas)-1), sessions: map[int]*apply.Session{}}
	r.refusal = r.anyLacking
	defer func() { err = errors.Join(err, r.closeSessions(ctx)) }()
	objects, err := c.compareSchemas(ctx)
	if err != nil {
		return err
	}
	_, err = c.eachTable(ctx, objects, func(table comparand, obstacle *problem.Problem) (err error) {
		if obstacle == nil {
			obstacle, err = r.mendTable(ctx, table, doubts)
		}
		if obstacle != nil {
			refuse(table.name, *obstacle)
		}
		return err
	})
	return err
}

// mendTable settles the doubts about a table, and says why it leaves any.
func (r *repairer) mendTable(ctx context.Context, table comparand, doubts []Misdated) (obstacle *problem.Problem, err error) {
	// Until a retry even rows that agree may yet differ. After a discard they cannot.
	if obstacle, err = r.anySetAside(ctx, table, whyNotMended); obstacle != nil || err != nil {
		return obstacle, err
	}
	for _, doubt := range doubts {
		if doubt.table != table.name {
			continue
		}
		refusal, err := r.mendMisdated(ctx, table, doubt)
		if refusal == nil && err == nil {
			_, err = r.conns[0].Exec(ctx, `DELETE FROM mm.misdated WHERE id = ANY ($1)`, doubt.ids)
		}
		if obstacle = cmp.Or(obstacle, refusal); err != nil {
			return obstacle, err
		}
	}
	return obstacle, nil
}

func (r *repairer) mendMisdated(ctx context.Context, table comparand, doubt Misdated) (refusal *problem.Problem, err error) {
	var rows []disputedRow
	if len(doubt.keys) > 0 {
		if rows, err = r.readDoubted(ctx, table, doubt); err != nil || len(rows) == 0 {
			return nil, err
		}
	}
	if refusal, err = r.anyDiscarded(ctx, table, rows); refusal != nil || err != nil {
		return refusal, err
	}
	if len(rows) > 0 {
		return nil, r.mendKeys(ctx, table, doubt, rows)
	}
	if _, err = r.repairTable(ctx, table); err != nil { // status shows the rows that it leaves
		return nil, err
	}
	return nil, r.Settle(ctx)
}

// readDoubted returns the doubted rows that differ.
func (r *repairer) readDoubted(ctx context.Context, table comparand, doubt Misdated) (rows []disputedRow, err error) {
	keys := make([]change.Row, len(doubt.keys))
	for i, literal := range doubt.keys {
		if keys[i], err = change.ParseLiteral([]byte(literal), table.positions(table.key), len(table.columns)); err != nil {
			return nil, err
		}
	}
	rows, err = r.readDisputed(ctx, table, keys)
	return table.distinct(slices.DeleteFunc(rows, disputedRow.agreed)), err
}

func (r *repairer) mendKeys(ctx context.Context, table comparand, doubt Misdated, rows []disputedRow) (err error) {
	if doubt.author == r.Replicas[0].ID {
		return r.handOn(ctx, table, rows)
	}
	if rows, err = r.stillUnwritten(ctx, table, rows); err != nil {
		return err
	}
	author := slices.IndexFunc(r.Replicas, func(replica Replica) bool { return replica.ID == doubt.author })
	rulings := make([]ruling, len(rows))
	for i, row := range rows {
		source := author
		if latest, found := newestExact(row.held); found && doubt.skipped {
			source = latest
		} else if source < 0 { // it has left, and any node that took its change will do
			source = slices.IndexFunc(row.held, func(h apply.Held) bool { return !h.SameRows(row.held[0]) })
		}
		rulings[i] = ruling{source, byChoice}
	}
	return r.mendAll(ctx, table, rows, rulings)
}

// mendAll covers every node, as one that has joined may have copied a wrong row.
func (r *repairer) mendAll(ctx context.Context, table comparand, rows []disputedRow, rulings []ruling) (err error) {
	outcomes := make([]mendOutcome, len(rows))
	for node := range r.Replicas {
		if err := r.mendNode(ctx, node, table, rows, rulings, outcomes); err != nil {
			return err
		}
	}
	for _, outcome := range outcomes {
		err = errors.Join(err, outcome.err)
	}
	if err != nil {
		return err
	}
	return r.Settle(ctx) // which fails if a copy has begun
}

// handOn copies the first node's own rows to the nodes that differ.
func (r *repairer) handOn(ctx context.Context, table comparand, disputed []disputedRow) error {
	if disputed = slices.DeleteFunc(disputed, func(row disputedRow) bool { return !leads(row.held) }); len(disputed) == 0 {
		return nil
	}
	rows, err := r.stillUnwritten(ctx, table, disputed)
	if err != nil {
		return err
	}
	if err := r.mendAll(ctx, table, rows, slices.Repeat([]ruling{{0, byVersion}}, len(rows))); err != nil {
		return err
	}
	// A write that came between may be unheard of too, so each row is looked at again.
	var keys []string
	for _, row := range disputed {
		keys = append(keys, string(row.key.AppendLiteral(nil, table.positions(table.key))))
	}
	_, err = r.conns[0].Exec(ctx, `INSERT INTO mm.misdated (rel, key, author) SELECT $1::text::regclass, unnest($2::text[]), $3`, table.name.SQL(), keys, r.Replicas[0].ID)
	return err
}
