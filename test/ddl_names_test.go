package test

import (
	"testing"

	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

func TestDDLThatMovesANameWaitsForTheBatchesThatUseIt(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: foreignServer + `
		CREATE SCHEMA kit; CREATE SCHEMA spare; CREATE EXTENSION btree_gist; CREATE EXTENSION citext;
		CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN 2 * $1;
		CREATE FUNCTION zero(text) RETURNS numeric IMMUTABLE LANGUAGE sql RETURN 0;
		CREATE OPERATOR ### (FUNCTION = int4pl, LEFTARG = int, RIGHTARG = int);
		CREATE COLLATION kit.plain FROM "C"; CREATE TEXT SEARCH CONFIGURATION words (COPY = simple);
		CREATE VIEW shape AS SELECT 1 AS x; CREATE FOREIGN TABLE far (x int) SERVER s;
		CREATE TABLE t (id citext PRIMARY KEY, n int, spare int, name text COLLATE kit.plain, v shape, f far[],
			found tsvector GENERATED ALWAYS AS (to_tsvector('words', name)) STORED, EXCLUDE USING gist (n WITH =));
		CREATE UNIQUE INDEX ON t (twice(n), (n ### 1));
		CREATE TABLE other (id int PRIMARY KEY, price numeric)`})
	a, b := c.Nodes[0], c.Nodes[1]
	// beside runs DDL, and rolls it back, while a table is open as a worker opens it.
	beside := func(t *testing.T, table, sql string) error {
		t.Helper()
		batch, author := a.Connect(t), a.Connect(t)
		defer pg.Close(author)
		defer pg.Close(batch)
		testpg.Exec(t, batch, `BEGIN; SELECT mm_private.open_tables('{`+table+`}', 20)`)
		_, err := author.Exec(t.Context(), `BEGIN; SET LOCAL mm.local_ddl = on; SET LOCAL lock_timeout = '200ms';`+sql)
		testpg.Exec(t, author, `ROLLBACK`)
		testpg.Exec(t, batch, `ROLLBACK`)
		return err
	}
	for _, sql := range []string{
		`CREATE OR REPLACE VIEW shape AS SELECT 1 AS x, 2 AS y`,
		`ALTER VIEW shape RENAME TO form`,
		`ALTER FOREIGN TABLE far ADD y int`,
		`ALTER FUNCTION twice RENAME TO double`,
		`ALTER FUNCTION twice /* a /* b */ ; */ RENAME TO double`,
		"ALTER FUNCTION twice SET -- here; not there\n SCHEMA spare",
		`ALTER FUNCTION twice(";" int) RENAME TO double`,
		`ALTER FUNCTION U&"twice" UESCAPE ';' RENAME TO double`,
		`ALTER FUNCTION U&"twice" UESCAPE $x$;$x$ RENAME TO double`,
		`ALTER ROUTINE twice SET SCHEMA spare`,
		`ALTER OPERATOR ### (int, int) SET SCHEMA spare`,
		`ALTER OPERATOR = (citext, citext) SET SCHEMA spare`,
		`ALTER COLLATION kit.plain RENAME TO bare`,
		`ALTER TEXT SEARCH CONFIGURATION words RENAME TO terms`,
		`ALTER SCHEMA kit RENAME TO box`,
		`ALTER EXTENSION btree_gist SET SCHEMA spare`,
	} {
		t.Run(sql, func(t *testing.T) {
			testpg.Must(t, beside(t, "other", sql))
			ddlWantError(t, beside(t, "t", sql), pg.LockNotAvailable, "lock timeout")
		})
	}
	t.Run("a cast to a built-in type", func(t *testing.T) {
		const cast = `CREATE CAST (text AS numeric) WITH FUNCTION zero(text)`
		testpg.Must(t, beside(t, "t", cast))
		ddlWantError(t, beside(t, "other", cast), pg.LockNotAvailable, "lock timeout")
	})
	testpg.Must(t, beside(t, "t", `ALTER FUNCTION twice COST 5; CREATE EXTENSION hstore; ALTER SCHEMA kit OWNER TO CURRENT_USER; ALTER TABLE other RENAME TO another`))

	t.Run("a worker that waits for the author gives way", func(t *testing.T) {
		for _, sql := range []string{`ALTER FUNCTION twice RENAME TO double`, `CREATE STATISTICS next ON (n + 1) FROM t`} {
			batch, author := a.Connect(t), a.Connect(t)
			testpg.Exec(t, author, `BEGIN; SET LOCAL mm.local_ddl = on; SET LOCAL deadlock_timeout = 1; SELECT pg_advisory_xact_lock(1)`)
			testpg.Exec(t, batch, `BEGIN; SET LOCAL deadlock_timeout = '1h'; SELECT mm_private.open_tables('{t}', 1280); SET LOCAL lock_timeout = 1280`)
			gaveWay := make(chan error, 1)
			go func() { _, err := batch.Exec(t.Context(), `SELECT pg_advisory_xact_lock(1)`); gaveWay <- err }()
			testpg.Eventually(t, "the batch to wait", func() bool {
				return len(gaveWay) > 0 || a.Int(t, `SELECT cardinality(pg_blocking_pids($1))`, batch.PgConn().PID()) > 0
			})
			testpg.Exec(t, author, sql)
			ddlWantError(t, <-gaveWay, pg.LockNotAvailable, "lock timeout")
			testpg.Exec(t, author, `ROLLBACK`)
			pg.Close(author)
			pg.Close(batch)
		}
	})

	t.Run("a peer waits too", func(t *testing.T) {
		batch := b.Connect(t)
		defer pg.Close(batch)
		testpg.Exec(t, batch, `BEGIN; SELECT mm_private.open_tables('{t}', 20)`)
		a.Exec(t, `ALTER FUNCTION twice RENAME TO doubled`)
		b.AwaitRows(t, `SELECT DISTINCT wait_event FROM pg_stat_activity WHERE application_name = 'pgmm apply' AND wait_event_type = 'Lock'`, "transactionid")
		testpg.Exec(t, batch, `ROLLBACK`)
		c.Wait(t)
	})

	t.Run("a transaction that may go on takes the fence first", func(t *testing.T) {
		author := a.Connect(t)
		defer pg.Close(author)
		testpg.Exec(t, author, `BEGIN`)
		testpg.Exec(t, author, `ALTER COLLATION kit.plain RENAME TO bare`)
		b.WantRows(t, `SELECT tables::regclass[]::text FROM mm.held`, "{t}")
		testpg.Exec(t, author, `ALTER TABLE t DROP spare; COMMIT`)
		c.Wait(t)
	})

	t.Run("a rename elsewhere in the query holds up nothing", func(t *testing.T) {
		author := a.Connect(t)
		defer pg.Close(author)
		testpg.Exec(t, author, `BEGIN; /* schema: rename nothing */ ALTER SCHEMA kit OWNER TO CURRENT_USER`)
		b.WantRows(t, `TABLE mm.held`)
		testpg.Exec(t, author, `COMMIT`)
	})

	t.Run("a schema passes its name on, as local DDL", func(t *testing.T) {
		a.Exec(t, `CREATE SCHEMA units; CREATE DOMAIN units.amount AS numeric; CREATE TABLE sums (id int PRIMARY KEY, v units.amount)`)
		a.Exec(t, `INSERT INTO sums VALUES (1, 1.25)`)
		c.Wait(t)
		for _, n := range c.Nodes {
			n.Session(t, `SET mm.local_ddl = on; ALTER SCHEMA units RENAME TO old_units; CREATE SCHEMA units; CREATE DOMAIN units.amount AS numeric(9, 0)`)
		}
		a.Exec(t, `INSERT INTO sums VALUES (2, 2.25); UPDATE sums SET v = 1.75 WHERE id = 1`)
		c.Wait(t)
		c.WantRows(t, `SELECT v FROM sums ORDER BY id`, "1.75", "2.25")
	})
	ddlWantNothingHeld(t, c)
}
