package sync

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
)

// State is how far a table has got. It is kept in mm.sync_tables.
type State string

// A table's states, in order. Only DataSync is ever repeated.
const (
	// Init waits for a worker.
	Init State = "INIT"
	// DataSync is being copied. After a crash it is emptied and copied again.
	DataSync State = "DATASYNC"
	// FinishedCopy is set by the commit that holds the last rows and the cut.
	FinishedCopy State = "FINISHEDCOPY"
	// CatchUp is being sent the changes made since its cut.
	CatchUp State = "CATCHUP"
	// SyncDone has caught up, and waits for the peers to pass its cut.
	SyncDone State = "SYNCDONE"
	// Ready streams like any other table.
	Ready State = "READY"
)

// TableStatus is one table of a join or resync.
type TableStatus struct {
	Table ident.Table
	State State
	// Bytes counts toward TotalBytes, the table's size on the donor's disk.
	Bytes, TotalBytes int64
	StartedAt         time.Time
}

// Tables returns the tables of the join under way, if any, largest first.
func Tables(ctx context.Context, db pg.DB) ([]TableStatus, error) {
	rows, _ := db.Query(ctx, `SELECT table_schema, table_name, state, bytes, started_at FROM mm.sync_tables ORDER BY bytes DESC, 1, 2`)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (TableStatus, error) {
		var t TableStatus
		var started *time.Time
		err := row.Scan(&t.Table.Schema, &t.Table.Name, &t.State, &t.TotalBytes, &started)
		if started != nil {
			t.StartedAt = *started
		}
		if t.State.copied() {
			t.Bytes = t.TotalBytes
		}
		return t, err
	})
}

func (s State) copied() bool { return s != Init && s != DataSync }

// Advance moves every table that is in one state to the next.
func Advance(ctx context.Context, db pg.DB, from, to State) error {
	_, err := db.Exec(ctx, `UPDATE mm.sync_tables SET state = $2 WHERE state = $1`, from, to)
	return err
}

// Planned reports whether the database holds a join that Forget has not ended.
func Planned(ctx context.Context, db pg.DB) (planned bool, err error) {
	err = db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM mm.sync_plan)`).Scan(&planned)
	return planned, err
}

// Forget removes what a finished join kept. Every stream must have passed every cut.
func Forget(ctx context.Context, db pg.DB) error {
	_, err := db.Exec(ctx, `DELETE FROM mm.cuts c WHERE `+journal.SpentCutSQL+`; DELETE FROM mm.sync_tables; DELETE FROM mm.sync_steps; DELETE FROM mm.sync_plan`)
	return err
}
