package test

import (
	"testing"

	"pgmm/internal/testcluster"
)

// A transaction writes rows between two shapes of a table, whose catalog rows have the same xmin in both.
// All comes from one node, as only the links from there have seen the first shape.
func TestLaterRowsGetTheLastShapeThatATransactionGaveATable(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{
		Prepare: func(c *testcluster.Cluster) {
			for _, n := range c.Nodes {
				n.Exec(t, "CREATE ROLE app")
			}
		},
	})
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
