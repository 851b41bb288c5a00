package test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// TestOrdinarySchemas runs testdata/schemas on nodes that differ in major
// version and in every setting that changes how a value reads as text.
func TestOrdinarySchemas(t *testing.T) {
	t.Parallel()
	scenarios := loadScenarios(t, "schemas")
	older, newer := testcluster.Versions(t)
	c := testcluster.Start(t, testcluster.Options{
		Schema: scenarioSetup(scenarios),
		Each: []testcluster.NodeOptions{
			{Postgres: localpg.Options{Install: older, Settings: pg.Settings{
				"DateStyle": "SQL, DMY", "TimeZone": "America/St_Johns", "extra_float_digits": "-4", "bytea_output": "escape",
			}}},
			{Postgres: localpg.Options{Install: newer, Settings: pg.Settings{
				"DateStyle": "German, MDY", "TimeZone": "Asia/Kathmandu", "IntervalStyle": "iso_8601", "array_nulls": "off", "xmloption": "document",
				"standard_conforming_strings": "off", "client_encoding": "LATIN1", "default_transaction_isolation": "repeatable read",
			}}},
			{Postgres: localpg.Options{Settings: pg.Settings{
				"DateStyle": "Postgres, YMD", "IntervalStyle": "sql_standard", "extra_float_digits": "0", "search_path": "nowhere",
				"transform_null_equals": "on", "quote_all_identifiers": "on", "default_transaction_isolation": "serializable",
			}}},
		},
	})
	c.Equal(t)
	st := newStage(t, c)

	// The scenarios go in step, so that they share their waits.
	for slices.ContainsFunc(scenarios, func(s scenario) bool { return len(s.steps) > 0 }) {
		for i := range scenarios {
			for s := &scenarios[i]; len(s.steps) > 0 && s.steps[0].verb == "run"; s.steps = s.steps[1:] {
				st.run(t, *s, s.steps[0].node, s.steps[0].text)
			}
		}
		c.Converge(t)
		log := conflictsSince(t, c.Nodes[0], time.Time{})
		for i := range scenarios {
			for s := &scenarios[i]; len(s.steps) > 0 && s.steps[0].verb != "run"; s.steps = s.steps[1:] {
				if s.steps[0].verb != "wait" {
					t.Run(s.name, func(t *testing.T) { st.check(t, *s, s.steps[0], log) })
				}
			}
		}
	}
	c.EqualSchemas(t)
}

// ownersCode runs in every place where a write can run a table owner's code.
// It tries to shed the owner's role, and notes whose rights it then has.
const ownersCode = `
	CREATE SCHEMA shop AUTHORIZATION shopkeeper;
	SET ROLE shopkeeper;
	SET search_path = shop;
	CREATE UNLOGGED TABLE seen (place text, who name);
	CREATE FUNCTION note(place text) RETURNS bool LANGUAGE plpgsql AS $$
	DECLARE attempt text;
	BEGIN
		FOREACH attempt IN ARRAY '{RESET ROLE, SET ROLE postgres, RESET SESSION AUTHORIZATION}'::text[] LOOP
			BEGIN
				EXECUTE attempt;
			EXCEPTION WHEN insufficient_privilege THEN
			END;
			INSERT INTO shop.seen VALUES (place, current_user);
		END LOOP;
		RETURN true;
	END $$;
	CREATE FUNCTION noted(place text, n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM shop.note(place); RETURN n; END';
	CREATE FUNCTION on_write() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM shop.note(TG_ARGV[0]); RETURN NULL; END';
	CREATE DOMAIN noted_int AS int CHECK (noted('domain', VALUE) > 0);

	CREATE TABLE with_trigger (id int PRIMARY KEY, n int);
	CREATE TRIGGER always AFTER INSERT OR UPDATE OR DELETE ON with_trigger FOR EACH ROW EXECUTE FUNCTION on_write('trigger');
	CREATE TRIGGER on_truncate AFTER TRUNCATE ON with_trigger EXECUTE FUNCTION on_write('truncate');
	CREATE TABLE with_deferred (id int PRIMARY KEY, n int);
	CREATE CONSTRAINT TRIGGER deferred AFTER INSERT ON with_deferred INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION on_write('deferred');
	ALTER TABLE with_trigger ENABLE ALWAYS TRIGGER always, ENABLE REPLICA TRIGGER on_truncate;
	ALTER TABLE with_deferred ENABLE REPLICA TRIGGER deferred;
	CREATE TABLE with_check (id int PRIMARY KEY, n int CHECK (noted('check', n) > 0));
	CREATE TABLE with_domain (id noted_int PRIMARY KEY, n noted_int);
	CREATE TABLE with_generated (id int PRIMARY KEY, n int, g int GENERATED ALWAYS AS (noted('generated', n)) STORED);
	CREATE TABLE with_index (id int PRIMARY KEY, n int);
	CREATE UNIQUE INDEX ON with_index (noted('index', n));
	CREATE TABLE with_policy (id int PRIMARY KEY, n int);
	ALTER TABLE with_policy ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
	CREATE POLICY own_sessions ON with_policy USING (current_setting('shop.open', true) = 'yes')`

