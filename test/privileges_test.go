package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// usableBy lists what a role may do with the objects that pgmm installs, apart from its own.
const usableBy = `
	SELECT format('%s %s', privilege, oid::regclass)
	FROM pg_class, unnest('{SELECT, INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER}'::text[]) privilege
	WHERE relnamespace::regnamespace::text LIKE 'mm%' AND has_table_privilege($1, oid, privilege)
	UNION ALL SELECT 'USAGE ' || oid::regclass FROM pg_class WHERE relnamespace::regnamespace::text LIKE 'mm%'
	          AND CASE relkind WHEN 'S' THEN has_sequence_privilege($1, oid, 'USAGE') END
	UNION ALL SELECT 'EXECUTE ' || oid::regproc FROM pg_proc
	          WHERE pronamespace::regnamespace::text LIKE 'mm%' AND has_function_privilege($1, oid, 'EXECUTE') AND pg_get_userbyid(proowner) <> $1
	UNION ALL SELECT format('%s %s', privilege, nspname) FROM pg_namespace, unnest('{USAGE, CREATE}'::text[]) privilege
	          WHERE nspname LIKE 'mm%' AND has_schema_privilege($1, oid, privilege)
	ORDER BY 1`

// confineNode gives a node just what docs/security.md lists: a superuser with no
// other attribute, which pg_hba.conf lets into the one database and not replicate files.
func confineNode(t *testing.T, node *testcluster.Node) {
	t.Helper()
	node.Exec(t, `CREATE ROLE pgmm LOGIN SUPERUSER NOREPLICATION NOCREATEDB NOCREATEROLE NOBYPASSRLS PASSWORD `+pg.Literal(node.Server.Password))
	path := filepath.Join(node.Server.DataDir(), "pg_hba.conf")
	rules, err := os.ReadFile(path)
	testpg.Must(t, err)
	const confined = "host app pgmm 127.0.0.1/32 scram-sha-256\nhost all pgmm all reject\nhost replication pgmm all reject\n"
	testpg.Must(t, os.WriteFile(path, append([]byte(confined), rules...), 0o600))
	node.Exec(t, `SELECT pg_reload_conf()`)
	testpg.Eventually(t, "the rules to hold", func() bool {
		conn, err := pg.Connect(t.Context(), node.Server.DSNAs("pgmm", "postgres"), "test", nil)
		if err == nil {
			pg.Close(conn)
		}
		return err != nil && strings.Contains(err.Error(), "rejects")
	})
	node.DSN = node.Server.DSNAs("pgmm", node.Database)
}

