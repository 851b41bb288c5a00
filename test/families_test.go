package test

import (
	"testing"

	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

func TestFamiliesOfTables(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: holdFunction + `
		CREATE TABLE slow (id int CHECK (held())); INSERT INTO slow VALUES (1);
		CREATE TABLE base (id int); CREATE TABLE kid (PRIMARY KEY (id)) INHERITS (base); INSERT INTO kid VALUES (1);
		CREATE TABLE sums (id int PRIMARY KEY, n int NOT NULL) PARTITION BY LIST (id);
		CREATE TABLE sums_1 PARTITION OF sums FOR VALUES IN (1); CREATE TABLE sums_2 PARTITION OF sums FOR VALUES IN (2);
		INSERT INTO sums VALUES (1, 100), (2, 100);
		CREATE TABLE days (day int) PARTITION BY LIST (day);
		CREATE TABLE days_old PARTITION OF days FOR VALUES IN (1); CREATE TABLE days_new (day int);
		CREATE TABLE events (day int) PARTITION BY LIST (day); CREATE TABLE events_rest PARTITION OF events DEFAULT;
		CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing`})
	a, b := c.Nodes[0], c.Nodes[1]
	const counters = `SELECT counters::text FROM mm.tables WHERE rel::text LIKE 'sums%' ORDER BY rel::text`

	t.Run("a partition gets counters only under a fence", func(t *testing.T) {
		a.Ctl(t, "table", "exclude", "sums_2")
		a.Ctl(t, "table", "counter", "sums", "n")
		wantText(t, a.CtlFails(t, "table", "include", "sums"), "other partitions of its table have counters")
		for _, node := range c.Nodes { // as an earlier release has included it
			node.Exec(t, `SELECT mm.adopt('sums_2')`)
		}
		a.Ctl(t, "table", "counter", "sums", "n")
		c.Wait(t)
		c.WantRows(t, counters, "{n}", "{n}")

		for _, node := range c.Nodes {
			node.Exec(t, `SELECT mm_private.store_counters('sums_2', '{}')`)
		}
		a.Pause(t)
		_, err := a.DB.Exec(t.Context(), `ALTER TABLE sums ADD note text`)
		ddlWantError(t, err, "", "paused")
		a.Resume(t)
		a.Exec(t, `ALTER TABLE sums ADD note text`)
		c.Wait(t)
		c.WantRows(t, counters, "{n}", "{n}")
	})

	t.Run("the fence of a table that is attached does not count for its new family", func(t *testing.T) {
		conn := a.Connect(t)
		testpg.Exec(t, conn, `BEGIN; CREATE TYPE to_take_the_turn AS ()`)
		testpg.Exec(t, conn, `UPDATE mm_private.turn SET uneasy = true`) // as when a writer has outlasted a guess
		testpg.Exec(t, conn, `ALTER TABLE days ATTACH PARTITION days_new FOR VALUES IN (2)`)
		testpg.Exec(t, conn, `DROP TABLE days_old`)
		b.WantRows(t, `SELECT 'days_old'::regclass = ANY (tables) FROM mm.held`, "t")
		testpg.Exec(t, conn, `COMMIT`)
	})

	t.Run("a foreign partition fences the default one", func(t *testing.T) {
		stop := keepWriting(t, `INSERT INTO events VALUES (-abs($1::bigint) % 1000)`, b)
		defer stop()
		ddlRunBlock(t, c, a, "fenced", "a foreign partition", `CREATE FOREIGN TABLE events_5 PARTITION OF events FOR VALUES IN (5) SERVER nowhere`)
	})

	t.Run("an unlogged parent has the guard while a child of it replicates", func(t *testing.T) {
		const guards = `SELECT tgname FROM pg_trigger WHERE tgrelid = 'scratch'::regclass AND tgname LIKE '%guard'`
		a.Exec(t, `CREATE UNLOGGED TABLE scratch (id int);
			CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN CREATE TABLE lasting () INHERITS (scratch); RETURN NULL; END';
			CREATE TRIGGER route BEFORE INSERT ON scratch FOR EACH ROW EXECUTE FUNCTION route()`)
		a.Exec(t, `INSERT INTO scratch VALUES (1)`)
		for _, step := range [][2]string{{"UNLOGGED", "mm_parent_guard"}, {"LOGGED", "mm_guard"}, {"UNLOGGED", "mm_parent_guard"}} {
			a.Exec(t, `ALTER TABLE scratch SET `+step[0])
			c.Wait(t)
			c.WantRows(t, guards, step[1])
		}
	})

	t.Run("an excluded parent lets no write past the guard", func(t *testing.T) {
		const guards = `SELECT count(*) FROM pg_trigger WHERE tgrelid = 'base'::regclass`
		a.Ctl(t, "table", "exclude", "base")
		joiner := c.AddNode(t, testcluster.NodeOptions{Server: a.Server})
		joiner.Exec(t, "CREATE ROLE hold")
		joined := inBackground(t, joiner, "join", a.Address)
		awaitSyncState(t, joiner, "public.slow", "DATASYNC")
		wantRefusedWrite(t, joiner, "UPDATE base SET id = 2", "join")
		wantRefusedWrite(t, joiner, "UPDATE scratch SET id = 2", "join")
		joiner.Exec(t, "DROP ROLE hold")
		testpg.Must(t, joined().Err())
		c.WantRows(t, guards, "1")
		a.Ctl(t, "verify")

		a.Pause(t, joiner)
		result := inBackground(t, joiner, "leave", joiner.Name, "--yes")
		joiner.AwaitRows(t, "SELECT count(*) FROM mm.closed", "1")
		wantRefusedWrite(t, joiner, "UPDATE base SET id = 2", "is leaving")
		a.Resume(t)
		testpg.Must(t, result().Err())
		c.Forget(joiner)
		joiner.WantRows(t, guards, "0")

		a.Ctl(t, "table", "exclude", "kid")
		c.WantRows(t, guards, "0")
	})
}
