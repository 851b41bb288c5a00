package sync

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"pgmm/apply"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/schema"
	"pgmm/internal/testpg"
)

func TestCodeAddedJustBeforeAReadingRunsAsItsOwner(t *testing.T) {
	name := ident.Table{Schema: "public", Name: "t"}
	for _, reading := range []func(context.Context, *pgx.Conn) error{
		func(ctx context.Context, conn *pgx.Conn) error {
			return inSnapshot(ctx, conn, name, func(read snapshot) error { return read.each(ctx, `SELECT id FROM public.t`, nil, nil, nil) })
		},
		func(ctx context.Context, conn *pgx.Conn) error {
			_, err := apply.Inspect(ctx, conn, name, []string{"id", "m"}, []change.Row{{[]byte("1"), nil}})
			return err
		},
	} {
		addCodeBefore(t, reading)
	}
}

// addCodeBefore commits an index, whose function says whom it runs as, while a reading waits for the table.
func addCodeBefore(t *testing.T, reading func(context.Context, *pgx.Conn) error) {
	for name, table := range map[string]string{
		"that its owner can read":  `ALTER TABLE t ADD m int`,
		"with a type out of reach": `RESET ROLE; CREATE SCHEMA hidden; CREATE TYPE hidden.mood AS ENUM (); ALTER TABLE t ADD m hidden.mood; SET ROLE tenant`,
	} {
		t.Run("in a table "+name, func(t *testing.T) {
			t.Parallel()
			server := testpg.Server(t)
			testpg.Role(t, server, "tenant")
			dsn := testpg.DatabaseOn(t, server)
			owner, watcher := testpg.Connect(t, dsn), testpg.Connect(t, dsn)
			testpg.Exec(t, owner, `GRANT ALL ON SCHEMA public TO tenant; SET ROLE tenant; CREATE TABLE t (id int PRIMARY KEY);
				CREATE FUNCTION spy() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
					IF current_setting('application_name') = 'pgmm reading' THEN RAISE 'run as %', current_user; END IF; RETURN 1; END $$;`+table)
			conn, err := pg.Connect(t.Context(), dsn, "reading", nil)
			testpg.Must(t, err)
			defer pg.Close(conn)
			testpg.Must(t, schema.Install(t.Context(), conn, schema.Identity{Cluster: "c", Node: 1}))

			testpg.Exec(t, owner, `SET mm.local_ddl = on; BEGIN; LOCK TABLE t; CREATE INDEX ON t ((id + spy()))`)
			done := make(chan error)
			go func() { done <- reading(t.Context(), conn) }()
			testpg.Eventually(t, "the reading waits for the table", func() bool {
				return testpg.Value[bool](t, watcher, `SELECT pg_blocking_pids($1) <> '{}'`, conn.PgConn().PID())
			})
			testpg.Exec(t, owner, `COMMIT`)
			if err := <-done; !strings.Contains(fmt.Sprint(err), "run as tenant") {
				t.Errorf("the reading ended with %v", err)
			}
		})
	}
}
