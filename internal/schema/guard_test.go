package schema_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
	"pgmm/internal/schema"
	"pgmm/internal/testpg"
)

// A writer chooses how to call the guard, then looks up its table's schema, and only then
// reads the guard's body. A lock on pg_namespace holds it in between, while the body is swapped.
func TestAWriteOutlivesASwapOfTheGuard(t *testing.T) {
	t.Parallel()
	const fence = `SELECT mm_private.put_backstop(1, 1, NULL, ARRAY['public.fenced'::regclass]::oid[]);`
	const lift = `SELECT mm_private.lift_backstop();`
	for name, c := range map[string]struct{ before, swap string }{
		"a fence is lifted": {fence, lift},
		"a fence is put":    {lift, fence},
		"a fence is moved":  {fence, fence},
	} {
		t.Run(name, func(t *testing.T) {
			ours, app := adopted(t, `
				CREATE TABLE fenced (n int); CREATE TABLE near (n int); CREATE VIEW to_near AS TABLE near;
				CREATE SCHEMA other; CREATE TABLE other.far (n int); CREATE VIEW to_far AS TABLE other.far`)
			testpg.Exec(t, ours, c.before)
			// A new session, which through a view has no earlier need of the schema.
			writer := testpg.Connect(t, pg.DSN(app.(*pgx.Conn).Config().ConnString()))
			testpg.Exec(t, writer, `INSERT INTO to_near VALUES (1); INSERT INTO to_near VALUES (2)`)
			pid := writer.PgConn().PID()

			testpg.Exec(t, ours, `BEGIN;`+c.swap+`LOCK pg_catalog.pg_namespace`)
			written := make(chan error, 1)
			go func() {
				_, err := writer.Exec(t.Context(), `INSERT INTO to_far VALUES (1)`)
				written <- err
			}()
			testpg.Eventually(t, "the writer waits", func() bool {
				return len(written) > 0 || testpg.Value[bool](t, ours, `SELECT pg_blocking_pids($1) <> '{}'`, pid)
			})
			testpg.Exec(t, ours, `COMMIT`)
			testpg.Must(t, <-written)
			testpg.WantRows(t, app, `TABLE other.far`, "1")
		})
	}
}

func TestClosedNodeRefusesWrites(t *testing.T) {
	t.Parallel()
	ours, app := adopted(t, `CREATE TABLE t (a int) PARTITION BY LIST (a); CREATE TABLE p PARTITION OF t DEFAULT`)
	testpg.Exec(t, app, `INSERT INTO t VALUES (1); DELETE FROM p; TRUNCATE t`) // leaves plans that admit everything
	testpg.Must(t, schema.CloseWrites(t.Context(), ours, "it's joining"))
	for _, write := range []string{`INSERT INTO t VALUES (1)`, `DELETE FROM p`, `TRUNCATE t`} {
		if _, err := app.Exec(t.Context(), write); err == nil || !strings.Contains(err.Error(), "it's joining") {
			t.Errorf("%s: %v", write, err)
		}
	}
	testpg.Must(t, schema.OpenWrites(t.Context(), ours))
	testpg.Exec(t, app, `INSERT INTO t VALUES (1)`)
}
