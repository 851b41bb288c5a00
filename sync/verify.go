package sync

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"pgmm/internal/admin"
	"pgmm/internal/catalog"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

const (
	// listedRows is how many of a table's differences are described, and countedRows where counting may stop.
	listedRows  = 100
	countedRows = 10_000
	// tableAttempts lets a table be compared again after DDL has changed it midway.
	tableAttempts = 3
)

//go:embed sql/verify_tables.sql
var verifyTablesSQL string

var errEnough = errors.New("enough differences")

// Replica is one node's database.
type Replica struct {
	ID   ident.NodeID
	Name string
	DSN  pg.DSN
}

// Comparison is the nodes to verify or repair, and how.
type Comparison struct {
	Cluster ident.ClusterID
	Scope   ident.Scope
	// Replicas starts with the local node.
	Replicas []Replica
	// Names has every node there ever was.
	Names map[ident.NodeID]string
	// Settle returns once all that was committed before the call is applied everywhere.
	Settle func(context.Context) error
	// Fence, unless nil, runs a step while no application can write to the table on any node.
	Fence func(context.Context, ident.Table, func(context.Context) error) error
	// Tables is nil for all tables and all other objects.
	Tables   []ident.Table
	Throttle bool
	// Progress is told of the table in hand.
	Progress func(admin.ScanProgress)
}

// comparer holds a connection to each replica.
type comparer struct {
	Comparison
	conns []*pgx.Conn
	at    admin.ScanProgress
}

// Verify compares the nodes, and records on each what it found. Differences are events, not errors.
func Verify(ctx context.Context, comparison Comparison, send func(admin.VerifyEvent) error) error {
	return comparison.connected(ctx, func(c *comparer) error {
		objects, err := c.compareSchemas(ctx)
		if err != nil {
			return err
		}
		if differences := c.describeObjects(objects); len(differences) > 0 {
			if err := send(admin.VerifyEvent{Schema: differences}); err != nil {
				return err
			}
		}
		tables, err := c.eachTable(ctx, objects, func(table comparand, obstacle *problem.Problem) error {
			verdict := admin.TableVerdict{Table: table.name.String(), Unverified: obstacle}
			if obstacle == nil {
				if err := c.verifyTable(ctx, table, &verdict); err != nil {
					return err
				}
			}
			return send(admin.VerifyEvent{Table: &verdict})
		})
		if err != nil {
			return err
		}
		return c.findOrphans(ctx, tables, func(orphans admin.Orphans) error { return send(admin.VerifyEvent{Orphans: &orphans}) })
	})
}

func (comparison Comparison) connected(ctx context.Context, use func(*comparer) error) error {
	c := &comparer{Comparison: comparison}
	for _, replica := range c.Replicas {
		conn, err := pg.Connect(ctx, replica.DSN, "verify", nil)
		if err != nil {
			return &problem.Problem{What: fmt.Sprintf("cannot reach the database of node %q: %v", replica.Name, err), Why: "every node must take part in a comparison"}
		}
		defer pg.Close(conn)
		c.conns = append(c.conns, conn)
	}
	if err := c.Settle(ctx); err != nil {
		return err
	}
	return use(c)
}

// onAll asks every node at once. One's failure does not cancel the others, which would close their connections.
func onAll[T any](c *comparer, ask func(node int, conn *pgx.Conn) (T, error)) ([]T, error) {
	answers := make([]T, len(c.conns))
	var group errgroup.Group
	for i, conn := range c.conns {
		group.Go(func() (err error) {
			if answers[i], err = ask(i, conn); err != nil {
				return fmt.Errorf("node %s: %w", c.Replicas[i].Name, err)
			}
			return nil
		})
	}
	return answers, group.Wait()
}

// eachTable calls do for each table to compare, with what rules that out, if anything.
func (c *comparer) eachTable(ctx context.Context, objects []objectDifference, do func(comparand, *problem.Problem) error) ([]comparand, error) {
	tables, err := readComparands(ctx, c.conns[0], c.Tables)
	if err != nil {
		return nil, err
	}
	for i, table := range tables {
		c.at = admin.ScanProgress{Table: table.name.String(), Number: i + 1, Of: len(tables)}
		c.Progress(c.at)
		err := c.asItIsNow(ctx, &tables[i], obstacleTo(table.name, objects), do)
		for attempt := 1; attempt < tableAttempts && changedByDDL(err); attempt++ {
			if err = c.Settle(ctx); err == nil {
				err = c.asItIsNow(ctx, &tables[i], nil, do)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("table %s: %w", table.name, err)
		}
	}
	return tables, nil
}

// asItIsNow follows a table to a new name, and passes over one that no longer replicates.
func (c *comparer) asItIsNow(ctx context.Context, table *comparand, obstacle *problem.Problem, do func(comparand, *problem.Problem) error) error {
	err := c.conns[0].QueryRow(ctx, `SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1`,
		table.oid).Scan(&table.name.Schema, &table.name.Name)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return err
	}
	now, err := readComparands(ctx, c.conns[0], []ident.Table{table.name})
	if len(now) == 0 {
		return err
	}
	return do(now[0], obstacle)
}

