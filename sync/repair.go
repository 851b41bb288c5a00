package sync

// A repair writes on each node that is wrong, under an origin, so nothing of it
// is sent on. For each batch of rows that verify's search has confirmed:
//
//  1. read rows and versions on all nodes, wait for the links, and read again;
//     a row that anyone wrote in between is dropped, as that write settles it,
//     or, where changes add up, left to the next pass;
//  2. decide which node is right;
//  3. on each other node, in one transaction: lock the row, check that it is
//     still unwritten, overwrite it with the source's row and version, and log it.
//
// A write that begins after step 1 either comes before step 3 on a node, which
// then keeps it, or after, and beats the mended row by version. A crash leaves
// some nodes mended and an origin, which the next repair uses and drops.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"pgmm/apply"
	"pgmm/internal/admin"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

// repairPasses lets a row be mended whose unique value a row of a later batch held.
const repairPasses = 4

type repairer struct {
	*comparer
	chosen   int
	dryRun   bool
	sessions map[int]*apply.Session
	// refusal says why a table must be left as it is, if so.
	refusal func(context.Context, comparand) (*problem.Problem, error)
}

// repairPass is one search of a table with its mending.
type repairPass struct {
	admin.TableRepair
	undecided, failed int64
	failure           error
	// raced counts the rows that a write has taken out of its hands, and yet not settled.
	raced int64
}

// Repair mends the rows that differ, and reports each table that had any. Where
// versions cannot decide, the node named by from does, or else the majority.
func Repair(ctx context.Context, comparison Comparison, from string, dryRun bool, report func(admin.TableRepair) error) error {
	chosen := slices.IndexFunc(comparison.Replicas, func(r Replica) bool { return r.Name == from })
	if from != "" && chosen == noChoice {
		return &problem.Problem{What: fmt.Sprintf("the cluster has no active data node named %q", from), Fix: "`mmctl status` lists the nodes"}
	}
	return comparison.connected(ctx, func(c *comparer) (err error) {
		r := &repairer{comparer: c, chosen: chosen, dryRun: dryRun, sessions: map[int]*apply.Session{}}
		r.refusal = r.setAside
		defer func() { err = errors.Join(err, r.closeSessions(ctx)) }()
		objects, err := c.compareSchemas(ctx)
		if err != nil {
			return err
		}
		_, err = c.eachTable(ctx, objects, func(table comparand, obstacle *problem.Problem) error {
			if obstacle == nil {
				var err error
				if obstacle, err = r.refusal(ctx, table); err != nil {
					return err
				}
			}
			if obstacle != nil {
				return report(admin.TableRepair{Table: table.name.String(), Problems: []problem.Problem{*obstacle}})
			}
			result, err := r.repairTable(ctx, table)
			if err != nil || result.Mended+result.Left == 0 && result.Unverified == nil {
				return err
			}
			return report(result)
		})
		if err != nil {
			return err
		}
		return c.Settle(ctx) // for the conflict log
	})
}

// setAside rules out a table whose changes add up, as long as a retry could add one that a repair has made good.
func (r *repairer) setAside(ctx context.Context, table comparand) (*problem.Problem, error) {
	if !table.addsUp() {
		return nil, nil
	}
	return r.anySetAside(ctx, table, "retried after a repair, its changes would count twice")
}

func (r *repairer) anySetAside(ctx context.Context, table comparand, why string) (*problem.Problem, error) {
	waiting, err := onAll(r.comparer, func(_ int, conn *pgx.Conn) (bool, error) { return hasSetAside(ctx, conn, table.name) })
	node := slices.Index(waiting, true)
	if node < 0 {
		return nil, err
	}
	return &problem.Problem{
		What: fmt.Sprintf("table %s was left alone, as node %s has set aside a transaction on it", table.name, r.Replicas[node].Name),
		Why:  why,
		Fix:  "on that node, `mmctl skip retry` or `mmctl skip discard` it first",
	}, err
}

// repairTable ends with a pass that mends nothing, and so has verified the table.
func (r *repairer) repairTable(ctx context.Context, table comparand) (admin.TableRepair, error) {
	total := admin.TableRepair{Table: table.name.String()}
	for number := 1; ; number++ {
		var pass repairPass
		s, err := r.search(ctx, table, func(ctx context.Context, confirmed []suspect) error {
			return r.inspect(ctx, table, confirmed, func(rows []disputedRow) error { return r.repairRows(ctx, table, rows, &pass) })
		})
		if err != nil {
			return total, err
		}
		total.Mended += pass.Mended
		if number == 1 {
			total.Rows = pass.Rows
		}
		if pass.Mended+pass.raced > 0 && !r.dryRun && number < repairPasses {
			continue
		}
		total.Left, total.Problems, total.Unverified = pass.undecided+pass.failed, pass.problems(table), tooBusy(table, s.busy+pass.raced)
		if r.dryRun {
			return total, nil
		}
		return total, r.record(ctx, table, s.began, total.Left, total.Left+pass.Mended == 0 && total.Unverified == nil)
	}
}

