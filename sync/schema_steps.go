package sync

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

// connectForSchema opens a session whose DDL stays local and fires no user's event trigger.
func connectForSchema(ctx context.Context, dsn pg.DSN, extra pg.Settings) (*pgx.Conn, error) {
	settings := pg.Settings{
		"mm.local_ddl": "on", "session_replication_role": "replica", "mm.applying": "on",
		"client_connection_check_interval": "1s", // so that an index build ends with a killed mmnode
	}
	maps.Copy(settings, extra)
	return pg.Connect(ctx, dsn, "schema sync", settings)
}

// plan stores all that is to be done, in one commit.
func (j *Join) plan(ctx context.Context, local *pgx.Conn) error {
	if planned, err := Planned(ctx, local); err != nil || planned {
		return err
	}
	donor, err := pg.Connect(ctx, j.Donor, "join", nil)
	if err != nil {
		return err
	}
	defer pg.Close(donor)
	steps, err := j.schemaSteps(ctx, local, donor)
	if err != nil {
		return err
	}
	rows, _ := donor.Query(ctx, `
		SELECT nspname, relname, pg_relation_size(rel) + coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0)
		FROM mm.tables JOIN pg_class c ON c.oid = rel JOIN pg_namespace n ON n.oid = relnamespace`)
	tables, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) ([]any, error) { return row.Values() })
	if err != nil {
		return err
	}
	return pgx.BeginFunc(ctx, local, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO mm.sync_plan (found) VALUES (ARRAY(SELECT mm_private.top_objects()))`); err != nil {
			return err
		}
		_, err := tx.CopyFrom(ctx, pgx.Identifier{"mm", "sync_tables"}, []string{"table_schema", "table_name", "bytes"}, pgx.CopyFromRows(tables))
		if err != nil {
			return err
		}
		_, err = tx.CopyFrom(ctx, pgx.Identifier{"mm", "sync_steps"}, []string{"seq", "stage", "title", "statements"},
			pgx.CopyFromSlice(len(steps), func(i int) ([]any, error) {
				return []any{i, string(steps[i].stage), steps[i].title, steps[i].statements}, nil
			}))
		return err
	})
}

// schemaSteps checks the schema once more, as DDL could run until the node was admitted.
func (j *Join) schemaSteps(ctx context.Context, local, donor *pgx.Conn) ([]step, error) {
	if j.Schema.Exists {
		if _, err := local.Exec(ctx, `SELECT mm_private.guard_tables()`); err != nil {
			return nil, err
		}
		return nil, checkPrepared(ctx, local, donor)
	}
	d, err := dumpSchema(ctx, donor, j.Donor, j.Schema.Scope)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(checkRowTypes(ctx, donor), d.checkNeeds(ctx, local, donor, j.Schema)); err != nil {
		return nil, err
	}
	return d.steps(ctx, donor, j.Schema.Omit, pg.MajorVersion(local.PgConn()))
}

func (j *Join) define(ctx context.Context, local *pgx.Conn) error {
	if err := runStage(ctx, local, stageDefinitions); err != nil {
		return err
	}
	return j.inheritSettings(ctx, local)
}

func (j *Join) buildIndexes(ctx context.Context, local *pgx.Conn) error {
	steps, err := pendingSteps(ctx, local, stageIndexes)
	if err != nil {
		return err
	}
	// The workers share the memory that is meant for one, down to PostgreSQL's default.
	var memory string
	if err := local.QueryRow(ctx, `
		SELECT least(setting::bigint, greatest(setting::bigint / $1, boot_val::bigint))::text FROM pg_settings WHERE name = 'maintenance_work_mem'`,
		j.Workers).Scan(&memory); err != nil {
		return err
	}
	return pool[*pgx.Conn]{
		size:     min(j.Workers, len(steps)),
		progress: j.Progress,
		open: func(ctx context.Context, _ int) (*pgx.Conn, error) {
			return connectForSchema(ctx, j.Local, pg.Settings{"maintenance_work_mem": memory})
		},
		close: func(conn *pgx.Conn) { pg.Close(conn) },
	}.run(ctx, func(feeding context.Context, tasks chan<- func(*pgx.Conn) error) {
		for _, seq := range steps {
			send(feeding, tasks, func(conn *pgx.Conn) error {
				defer pg.WakeWALWriter(ctx, j.Local, pg.ShortWork)()
				return runStep(ctx, conn, seq)
			})
		}
	})
}

// Refresh fills the materialized views, once the tables have caught up. A view
// whose query fails is left empty, with a warning.
func (j *Join) Refresh(ctx context.Context) error {
	local, err := connectForSchema(ctx, j.Local, nil)
	if err != nil {
		return err
	}
	defer pg.Close(local)
	steps, err := pendingSteps(ctx, local, stageRefresh)
	if err != nil {
		return err
	}
	for _, seq := range steps {
		j.Progress.SetStep("refreshing materialized views")
		if err := runStep(ctx, local, seq); Transient(err) || ctx.Err() != nil {
			return err
		} else if err != nil {
			j.Progress.Warn(fmt.Sprint("view ", seq), &problem.Problem{
				What: "a materialized view is left unpopulated",
				Why:  err.Error(),
				Fix:  "mend its query or the rows, then run REFRESH MATERIALIZED VIEW",
			})
		}
	}
	return nil
}

func pendingSteps(ctx context.Context, local pg.DB, s stage) ([]int, error) {
	rows, _ := local.Query(ctx, `SELECT seq FROM mm.sync_steps WHERE stage = $1 ORDER BY seq`, s)
	return pgx.CollectRows(rows, pgx.RowTo[int])
}

func runStage(ctx context.Context, local *pgx.Conn, s stage) error {
	steps, err := pendingSteps(ctx, local, s)
	for i := 0; err == nil && i < len(steps); i++ {
		err = runStep(ctx, local, steps[i])
	}
	return err
}

// runStep takes the step's row first, and so waits for the session of a killed
// mmnode that may still be committing it.
func runStep(ctx context.Context, local *pgx.Conn, seq int) error {
	return pgx.BeginFunc(ctx, local, func(tx pgx.Tx) error {
		var s step
		err := tx.QueryRow(ctx, `DELETE FROM mm.sync_steps WHERE seq = $1 RETURNING stage, title, statements`, seq).
			Scan(&s.stage, &s.title, &s.statements)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil
		} else if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, s.statements); err != nil {
			return fmt.Errorf("in the step that begins with %s: %w", s.title, err)
		}
		after := pg.ResetAll(local.PgConn())
		if s.stage == stageDefinitions {
			after += `; SELECT mm_private.guard_tables()`
		}
		_, err = tx.Exec(ctx, after)
		return err
	})
}

// inheritSettings copies what the donor knows about its tables and the dump does not say.
func (j *Join) inheritSettings(ctx context.Context, local *pgx.Conn) error {
	donor, err := pg.Connect(ctx, j.Donor, "join", nil)
	if err != nil {
		return err
	}
	defer pg.Close(donor)
	var excluded []string
	var identities string
	err = donor.QueryRow(ctx, `
		SELECT ARRAY(SELECT t::text FROM mm_private.user_tables() t WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (t, 'mm_guard'))
			             ORDER BY t::oid DESC), -- partitions first, as in Exclude
			(SELECT coalesce(jsonb_agg(r), '[]') FROM mm.replica_identities r JOIN mm.tables USING (rel))`).
		Scan(&excluded, &identities)
	if err != nil {
		return err
	}
	if !j.Schema.Exists { // the dump shows the identity that adoption gave, not the one to go back to
		_, err := local.Exec(ctx, `
			INSERT INTO mm.replica_identities SELECT * FROM jsonb_populate_recordset(NULL::mm.replica_identities, $1)
			ON CONFLICT DO NOTHING`, identities)
		if err != nil {
			return err
		}
	}
	return j.exclude(ctx, local, excluded)
}

// exclude also gives up the copy of a table that was excluded since the join began.
func (j *Join) exclude(ctx context.Context, local *pgx.Conn, names []string) error {
	const named = `format('%I.%I', table_schema, table_name) = ANY ($1)`
	rows, _ := local.Query(ctx, `SELECT table_schema, table_name FROM mm.sync_tables WHERE state <> 'INIT' AND `+named, names)
	begun, err := pgx.CollectRows(rows, pgx.RowToStructByPos[ident.Table])
	if err != nil {
		return err
	}
	if err := clearTables(ctx, j.Local, j.Link, begun); err != nil {
		return err
	}
	if _, err := local.Exec(ctx, `DELETE FROM mm.sync_tables WHERE `+named, names); err != nil {
		return err
	}
	_, err = local.Exec(ctx, `SELECT mm_private.exclude(name::regclass) FROM unnest($1::text[]) name`, names)
	return err
}
