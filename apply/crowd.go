package apply

// A worker gives way in every deadlock. So a transaction of many rows would never
// get through writers who each take several: one always holds a row ahead of it, and
// waits for one behind. Nor would it get through rows that keep changing or appearing as it reads
// them, or past another worker that takes its tables in another order. So it goes further in steps:
//
//  1. Tables that it reached late, and deadlocked on, are opened with the first.
//  2. After a few defeats it keeps the writers out of the tables where it met them.
//  3. After many it no longer gives way while it holds one of those locks and waits for the next.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

const (
	// defeatsBorne is how many deadlocks and races of one transaction are taken for chance.
	defeatsBorne = 3
	// insistAfter leaves the attempts that it takes to learn in which order writers come to the tables.
	insistAfter = 4 * defeatsBorne
	// insistSQL outwaits an application's deadlock check, which by default comes after a second.
	insistSQL = `SET LOCAL deadlock_timeout = '1h'; SET LOCAL lock_timeout = '3s';`
)

var errCrowdStays = errors.New("keep local writers out")

// openError names all the tables that could not be opened together.
type openError struct {
	tables []ident.Table
	error
}

func (e *openError) Unwrap() error { return e.error }

// crowd is what one transaction's failures have taught.
type crowd struct {
	// early are the tables of step 1, and contested those of step 2, in the order in which to lock them.
	early, contested []ident.Table
	defeats          int
	// refusals counts the attempts that failed to get those locks.
	refusals int
	// rests has the next attempt do without them, as a fence or a long transaction may never grant them.
	rests bool
	// ownRaces means that a race was lost under those locks, and so not to a writer: a trigger may skip a delete.
	ownRaces bool
}

// forget starts afresh with the same transaction.
func (c *crowd) forget() { *c = crowd{ownRaces: c.ownRaces} }

func (c *crowd) note(err error, raced bool) {
	refused, deadlock := errors.Is(err, errCrowdStays), pg.Code(err) == pg.DeadlockDetected
	locked := c.toLock()
	if refused {
		c.refusals++
	}
	c.rests = refused && c.refusals%2 == 0
	var opening *openError
	var at *tableError
	switch {
	case deadlock && errors.As(err, &opening):
		c.early = slices.Concat(c.early, without(opening.tables, c.early...))
	case !errors.As(err, &at):
	case raced && slices.Contains(locked, at.table):
		c.ownRaces, c.defeats = true, 0
	case deadlock || raced && !c.ownRaces:
		// Writers who hold this table while they wait for another come to it first.
		if c.defeats++; refused || !slices.Contains(c.contested, at.table) {
			c.contested = slices.Insert(without(c.contested, at.table), 0, at.table)
		}
	}
}

func without(names []ident.Table, others ...ident.Table) []ident.Table {
	return slices.DeleteFunc(slices.Clone(names), func(name ident.Table) bool { return slices.Contains(others, name) })
}

// toLock returns the tables that the next attempt keeps the writers out of.
func (c *crowd) toLock() []ident.Table {
	if c.defeats < defeatsBorne || c.rests {
		return nil
	}
	return c.contested
}

// openPast opens a transaction's first tables, with those that a crowd has taught it to.
func (tx *Tx) openPast(ctx context.Context, c crowd, tables []*opened) error {
	early, err := tx.existing(ctx, c.early)
	if err != nil {
		return err
	}
	locked, err := tx.existing(ctx, c.toLock())
	if err != nil {
		return err
	}
	for _, o := range slices.Concat(early, locked) {
		if !slices.Contains(tables, o) {
			tables = append(slices.Clip(tables), o)
		}
	}
	if err := tx.open(ctx, tables...); err != nil {
		return err
	}
	return tx.keepWritersOut(ctx, locked, c.defeats >= insistAfter)
}

func (tx *Tx) keepWritersOut(ctx context.Context, tables []*opened, insist bool) error {
	// The first mode holds up no writer, and ends an autovacuum, which only a deadlock check does.
	// The second also stops SELECT FOR UPDATE.
	for pass, mode := range []string{"SHARE UPDATE EXCLUSIVE", "EXCLUSIVE"} {
		for i, o := range tables {
			sql := "LOCK TABLE ONLY " + o.name.SQL() + " IN " + mode + " MODE;"
			if insist && pass > 0 && i > 0 {
				sql = insistSQL + sql + "SET LOCAL deadlock_timeout TO DEFAULT;" + tx.restore
			}
			if _, err := tx.conn.Exec(ctx, sql); err != nil {
				return inTable(o.name, fmt.Errorf("%w: %w", errCrowdStays, err))
			}
		}
	}
	return nil
}

// existing leaves out the tables that DDL in the transaction has yet to make.
func (tx *Tx) existing(ctx context.Context, names []ident.Table) (tables []*opened, err error) {
	for _, name := range names {
		var exists bool
		if err := tx.conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM mm.tables WHERE rel = to_regclass($1))`, name.SQL()).Scan(&exists); err != nil {
			return nil, err
		}
		if exists {
			tables = append(tables, tx.named(name))
		}
	}
	return tables, nil
}
