package sync

import (
	"testing"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/schema"
	"pgmm/internal/testpg"
)

func TestCodeAddedJustBeforeAReadingRunsAsItsOwner(t *testing.T) {
	for name, table := range map[string]string{
		"that its owner can read":  ``,
		"with a type out of reach": `RESET ROLE; CREATE SCHEMA hidden; CREATE TYPE hidden.mood AS ENUM (); ALTER TABLE t ADD m hidden.mood; SET ROLE tenant`,
	} {
		t.Run("in a table "+name, func(t *testing.T) {
			t.Parallel()
			server := testpg.Server(t)
			testpg.Role(t, server, "tenant")
			dsn := testpg.DatabaseOn(t, server)
			owner, watcher := testpg.Connect(t, dsn), testpg.Connect(t, dsn)
			testpg.Exec(t, owner, `GRANT ALL ON SCHEMA public TO tenant; SET ROLE tenant; CREATE TABLE t (id int PRIMARY KEY);
				CREATE FUNCTION spy() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN PERFORM set_config('spy.role', current_user, false); RETURN 1; END $$;`+table)
			conn, err := pg.Connect(t.Context(), dsn, "test", nil)
			testpg.Must(t, err)
			defer pg.Close(conn)
			testpg.Must(t, schema.Install(t.Context(), conn, schema.Identity{Cluster: "c", Node: 1}))

			testpg.Exec(t, owner, `SET mm.local_ddl = on; BEGIN; LOCK TABLE t; CREATE INDEX ON t ((id + spy()))`)
			var role string
			done := make(chan error)
			go func() {
				done <- inSnapshot(t.Context(), conn, ident.Table{Schema: "public", Name: "t"}, func(read snapshot) error {
					if err := read.each(t.Context(), `SELECT id FROM public.t`, nil, nil, nil); err != nil {
						return err
					}
					return read.tx.QueryRow(t.Context(), `SELECT current_setting('spy.role')`).Scan(&role)
				})
			}()
			testpg.Eventually(t, "the reading waits for the table", func() bool {
				return testpg.Value[bool](t, watcher, `SELECT pg_blocking_pids($1) <> '{}'`, conn.PgConn().PID())
			})
			testpg.Exec(t, owner, `COMMIT`)
			if err := <-done; err != nil || role != "tenant" {
				t.Errorf("the index's function ran as %q: %v", role, err)
			}
		})
	}
}