func changedByDDL(err error) bool {
	const undefinedColumn, undefinedFunction, undefinedSchema = "42703", "42883", "3F000"
	switch pg.Code(err) {
	case pg.UndefinedTable, undefinedColumn, undefinedFunction, undefinedSchema:
		return true
	}
	return errors.Is(err, catalog.ErrOtherColumns)
}

func readComparands(ctx context.Context, db pg.DB, only []ident.Table) ([]comparand, error) {
	var names []string
	for _, table := range only {
		names = append(names, table.SQL())
	}
	rows, _ := db.Query(ctx, verifyTablesSQL, names)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (c comparand, err error) {
		err = row.Scan(&c.oid, &c.name.Schema, &c.name.Name, &c.columns, &c.key, &c.counters, &c.scaled, &c.leadType)
		return c, err
	})
}

// search looks for a table's differences.
func (c *comparer) search(ctx context.Context, table comparand, found func(context.Context, []suspect) error) (*search, error) {
	s := &search{addsUp: table.addsUp(), settle: c.Settle, found: found, read: func(ctx context.Context, step scan) ([]map[int64]digest, error) {
		return onAll(c, func(node int, conn *pgx.Conn) (map[int64]digest, error) {
			own := step
			own.table, own.throttle = table, c.Throttle
			if node == 0 && step.parentBits == 0 {
				own.progress = func(percent int) { c.at.Percent = percent; c.Progress(c.at) }
			}
			return own.run(ctx, conn)
		})
	}}
	if c.Fence != nil && table.addsUp() {
		s.fence = func(ctx context.Context, step func(context.Context) error) error {
			return c.Fence(ctx, table.name, func(ctx context.Context) error { return c.pastPlugs(ctx, step) })
		}
	}
	return s, s.run(ctx)
}

const takePassSQL = `SET deadlock_timeout = '10ms'; SELECT mm_private.take_pass()`

// pastPlugs lets a step take the locks that a fence makes applications wait for.
func (c *comparer) pastPlugs(ctx context.Context, step func(context.Context) error) error {
	everywhere := func(sql string) error {
		_, err := onAll(c, func(_ int, conn *pgx.Conn) (pgconn.CommandTag, error) { return conn.Exec(ctx, sql) })
		return err
	}
	err := everywhere(takePassSQL)
	if err == nil {
		err = step(ctx)
	}
	return cmp.Or(err, everywhere(`RESET deadlock_timeout; SELECT pg_advisory_unlock_all()`))
}

func (c *comparer) verifyTable(ctx context.Context, table comparand, verdict *admin.TableVerdict) error {
	s, err := c.search(ctx, table, func(ctx context.Context, confirmed []suspect) error {
		verdict.Differing += int64(len(confirmed))
		err := c.inspect(ctx, table, confirmed[:min(len(confirmed), listedRows-len(verdict.Differences))], func(rows []disputedRow) error {
			for _, row := range rows {
				verdict.Differences = append(verdict.Differences, c.describeRow(table, row))
			}
			return nil
		})
		if err == nil && verdict.Differing >= countedRows {
			return errEnough
		}
		return err
	})
	if verdict.More = errors.Is(err, errEnough); err != nil && !verdict.More {
		return err
	}
	verdict.Rows, verdict.Unverified = s.rows, tooBusy(table, s.busy)
	return c.record(ctx, table, s.began, verdict.Differing, verdict.Differing == 0 && verdict.Unverified == nil)
}

// tooBusy is nil where a busy row does not matter: each of its writes replaces it whole on every node.
func tooBusy(table comparand, busy int64) *problem.Problem {
	if busy == 0 || !table.addsUp() {
		return nil
	}
	return &problem.Problem{
		What: fmt.Sprintf("%d rows of %s were written without pause, and could not be compared", busy, table.name),
		Why:  "a counter, or the number of copies of a row, can only be compared while no change to it is in flight",
		Fix:  "add --fence, which holds the table's writers while those rows are read",
	}
}

// record stores a result on every node. A table found equal is also cleared of earlier doubts.
func (c *comparer) record(ctx context.Context, table comparand, began time.Time, differing int64, equal bool) error {
	_, err := onAll(c, func(_ int, conn *pgx.Conn) (struct{}, error) {
		_, err := conn.Exec(ctx, `
			WITH target(rel, began) AS (SELECT $1::text::regclass, clock_timestamp() - $2::interval FROM set_config('synchronous_commit', 'off', true)),
			cleared AS (DELETE FROM mm.doubts d USING target t WHERE $4 AND d.rel = t.rel AND d.since < t.began)
			INSERT INTO mm.verified AS v SELECT rel, began, CASE WHEN $4 THEN began END, $3 FROM target
			ON CONFLICT (rel) DO UPDATE
			SET checked_at = excluded.checked_at, equal_at = coalesce(excluded.equal_at, v.equal_at), differing = excluded.differing`,
			table.name.SQL(), time.Since(began), differing, equal)
		return struct{}{}, err
	})
	return err
}
