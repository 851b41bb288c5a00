package test

import (
	"slices"
	"strings"
	"testing"
)

// A transaction writes rows between two shapes of a table, whose catalog rows have the same xmin in both.
// All comes from one node, as only the links from there have seen the first shape.
func TestLaterRowsGetTheLastShapeThatATransactionGaveATable(t *testing.T) {
	t.Parallel()
	c := startWithRoleApp(t, "")
	for name, s := range map[string]struct{ migration, later, query, want string }{
		"a type that would round": {
			`CREATE TABLE exact (id int PRIMARY KEY, v real);
			INSERT INTO exact VALUES (0, 0.5);
			ALTER TABLE exact ALTER v TYPE double precision`,
			`INSERT INTO exact VALUES (1, 0.123456789012)`, `SELECT v FROM exact WHERE id = 1`, "0.123456789012",
		},
		"a type of the same width, copied": {
			`CREATE TABLE copied (id int PRIMARY KEY, v bigint);
			INSERT INTO copied VALUES (0, 7);
			ALTER TABLE copied ALTER v TYPE double precision`,
			`INSERT INTO copied SELECT n, n FROM generate_series(1, 100) n`, `SELECT sum(v) FROM copied`, "5057",
		},
		"a trigger that drops a row unless it has the owner's rights": {
			`CREATE TABLE watched (id int PRIMARY KEY);
			ALTER TABLE watched OWNER TO app;
			CREATE FUNCTION only_app() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN CASE current_user WHEN 'app' THEN NEW END; END $$;
			CREATE TRIGGER only_app BEFORE INSERT ON watched FOR EACH ROW WHEN (NEW.id > 0) EXECUTE FUNCTION only_app();
			INSERT INTO watched VALUES (0);
			ALTER TABLE watched ENABLE REPLICA TRIGGER only_app`,
			`INSERT INTO watched VALUES (1)`, `SELECT count(*) FROM watched`, "2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.Nodes[0].Session(t, "BEGIN;"+s.migration+"; COMMIT")
			c.Wait(t)
			c.Nodes[0].Exec(t, s.later)
			c.Wait(t)
			c.WantRows(t, s.query, s.want)
		})
	}
}

// The links from the first node have written to each table before its surroundings change.
func TestLinksFollowDDLThatLeavesATablesOwnEntriesAlone(t *testing.T) {
	t.Parallel()
	c := startWithRoleApp(t, "")
	a, b := c.Nodes[0], c.Nodes[1]
	step := func(t *testing.T, sql string) {
		t.Helper()
		a.Session(t, sql)
		c.Wait(t)
	}
	everywhereLocally := func(t *testing.T, sql string) {
		t.Helper()
		for _, n := range c.Nodes {
			n.Session(t, "SET mm.local_ddl = on;"+sql)
		}
	}
	for table, change := range map[string]func(*testing.T, string){"replicated": step, "local": everywhereLocally} {
		named := strings.NewReplacer("$t", table).Replace
		t.Run("an index's function gives up its name, "+table, func(t *testing.T) {
			step(t, named(`CREATE FUNCTION $t_of(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1;
				CREATE TABLE $t (id int PRIMARY KEY, v int); CREATE UNIQUE INDEX ON $t ($t_of(v))`))
			step(t, named(`INSERT INTO $t VALUES (1, 11), (2, 12)`))
			change(t, named(`ALTER FUNCTION $t_of RENAME TO $t_before; CREATE FUNCTION $t_of(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 / 10`))
			a.Pause(t, b)
			b.Pause(t, a)
			b.Exec(t, named(`INSERT INTO $t VALUES (3, 15)`))
			a.Exec(t, named(`INSERT INTO $t VALUES (4, 15)`))
			a.Resume(t, b)
			b.Resume(t, a)
			c.Converge(t)
			c.WantRows(t, named(`SELECT id FROM $t ORDER BY id`), "1", "2", "4")
		})
		t.Run("a cast to a built-in type, "+table, func(t *testing.T) {
			step(t, named(`CREATE TABLE $t_prices (id int PRIMARY KEY, v numeric);
				CREATE FUNCTION $t_zero(text) RETURNS numeric IMMUTABLE LANGUAGE sql RETURN 0`))
			step(t, named(`INSERT INTO $t_prices VALUES (1, 1)`))
			change(t, named(`CREATE CAST (text AS numeric) WITH FUNCTION $t_zero(text)`))
			step(t, named(`INSERT INTO $t_prices VALUES (2, 1.234)`))
			c.WantRows(t, named(`SELECT v FROM $t_prices WHERE id = 2`), "1.234")
			change(t, `DROP CAST (text AS numeric)`)
		})
	}
	t.Run("a view that is a column's type gains a user's code", func(t *testing.T) {
		step(t, `CREATE FUNCTION not_as_pgmm() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
				RETURN current_user = 'app' OR current_setting('session_replication_role') <> 'replica'; END $$;
			CREATE DOMAIN checked AS int CHECK (not_as_pgmm());
			CREATE VIEW shape AS SELECT 1 AS x;
			CREATE TABLE shaped (id int PRIMARY KEY, v shape); ALTER TABLE shaped OWNER TO app`)
		step(t, `INSERT INTO shaped VALUES (1, '(1)')`)
		step(t, `CREATE OR REPLACE VIEW shape AS SELECT 1 AS x, NULL::checked AS y`)
		// A link that failed the check would connect again, and then pass.
		const workers = `SELECT pid FROM pg_stat_activity WHERE application_name = 'pgmm apply' ORDER BY pid`
		before := b.Rows(t, workers)
		step(t, `INSERT INTO shaped VALUES (2, '(1,2)')`)
		if after := b.Rows(t, workers); !slices.Equal(after, before) {
			t.Errorf("the workers were %v, and are %v", before, after)
		}
		c.WantRows(t, `SELECT v FROM shaped WHERE id = 2`, "(1,2)")
	})
}