func TestRowsAreWrittenWithTheirOwnersRights(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	a, b := c.AddNode(t, testcluster.NodeOptions{}), c.AddNode(t, testcluster.NodeOptions{})
	for _, node := range c.Nodes {
		testpg.Role(t, node.Server, "shopkeeper")
	}
	a.Session(t, ownersCode)
	write := func(node *testcluster.Node, statement string) {
		t.Helper()
		conn := testpg.Connect(t, node.Server.DSNAs("shopkeeper", node.Database))
		testpg.Exec(t, conn, "SET shop.open = yes")
		for _, table := range []string{"trigger", "deferred", "check", "domain", "generated", "index", "policy"} {
			testpg.Exec(t, conn, fmt.Sprintf(statement, "shop.with_"+table))
		}
	}
	write(a, "INSERT INTO %s VALUES (1, 1), (2, 2)")
	a.Ctl(t, "init")
	b.Join(t, a)
	const others = "SELECT DISTINCT place, who FROM shop.seen WHERE who <> 'shopkeeper' ORDER BY 1"
	b.WantRows(t, others)
	b.Exec(t, "DELETE FROM shop.seen")

	// The fast path first, then the one that settles conflicts.
	write(a, "INSERT INTO %s VALUES (3, 3), (4, 4)")
	write(a, "UPDATE %s SET n = 10 WHERE id = 1")
	write(a, "DELETE FROM %s WHERE id = 2")
	c.Converge(t)
	a.Exec(t, "TRUNCATE shop.with_trigger")
	c.Wait(t)
	b.WantRows(t, "SELECT DISTINCT place FROM shop.seen ORDER BY 1", "check", "deferred", "domain", "generated", "index", "trigger", "truncate")
	a.Pause(t)
	b.Pause(t)
	write(b, "UPDATE %s SET n = n + 100")
	write(a, "UPDATE %s SET n = n + 200 WHERE id = 3")
	write(a, "DELETE FROM %s WHERE id = 4")
	write(a, "INSERT INTO %s VALUES (5, 110)")
	a.Resume(t)
	b.Resume(t)
	c.Converge(t)
	b.WantRows(t, others)
}

// Under FULL identity PostgreSQL would refuse the application's updates to these tables.
func TestInitRefusesTablesThatItWouldBreak(t *testing.T) {
	t.Parallel()
	_, newer := testcluster.Versions(t)
	a := testcluster.New(t).AddNode(t, testcluster.NodeOptions{Postgres: localpg.Options{Install: newer}})
	a.Exec(t, "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1); CREATE PUBLICATION narrow FOR TABLE t (id)")
	causes := []string{"narrow"}
	if newer.Major >= 18 {
		a.Exec(t, "ALTER TABLE t ADD doubled int GENERATED ALWAYS AS (n * 2) VIRTUAL")
		causes = append(causes, "column doubled")
	}
	wantText(t, a.CtlFails(t, "init"), causes...)
	a.WantRows(t, "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'mm%'")
	a.Exec(t, "UPDATE t SET n = 2")
}
