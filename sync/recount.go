package sync

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"pgmm/apply"
	"pgmm/internal/catalog"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
)

// Doubt is rows of a table without a key, of which the nodes may hold different numbers.
type Doubt struct {
	Table ident.Table
	rows  []string
	ids   []int64
}

// Doubts reads a node's mm.doubts. With misses it adds the rows that would be
// in doubt if the deletes that wait for them were given up now.
func Doubts(ctx context.Context, db pg.DB, local pg.DSN, misses bool) ([]Doubt, error) {
	var doubts []Doubt
	var d Doubt
	var missed []string
	var missedIn [][]string
	rows, _ := db.Query(ctx, `
		SELECT n.nspname, c.relname, d.ids, d.doubted, d.missed FROM (
			SELECT rel, array_agg(id) FILTER (WHERE id > 0) AS ids, array_agg(DISTINCT row_text) FILTER (WHERE id > 0) AS doubted,
			       array_agg(DISTINCT row_text) FILTER (WHERE id = 0) AS missed
			FROM (SELECT rel::oid, id, row_text FROM mm.doubts WHERE row_text IS NOT NULL
			      UNION ALL SELECT rel, 0, row_text FROM mm.misses WHERE $1) noted
			GROUP BY rel) d
		JOIN pg_class c ON c.oid = d.rel JOIN pg_namespace n ON n.oid = c.relnamespace`, misses)
	if _, err := pgx.ForEachRow(rows, []any{&d.Table.Schema, &d.Table.Name, &d.ids, &d.rows, &missed}, func() error {
		doubts, missedIn = append(doubts, d), append(missedIn, missed)
		return nil
	}); err != nil {
		return nil, err
	}
	for i, missed := range missedIn {
		if len(missed) > 0 {
			counts, err := countRows(ctx, local, doubts[i].Table, missed)
			if err != nil && !errors.Is(err, errSetAside) {
				return nil, err
			}
			doubts[i].rows = slices.AppendSeq(doubts[i].rows, maps.Keys(counts.copies))
		}
	}
	return slices.DeleteFunc(doubts, func(d Doubt) bool { return len(d.rows) == 0 }), nil
}

var errSetAside = errors.New("a node has set aside a transaction on it, which must be retried or discarded first")

// Recount has every node keep as many of each row as the node with fewest, whose
// deletes found the most rows. The table must be fenced. That least number stays
// the same meanwhile, so after a crash it can be run again. A node that has discarded
// a transaction may lack rows for that reason, so a verify must judge its counts.
func (d Doubt) Recount(ctx context.Context, db pg.DB, cluster ident.ClusterID, nodes map[ident.NodeID]pg.DSN) error {
	counts, unsure := map[ident.NodeID]rowCounts{}, false
	for id, dsn := range nodes {
		var err error
		if counts[id], err = countRows(ctx, dsn, d.Table, d.rows); err != nil {
			return err
		}
		unsure = unsure || counts[id].lacking
	}
	for id, dsn := range nodes {
		keep := map[string]int{}
		for row, own := range counts[id].copies {
			least := own
			for _, other := range counts {
				if !other.lacking {
					least = min(least, other.copies[row])
				}
			}
			if least < own {
				keep[row] = least
			}
		}
		if err := trimRows(ctx, dsn, journal.OwnOrigin(cluster, id, "recount"), d.Table, keep); err != nil {
			return err
		}
	}
	_, err := db.Exec(ctx, `WITH due AS (INSERT INTO mm.doubts (rel) SELECT $2::text::regclass WHERE $3) DELETE FROM mm.doubts WHERE id = ANY ($1)`,
		d.ids, d.Table.SQL(), unsure)
	return err
}

// rowCounts is how many of some rows a node has, and whether their table may lack a transaction there.
type rowCounts struct {
	copies  map[string]int
	lacking bool
}

func countRows(ctx context.Context, dsn pg.DSN, name ident.Table, rows []string) (counts rowCounts, err error) {
	conn, err := pg.Connect(ctx, dsn, "recount", nil)
	if err != nil {
		return counts, err
	}
	defer pg.Close(conn)
	if setAside, err := hasSetAside(ctx, conn, name); err != nil {
		return counts, err
	} else if setAside {
		return counts, errSetAside
	}
	if counts.lacking, err = journal.MayLackDiscarded(ctx, conn, name); err != nil {
		return counts, err
	}
	if _, err := conn.Exec(ctx, takePassSQL); err != nil {
		return counts, err
	}
	reader, err := apply.NewReader(ctx, conn)
	if err != nil {
		return counts, err
	}
	err = catalog.Read(ctx, conn, name, func(table *catalog.Table) (err error) {
		counts.copies, err = reader.CountRows(ctx, table, rows)
		return err
	})
	return counts, err
}

func trimRows(ctx context.Context, dsn pg.DSN, origin journal.Origin, name ident.Table, keep map[string]int) error {
	if len(keep) == 0 {
		return nil
	}
	session, err := apply.OpenSession(ctx, dsn, origin)
	if err != nil {
		return err
	}
	err = session.Transact(ctx, func(tx *apply.Tx) error { return tx.TrimRows(ctx, name, keep) })
	session.Close()
	conn, connectErr := pg.Connect(ctx, dsn, "recount", nil)
	if connectErr != nil {
		return errors.Join(err, connectErr)
	}
	defer pg.Close(conn)
	return errors.Join(err, journal.DropOrigin(ctx, conn, origin.Name))
}
