// Package sync copies schema and rows from a donor: all of them for a node that
// joins, and one table's for a resync.
//
// # Join
//
// The joiner first has a slot on every peer, so each stream holds all that its
// node commits from then on. Then, in this order:
//
//  1. Plan stores the donor's schema as steps, and lists its tables as INIT.
//  2. The tables' definitions are created.
//  3. The donor must have applied every peer up to the start of the joiner's
//     slot there. A change before that point is in no stream, so it has to be
//     in the copy.
//  4. Workers copy the tables (DATASYNC), each from a snapshot of its own. The
//     last rows commit with the table's cut and its state, FINISHEDCOPY.
//  5. Indexes, constraints and triggers are built, and the tables adopted.
//
// The node then streams from its slots (CATCHUP). Its workers leave out what a
// table's cut holds, so each change arrives once: by the copy or by the stream.
//
// All progress is kept in the joiner's database, in the commit that makes it,
// and nothing is held on the donor. So after a crash on either side Copy is
// simply run again. It repeats only the tables that were in DATASYNC, whose
// snapshots are lost.
package sync

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
	"pgmm/internal/schema"
	"pgmm/internal/waypoint"
)

// Source says which database is copied into which.
type Source struct {
	// Link leads from the donor to this node.
	Link         ident.Link
	Local, Donor pg.DSN
	// Names are those of the members, for messages.
	Names    map[ident.NodeID]string
	Progress *Progress
}

// Join is the copy of a whole database into one that has our schema installed.
type Join struct {
	Source
	Schema SchemaOptions
	// Workers is how many tables, or parts of one, are copied at once.
	Workers int
}

// Copy does what is left of steps 1 to 5.
func (j *Join) Copy(ctx context.Context) error {
	local, err := connectForSchema(ctx, j.Local, nil)
	if err != nil {
		return err
	}
	defer pg.Close(local)
	for _, phase := range []struct {
		title string
		run   func(context.Context, *pgx.Conn) error
	}{
		{"reading the donor's schema", j.plan},
		{"creating tables", j.define},
		{"waiting for the donor to catch up", j.awaitDonor},
		{"copying tables", j.copyTables},
		{"building indexes", j.buildIndexes},
		{"adding constraints and triggers", j.finishSchema},
	} {
		j.Progress.SetStep(phase.title)
		waypoint.Reach("join:", phase.title)
		if err := phase.run(ctx, local); err != nil {
			return fmt.Errorf("%s: %w", phase.title, err)
		}
	}
	return nil
}

func (j *Join) awaitDonor(ctx context.Context, local *pgx.Conn) error {
	// By this name the donor knows that its transactions must not wait for the join.
	donor, err := pg.Connect(ctx, j.Donor, "join wait", nil)
	if err != nil {
		return err
	}
	defer pg.Close(donor)
	starts, err := journal.Positions(ctx, local)
	if err != nil {
		return err
	}
	delete(starts, j.Link.From)
	for peer, start := range starts {
		j.Progress.SetStep(fmt.Sprintf("waiting for %s to apply what %s wrote", j.Names[j.Link.From], j.Names[peer]))
		if err := AwaitPosition(ctx, donor, peer, start); err != nil {
			return err
		}
	}
	// Workers flush their commits late, and a crash must not take those back before the copy.
	var applied ident.LSN
	if err := donor.QueryRow(ctx, `SELECT pg_current_wal_insert_lsn()::text`).Scan(&applied); err != nil {
		return err
	}
	if err := flush(ctx, donor, applied); err != nil {
		return err
	}
	// A commit is in the WAL a moment before snapshots see it. One from before
	// the start of the donor's slot could otherwise be in neither copy nor stream.
	j.Progress.SetStep(fmt.Sprintf("waiting for open transactions on %s to end", j.Names[j.Link.From]))
	var xid uint64
	if err := donor.QueryRow(ctx, `SELECT pg_current_xact_id()`).Scan(&xid); err != nil {
		return err
	}
	return waitFor(ctx, donor, `SELECT pg_snapshot_xmin(pg_current_snapshot()) > $1`, xid)
}

// AwaitPosition returns once a database has applied a peer's stream up to position.
func AwaitPosition(ctx context.Context, db pg.DB, peer ident.NodeID, position ident.LSN) error {
	for began := time.Now(); ; {
		positions, err := journal.Positions(ctx, db)
		if err != nil || positions[peer] >= position {
			return err
		}
		if err := pause(ctx, nextPoll(began)); err != nil {
			return err
		}
	}
}

func (j *Join) finishSchema(ctx context.Context, local *pgx.Conn) error {
	if err := runStage(ctx, local, stageConstraints); err != nil {
		return err
	}
	if err := j.copyConflictLog(ctx, local); err != nil {
		return err
	}
	return schema.AdoptAll(ctx, local)
}

// copyConflictLog takes the entries that are too old to be in a stream.
func (j *Join) copyConflictLog(ctx context.Context, local *pgx.Conn) error {
	donor, err := pg.Connect(ctx, j.Donor, "join", nil)
	if err != nil {
		return err
	}
	defer pg.Close(donor)
	return pgx.BeginFunc(ctx, local, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `DELETE FROM mm.conflict_log`); err != nil {
			return err
		}
		return pipe(ctx, donor, local, `COPY mm.conflict_log TO STDOUT`, `COPY mm.conflict_log FROM STDIN`, func(w io.Writer) io.Writer { return w })
	})
}

// AwaitClock returns once the local clock has passed every copied version, so
// that a local write wins over the row that it changes.
func AwaitClock(ctx context.Context, local pg.DB) error {
	return waitFor(ctx, local, `SELECT coalesce(clock_timestamp() > max(last_at), true) FROM mm.journal`)
}