func TestAnOrdinaryRoleGetsNothingFromPgmm(t *testing.T) {
	t.Parallel()
	node := testcluster.NodeOptions{Postgres: localpg.Options{Settings: pg.Settings{"max_prepared_transactions": "2", "autovacuum_naptime": "1s"}}}
	c := testcluster.Start(t, testcluster.Options{
		Each: []testcluster.NodeOptions{node, node},
		Prepare: func(c *testcluster.Cluster) {
			for _, node := range c.Nodes {
				testpg.Role(t, node.Server, "tenant")
				confineNode(t, node)
			}
			c.Nodes[0].Session(t, `
				CREATE TABLE secrets (id int PRIMARY KEY);
				ALTER DEFAULT PRIVILEGES FOR ROLE pgmm GRANT ALL ON TABLES TO tenant;
				ALTER DEFAULT PRIVILEGES FOR ROLE pgmm GRANT ALL ON SEQUENCES TO tenant;
				ALTER DEFAULT PRIVILEGES FOR ROLE pgmm GRANT ALL ON SCHEMAS TO tenant;
				CREATE SCHEMA own AUTHORIZATION tenant; SET ROLE tenant; CREATE TABLE own.t (id int PRIMARY KEY, v text)`)
		},
	})
	a, b := c.Nodes[0], c.Nodes[1]
	tenant := testpg.Connect(t, a.Server.DSNAs("tenant", a.Database))
	fails := func(t *testing.T, sql, code, text string) {
		t.Helper()
		_, err := tenant.Exec(t.Context(), sql)
		ddlWantError(t, err, code, text)
	}

	t.Run("it may call four functions, and a monitor read the status", func(t *testing.T) {
		const everyone = "EXECUTE mm.fence, EXECUTE mm.is_applying, EXECUTE mm.token, EXECUTE mm.wait_for, "
		for role, want := range map[string]string{
			"tenant": everyone + "USAGE mm",
			"pg_monitor": everyone + "SELECT mm.links, SELECT mm.nodes, SELECT mm.problems, SELECT mm.sequences, SELECT mm.status, " +
				"SELECT mm.sync_progress, SELECT mm.table_status, USAGE mm",
		} {
			for _, node := range c.Nodes {
				if got := strings.Join(node.Rows(t, usableBy, role), ", "); got != want {
					t.Errorf("on node %s, %s may %s", node.Name, role, got)
				}
			}
		}
		testpg.Exec(t, tenant, `SELECT mm.fence('own.t')`)
		fails(t, `SELECT mm.fence('public.secrets')`, "42501", "must be owner")
		fails(t, `TABLE mm.conflicts`, "42501", "permission denied")
	})

	t.Run("our settings and messages do nothing for it", func(t *testing.T) {
		testpg.Exec(t, tenant, `INSERT INTO own.t VALUES (1, 'first')`)
		c.Wait(t)
		a.Pause(t)
		b.Exec(t, `UPDATE own.t SET v = 'earlier'`)
		testpg.Exec(t, tenant, `
			SET LOCAL mm.applying = on; SET LOCAL mm.local_ddl = on; SET LOCAL application_name = 'pgmm mailbox';
			DELETE FROM own.t;
			CREATE TABLE own.everywhere ();
			SELECT pg_logical_emit_message(true, prefix, '{"step": "statement", "role": "pgmm", "epoch": 2, "sql": "DROP TABLE public.secrets"}')
			FROM unnest('{pgmm, mm, ddl}'::text[]) prefix`)
		a.Resume(t)
		c.Wait(t)
		c.WantRows(t, `SELECT (SELECT count(*) FROM own.t), to_regclass('own.everywhere'), to_regclass('secrets')`, "0|own.everywhere|secrets")
	})

	t.Run("it cannot take its table out", func(t *testing.T) {
		fails(t, `SET LOCAL mm.local_ddl = on; DROP TRIGGER mm_change ON own.t`, "", "belongs to pgmm")
		fails(t, `ALTER TABLE own.t REPLICA IDENTITY NOTHING`, "", "must stay FULL")
		fails(t, `SET session_replication_role = replica`, "42501", "permission denied")
		testpg.Exec(t, tenant, `ALTER TABLE own.t DISABLE TRIGGER USER`)
		c.Wait(t)
		c.WantRows(t, `SELECT count(*) FROM pg_trigger WHERE tgrelid = 'own.t'::regclass AND tgenabled = 'D'`, "0")
	})

	t.Run("its casts and functions do not read a peer's rows", func(t *testing.T) {
		a.Exec(t, `GRANT CREATE ON SCHEMA public TO tenant`)
		testpg.Exec(t, tenant, `
			CREATE TABLE own.resent (id int PRIMARY KEY); INSERT INTO own.resent VALUES (1);
			CREATE FUNCTION own.parse(text) RETURNS own.resent LANGUAGE plpgsql AS 'DECLARE r own.resent; BEGIN r.id := 2; RETURN r; END';
			CREATE CAST (text AS own.resent) WITH FUNCTION own.parse(text);
			CREATE FUNCTION public.array_to_string(text[], text, text) RETURNS text RETURN '3,0'`)
		testpg.Exec(t, tenant, `ALTER TABLE own.resent ADD luck float DEFAULT random()`)
		c.Wait(t)
		c.WantRows(t, `SELECT id FROM own.resent`, "1")
	})

	t.Run("verify does not run the cast of its foreign key", func(t *testing.T) {
		testpg.Exec(t, tenant, `
			CREATE TYPE own.one AS ENUM ('one');
			CREATE FUNCTION own.number(own.one) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
				IF current_user = 'pgmm' AND current_setting('transaction_read_only')::boolean THEN RAISE 'it ran as pgmm'; END IF;
				RETURN 1;
			END $$;
			CREATE CAST (own.one AS int) WITH FUNCTION own.number(own.one) AS IMPLICIT;
			CREATE TABLE own.child (id int PRIMARY KEY, parent own.one REFERENCES own.resent)`)
		testpg.Exec(t, tenant, `INSERT INTO own.child VALUES (1, 'one')`)
		a.Ctl(t, "verify", "own.child")
	})

	t.Run("autovacuum does not fence for it", func(t *testing.T) {
		testpg.Exec(t, tenant, `
			CREATE TABLE own.analyzed (id int PRIMARY KEY);
			CREATE FUNCTION own.fences(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM mm.fence(''public.secrets''); RETURN id; END';
			CREATE STATISTICS own.fencing ON (own.fences(id)) FROM own.analyzed`)
		testpg.Exec(t, tenant, `INSERT INTO own.analyzed SELECT generate_series(1, 100); SELECT pg_stat_force_next_flush()`)
		testpg.Eventually(t, "autovacuum is refused", func() bool {
			log, err := os.ReadFile(a.Server.LogFile())
			testpg.Must(t, err)
			return strings.Contains(string(log), "autovacuum may not fence table public.secrets")
		})
		testpg.Exec(t, tenant, `DROP TABLE own.analyzed`)
	})

	t.Run("it cannot keep the DDL turn", func(t *testing.T) {
		for _, keep := range []string{`SELECT pg_sleep(3600)`, `PREPARE TRANSACTION 'kept'`} {
			a.Exec(t, `UPDATE mm.ddl_limits SET total = '12 h'`)
			conn := testpg.Connect(t, a.Server.DSNAs("tenant", a.Database))
			testpg.Exec(t, conn, `BEGIN; CREATE TABLE own.never ()`)
			ended := make(chan struct{})
			go func() {
				defer close(ended)
				_, _ = conn.Exec(t.Context(), keep) // the sleeper's session is ended
			}()
			a.Exec(t, `UPDATE mm.ddl_limits SET total = '1 ms'`)
			b.Exec(t, `COMMENT ON TABLE secrets IS 'the turn came'`)
			<-ended
			c.Wait(t)
			c.WantRows(t, `SELECT to_regclass('own.never'), count(*) FROM pg_prepared_xacts`, "NULL|0")
		}
		a.Exec(t, `UPDATE mm.ddl_limits SET total = '12 h'`)
	})

	t.Run("the node's role suffices to verify and to leave", func(t *testing.T) {
		a.Ctl(t, "verify")
		b.Ctl(t, "leave", b.Name, "--yes")
		b.WantRows(t, `SELECT to_regnamespace('mm')`, "NULL")
	})
}
