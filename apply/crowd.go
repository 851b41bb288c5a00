package apply

// A worker gives way in every deadlock. So a transaction of many rows would never
// get through writers who each take several: one always holds a row ahead of it, and
// waits for one behind. After a few such deadlocks it keeps the writers out of those tables.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// deadlocksBorne is how many deadlocks of one transaction are taken for chance.
const deadlocksBorne = 3

var errCrowdStays = errors.New("keep local writers out")

// crowd is what one transaction's deadlocks have taught.
type crowd struct {
	deadlocks int
	// tables has that of the latest deadlock first, as the writers come to it before the others.
	tables []ident.Table
	// stays has the next attempt do without the locks, which a fence or a long transaction may never grant.
	stays bool
}

// note takes a failed wait for a lock.
func (c *crowd) note(err error) {
	c.stays = errors.Is(err, errCrowdStays)
	if at := (*tableError)(nil); pg.Code(err) == pg.DeadlockDetected && errors.As(err, &at) {
		others := slices.DeleteFunc(slices.Clone(c.tables), func(name ident.Table) bool { return name == at.table })
		c.deadlocks, c.tables = c.deadlocks+1, slices.Insert(others, 0, at.table)
	}
}

// takeCrowded returns, once, the tables to keep the writers out of. DDL in the transaction may have yet to make some.
func (tx *Tx) takeCrowded(ctx context.Context) (crowded []*opened, err error) {
	c := tx.effort.crowd
	if tx.effort.crowd = (crowd{}); c.deadlocks < deadlocksBorne || c.stays {
		return nil, nil
	}
	for _, name := range c.tables {
		var exists bool
		if err := tx.conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM mm.tables WHERE rel = to_regclass($1))`, name.SQL()).Scan(&exists); err != nil {
			return nil, err
		}
		if exists {
			crowded = append(crowded, tx.named(name))
		}
	}
	return crowded, nil
}

// keepWritersOut also stops SELECT FOR UPDATE, but no plain read.
func (tx *Tx) keepWritersOut(ctx context.Context, crowded []*opened) error {
	for _, o := range crowded {
		if _, err := tx.conn.Exec(ctx, "LOCK TABLE ONLY "+o.name.SQL()+" IN EXCLUSIVE MODE"); err != nil {
			return inTable(o.name, fmt.Errorf("%w: %w", errCrowdStays, err))
		}
	}
	return nil
}
