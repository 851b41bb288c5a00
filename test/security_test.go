package test

import (
	"os"
	"regexp"
	"testing"

	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// tenantSchema has a tenant's code wherever defining or merely reading a table
// runs it: the planner evaluates a call with constant arguments, and the parser
// checks the domains in a literal. It writes to the server's log whose rights it had.
const tenantSchema = `
	SET search_path = shop;
	CREATE FUNCTION noted(place text) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
		'BEGIN RAISE LOG ''code in % ran as %'', place, current_user; RETURN 0; END';
	CREATE DOMAIN checked AS int CHECK (noted('domain') < VALUE);
	CREATE TABLE parent (id serial PRIMARY KEY, n int CHECK (n > noted('check')), list checked[] DEFAULT '{1}',
		g int GENERATED ALWAYS AS (n + noted('generated')) STORED);
	CREATE INDEX ON parent ((n + noted('index'))) WHERE n > noted('predicate');
	CREATE STATISTICS parent_n ON (n + noted('statistics')) FROM parent;
	CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent, EXCLUDE ((id + noted('exclusion')) WITH =));
	CREATE TABLE bag (n int); CREATE INDEX ON bag ((n + noted('index')));
	CREATE TABLE parted (n int, parent int REFERENCES parent) PARTITION BY LIST ((n + noted('partition key')));
	CREATE TABLE part PARTITION OF parted DEFAULT;
	CREATE INDEX ON parted (n);
	CREATE VIEW listed AS SELECT '{1}'::checked[] AS list;
	CREATE MATERIALIZED VIEW total AS SELECT noted('materialized view') AS n, '{1}'::checked[] AS list;
	CREATE UNIQUE INDEX ON total (n);
	CREATE FUNCTION defaulted(list checked[] DEFAULT '{1}') RETURNS int LANGUAGE sql RETURN 1;
	CREATE POLICY listed ON parent USING (list <> '{2}');
	CREATE FUNCTION gap(a float8, b float8) RETURNS float8 IMMUTABLE RETURN a - b + noted('range');
	CREATE TYPE span AS RANGE (subtype = float8, subtype_diff = gap);
	CREATE TABLE spans (low float8, high float8); CREATE INDEX ON spans USING gist (span(low, high));
	CREATE TYPE mood AS ENUM ('sad');
	CREATE TABLE moods (id int PRIMARY KEY, m mood, word text GENERATED ALWAYS AS (m) STORED UNIQUE);
	CREATE TABLE folded (id int PRIMARY KEY, g bool GENERATED ALWAYS AS (length('sad'::mood::text) = 0 AND false) STORED);
	CREATE FUNCTION spell(m mood) RETURNS text IMMUTABLE RETURN left('sad', 3 + noted('cast'));
	CREATE CAST (mood AS text) WITH FUNCTION spell AS ASSIGNMENT;
	INSERT INTO parent (n) VALUES (1), (2); INSERT INTO child VALUES (1, 1); INSERT INTO bag VALUES (1); INSERT INTO parted VALUES (1, 1)`

var tenantRan = regexp.MustCompile(`(?m)^.* code in [a-z ]+ ran as (\w+)\n(.*(CONTEXT|STATEMENT):.*\n(\t.*\n)*)*`)

func TestAnOwnersCodeKeepsItsOwnersRights(t *testing.T) {
	t.Parallel()
	older, newer := testcluster.Versions(t)
	c := testcluster.Start(t, testcluster.Options{
		Each: []testcluster.NodeOptions{{Postgres: localpg.Options{Install: older}}, {Postgres: localpg.Options{Install: newer}}},
		Prepare: func(c *testcluster.Cluster) {
			for _, node := range c.Nodes {
				testpg.Role(t, node.Server, "tenant")
				node.Exec(t, `GRANT CREATE ON DATABASE app TO tenant`)
				node.Exec(t, `ALTER SYSTEM SET autovacuum = off`) // it would log at any time
				node.Exec(t, `SELECT pg_reload_conf()`)
			}
			// The joiner has to lend the tenant the right to create its own objects.
			c.Nodes[0].Session(t, `CREATE SCHEMA shop; GRANT ALL ON SCHEMA shop TO tenant; SET ROLE tenant;`+tenantSchema+
				`; RESET ROLE; REVOKE CREATE ON SCHEMA shop FROM tenant`)
		},
	})
	a, b := c.Nodes[0], c.Nodes[1]
	asTenant := func(t *testing.T, node *testcluster.Node, sql string) error {
		conn := testpg.Connect(t, node.Server.DSNAs("tenant", node.Database))
		defer pg.Close(conn)
		testpg.Exec(t, conn, `SET search_path = shop`)
		_, err := conn.Exec(t.Context(), sql)
		return err
	}
	read := map[*testcluster.Node]int{}
	step := func(name string, do func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			do(t)
			c.Wait(t)
			runs, reported := 0, 0
			for _, node := range c.Nodes {
				log, err := os.ReadFile(node.Server.LogFile())
				testpg.Must(t, err)
				for _, run := range tenantRan.FindAllSubmatch(log[read[node]:], -1) {
					if runs++; string(run[1]) != "tenant" && reported < 5 {
						reported++
						t.Errorf("node %s: %.1500s", node.Name, run[0])
					}
				}
				read[node] = len(log)
			}
			if runs == 0 {
				t.Error("none of the tenant's code ran")
			}
		})
	}

	step("init and join", func(t *testing.T) {
		c.WantRows(t, `SELECT has_schema_privilege('tenant', 'shop', 'CREATE'), count(*) FROM pg_class
			WHERE relnamespace = 'shop'::regnamespace AND relowner <> 'tenant'::regrole`, "f|0")
		b.WantRows(t, `SELECT n FROM shop.total`, "0")
	})
	step("a range in an index", func(t *testing.T) {
		testpg.Must(t, asTenant(t, a, `INSERT INTO spans SELECT i, i + 1 FROM generate_series(1, 300) i`))
	})
	step("a clash on a generated column", func(t *testing.T) {
		b.Pause(t)
		testpg.Must(t, asTenant(t, a, `INSERT INTO moods VALUES (1, 'sad')`))
		a.Pause(t)
		testpg.Must(t, asTenant(t, b, `INSERT INTO moods VALUES (2, 'sad')`))
		a.Resume(t)
		b.Resume(t)
	})
	step("DDL", func(t *testing.T) {
		a.Exec(t, `GRANT CREATE ON SCHEMA shop TO tenant`)
		for _, sql := range []string{
			`ALTER TABLE parent ADD token uuid DEFAULT gen_random_uuid()`,
			`ALTER TABLE part ALTER n SET STATISTICS 10`,
			`CREATE TABLE part_2 PARTITION OF parted FOR VALUES IN (2)`,
			`ALTER TABLE child ADD number serial`,
			`REFRESH MATERIALIZED VIEW CONCURRENTLY total`,
			`CREATE INDEX CONCURRENTLY ON child ((id + noted('index')))`,
			`CREATE STATISTICS child_id ON (id + noted('statistics')) FROM child`,
			`CREATE EXTENSION citext`,
		} {
			testpg.Must(t, asTenant(t, a, sql))
		}
		ddlWantError(t, asTenant(t, a, `ALTER TABLE bag ADD list checked[] DEFAULT ARRAY[pg_backend_pid()]`), "0A000", "without a default")
	})
	step("verify and repair", func(t *testing.T) {
		b.Session(t, `SELECT pg_replication_origin_create('other'); SELECT pg_replication_origin_session_setup('other')`+
			`; SET ROLE tenant; UPDATE shop.parent SET n = 9 WHERE id = 2`)
		wantText(t, a.CtlFails(t, "verify"), "shop.parent differs in 1 row")
		a.Ctl(t, "repair", "--from", "a", "--yes")
		a.Ctl(t, "verify")
	})
	step("resync and include", func(t *testing.T) {
		b.Ctl(t, "resync", "shop.parent", "--yes")
		b.Ctl(t, "resync", "shop.bag", "--yes")
		a.Ctl(t, "table", "exclude", "shop.bag", "--yes")
		testpg.Must(t, asTenant(t, a, `INSERT INTO bag VALUES (2)`))
		a.Ctl(t, "table", "include", "shop.bag", "--yes")
		b.Session(t, `SET ROLE tenant; DO $$ BEGIN ASSERT (SELECT sum(n) FROM shop.bag) = 3; END $$`)
	})
	step("leave", func(t *testing.T) {
		testpg.Must(t, asTenant(t, b, `INSERT INTO bag VALUES (3)`))
		b.Ctl(t, "leave", b.Name, "--yes")
		c.Forget(b)
		testpg.Must(t, asTenant(t, a, `TABLE bag`))
	})
}