func (p *repairPass) problems(table comparand) (problems []problem.Problem) {
	if p.undecided > 0 {
		problems = append(problems, problem.Problem{
			What: fmt.Sprintf("neither versions nor a majority decide %d of the rows of %s", p.undecided, table.name),
			Fix:  "name the node that is right with --from",
		})
	}
	if p.failure != nil {
		problems = append(problems, problem.Problem{
			What: fmt.Sprintf("%d of the rows of %s cannot be written: %v", p.failed, table.name, p.failure),
			Fix:  "remove the cause on that node, and repair again",
		})
	}
	return problems
}

func (r *repairer) repairRows(ctx context.Context, table comparand, rows []disputedRow, pass *repairPass) error {
	raced := len(rows)
	rows, err := r.stillUnwritten(ctx, table, rows)
	if err != nil {
		return err
	}
	raced -= len(rows)
	rulings := make([]ruling, len(rows))
	for i, row := range rows {
		rulings[i] = decide(row.held, table.counters, r.chosen)
		if len(pass.Rows) < listedRows {
			listed := admin.RowRepair{RowDifference: r.describeRow(table, row), By: string(rulings[i].by)}
			if listed.By != "" {
				listed.Source = r.Replicas[rulings[i].source].Name
			}
			pass.Rows = append(pass.Rows, listed)
		}
	}
	outcomes := make([]mendOutcome, len(rows))
	for node := range r.Replicas {
		if err := r.mendNode(ctx, node, table, rows, rulings, outcomes); err != nil {
			return err
		}
	}
	for i, outcome := range outcomes {
		switch {
		case rulings[i].by == "":
			pass.undecided++
		case outcome.err != nil:
			pass.failed, pass.failure = pass.failed+1, outcome.err
		case outcome.written || r.dryRun:
			pass.Mended++
		default:
			raced++
		}
	}
	if table.addsUp() {
		pass.raced += int64(raced)
	}
	return nil
}

func (r *repairer) stillUnwritten(ctx context.Context, table comparand, rows []disputedRow) ([]disputedRow, error) {
	if err := r.Settle(ctx); err != nil {
		return nil, err
	}
	keys := make([]change.Row, len(rows))
	for i, row := range rows {
		keys[i] = row.key
	}
	later, err := r.readDisputed(ctx, table, keys)
	if err != nil {
		return nil, err
	}
	// A transaction may have been set aside since the repair began.
	refusal, err := r.refusal(ctx, table)
	if refusal != nil {
		return nil, refusal
	}
	var still []disputedRow
	for i, row := range later {
		if slices.EqualFunc(rows[i].held, row.held, apply.Held.Unwritten) {
			still = append(still, rows[i])
		}
	}
	return still, err
}

// mendOutcome is what became of one row on all the nodes that had it wrong.
type mendOutcome struct {
	written bool
	err     error
}

// mendNode halves a batch that fails, so that one row that cannot be written holds up no other.
func (r *repairer) mendNode(ctx context.Context, node int, table comparand, rows []disputedRow, rulings []ruling, outcomes []mendOutcome) error {
	var mends []apply.Mend
	var indexes []int
	for i, row := range rows {
		if source := rulings[i].source; rulings[i].by != "" && !row.held[node].SameRows(row.held[source]) {
			mends = append(mends, apply.Mend{Key: row.key, Seen: row.held[node], Wanted: row.held[source], Source: r.Replicas[source].ID})
			indexes = append(indexes, i)
		}
	}
	if len(mends) == 0 || r.dryRun {
		return nil
	}
	session, err := r.session(ctx, node)
	if err != nil {
		return err
	}
	var done []bool
	err = session.Transact(ctx, func(tx *apply.Tx) (err error) {
		done, err = tx.Mend(ctx, table.name, table.columns, mends)
		return err
	})
	switch half := len(rows) / 2; {
	case err == nil:
		for j, i := range indexes {
			outcomes[i].written = outcomes[i].written || done[j]
		}
	case session.Conn().IsClosed() || ctx.Err() != nil || errors.Is(err, catalog.ErrOtherColumns):
		return fmt.Errorf("node %s: %w", r.Replicas[node].Name, err)
	case len(mends) == 1:
		outcomes[indexes[0]].err = fmt.Errorf("node %s: %w", r.Replicas[node].Name, err)
	default:
		if err := r.mendNode(ctx, node, table, rows[:half], rulings[:half], outcomes[:half]); err != nil {
			return err
		}
		return r.mendNode(ctx, node, table, rows[half:], rulings[half:], outcomes[half:])
	}
	return nil
}

func (r *repairer) origin(node int) journal.Origin {
	id := r.Replicas[node].ID
	return journal.OwnOrigin(r.Cluster, id, "repair")
}

func (r *repairer) session(ctx context.Context, node int) (*apply.Session, error) {
	if r.sessions[node] == nil {
		session, err := apply.OpenSession(ctx, r.Replicas[node].DSN, r.origin(node))
		if pg.Code(err) == pg.ObjectInUse {
			return nil, fmt.Errorf("another repair is running on node %s", r.Replicas[node].Name)
		} else if err != nil {
			return nil, fmt.Errorf("node %s: %w", r.Replicas[node].Name, err)
		}
		r.sessions[node] = session
	}
	return r.sessions[node], nil
}

func (r *repairer) closeSessions(ctx context.Context) error {
	var errs []error
	for node, session := range r.sessions {
		session.Close()
		errs = append(errs, journal.DropOrigin(ctx, r.conns[node], r.origin(node).Name))
	}
	return errors.Join(errs...)
}
