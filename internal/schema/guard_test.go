package schema

import (
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
	"pgmm/internal/testpg"
)

const (
	putFence  = `SELECT mm_private.put_backstop(1, 1, NULL, ARRAY['public.t'::regclass]::oid[])`
	liftFence = `SELECT mm_private.lift_backstop()`
)

// writeAcross inserts into a new table other.far while a swap commits, and returns the insert's error.
// A writer chooses how to call the guard's test, then looks up its table's schema, and only then
// reads the test's body. A lock on pg_namespace holds it in between.
func writeAcross(t *testing.T, dsn pg.DSN, ours *pgx.Conn, before string, swap func(pgx.Tx) error) error {
	t.Helper()
	testpg.Exec(t, ours, `SET LOCAL mm.local_ddl = on; CREATE SCHEMA other;
		CREATE TABLE public.near (n int); CREATE VIEW public.to_near AS TABLE public.near; SELECT mm.adopt('public.near');
		CREATE TABLE other.far (n int); CREATE VIEW public.to_far AS TABLE other.far; SELECT mm.adopt('other.far');`+before)
	// Through a view, a new session has no earlier need of the schema.
	writer := testpg.Connect(t, dsn)
	testpg.Exec(t, writer, `INSERT INTO to_near VALUES (1); INSERT INTO to_near VALUES (2)`)
	pid, written := writer.PgConn().PID(), make(chan error, 1)
	testpg.Must(t, pgx.BeginFunc(t.Context(), ours, func(tx pgx.Tx) error {
		testpg.Must(t, swap(tx))
		testpg.Exec(t, tx, `LOCK pg_catalog.pg_namespace`)
		go func() {
			_, err := writer.Exec(t.Context(), `INSERT INTO to_far VALUES (1)`)
			written <- err
		}()
		testpg.Eventually(t, "the writer waits, or has had no need to", func() bool {
			return len(written) > 0 || testpg.Value[bool](t, tx, `SELECT pg_blocking_pids($1) <> '{}'`, pid)
		})
		return nil
	}))
	return <-written
}

func TestAWriteOutlivesAChangeOfFence(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, swap string }{
		"put": {liftFence, putFence}, "moved": {putFence, putFence}, "lifted": {putFence, liftFence},
	} {
		t.Run(name, func(t *testing.T) {
			dsn := testpg.Database(t)
			ours := released(t, dsn, stage{}.later(files, Format)...)
			testpg.Must(t, writeAcross(t, dsn, ours, c.before, func(tx pgx.Tx) error {
				_, err := tx.Exec(t.Context(), c.swap)
				return err
			}))
			testpg.WantRows(t, ours, `TABLE other.far`, "1")
		})
	}
}

func TestAWriteMeetsTheSameGuardAcrossAnUpgrade(t *testing.T) {
	t.Parallel()
	stages := stage{}.later(files, Format)
	for i, s := range stages[:len(stages)-1] {
		for name, c := range map[string]struct{ before, code string }{
			"open":           {liftFence, ""},
			"beside a fence": {putFence, ""},
			"fenced":         {`SELECT mm_private.put_backstop(1, 1, NULL, ARRAY['other.far'::regclass]::oid[])`, "40001"},
		} {
			t.Run(fmt.Sprint(s, name), func(t *testing.T) {
				dsn := testpg.Database(t)
				ours := released(t, dsn, stages[:i+1]...)
				err := writeAcross(t, dsn, ours, c.before, func(tx pgx.Tx) error { return Upgrade(t.Context(), tx) })
				if pg.Code(err) != c.code || (err == nil) != (c.code == "") {
					t.Errorf("got %v, want the code %q", err, c.code)
				}
			})
		}
	}
}

// A session chooses a function's language before it reads the body, unless that is inlined.
func TestAnUpgradeChangesNoFunctionsLanguage(t *testing.T) {
	t.Parallel()
	const languages = `SELECT p.oid::regproc, lanname FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE p.oid >= 16384`
	const inlined = "mm_private.admit|sql"
	stages := stage{}.later(files, Format)
	for i, s := range stages[:len(stages)-1] {
		conn := released(t, testpg.Database(t), stages[:i+1]...)
		before := testpg.Rows(t, conn, languages)
		testpg.Must(t, Upgrade(t.Context(), conn))
		after := testpg.Rows(t, conn, languages)
		for _, function := range before {
			if function != inlined && !slices.Contains(after, function) {
				t.Errorf("an upgrade from %+v loses %s", s, function)
			}
		}
	}
}
