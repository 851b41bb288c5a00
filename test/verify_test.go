package test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgmm/internal/admin"
	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

type verifyOutput struct {
	Equal   bool
	Schema  []admin.SchemaDifference
	Tables  []admin.TableVerdict
	Orphans []admin.Orphans
}

func verifyJSON(t *testing.T, n *testcluster.Node, tables ...string) (v verifyOutput) {
	t.Helper()
	result := n.Try(t, append([]string{"verify", "--json"}, tables...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &v); err != nil || v.Equal != (result.Code == 0) {
		t.Fatalf("verify: %v: %+v", err, result)
	}
	return v
}

// behindTheBack writes under another tool's origin, which no peer is sent and which gives no version.
func behindTheBack(t *testing.T, n *testcluster.Node, sql string) {
	t.Helper()
	conn := n.Connect(t)
	testpg.Exec(t, conn, `SELECT coalesce(pg_replication_origin_oid('other tool'), pg_replication_origin_create('other tool'));
		SELECT pg_replication_origin_session_setup('other tool'); SET session_replication_role = replica`)
	testpg.Exec(t, conn, sql)
	testpg.Exec(t, conn, "SELECT pg_replication_origin_session_reset()")
}

func TestVerifyAndRepair(t *testing.T) {
	t.Parallel()
	older, newer := testcluster.Versions(t)
	c := testcluster.Start(t, testcluster.Options{
		Each: []testcluster.NodeOptions{{Postgres: localpg.Options{Install: older}}, {Postgres: localpg.Options{Install: older}}, {Postgres: localpg.Options{Install: newer}}},
		Args: []string{"--journal-retention", "10m"},
		Schema: `
			CREATE TYPE mood AS ENUM ('sad', 'glad');
			CREATE TABLE big (id int PRIMARY KEY, v text, f float8 DEFAULT 0.1, at timestamptz DEFAULT now(), twice int GENERATED ALWAYS AS (id * 2) STORED);
			INSERT INTO big (id, v) SELECT i, 'v' || i FROM generate_series(1, 50000) i;
			CREATE TABLE "Odd @name" (m mood, word text, doc json, PRIMARY KEY (m, word));
			INSERT INTO "Odd @name" VALUES ('sad', 'é', '{"a": 1}'), ('glad', 'B', NULL);
			CREATE TABLE bag (v text, p point);
			INSERT INTO bag VALUES ('x', '(1,1)'), ('x', '(1,1)'), ('y', NULL);
			CREATE TABLE parent (id int PRIMARY KEY, v text);
			INSERT INTO parent SELECT generate_series(1, 9), 'old';
			CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent) PARTITION BY HASH (id);
			CREATE TABLE child_0 PARTITION OF child FOR VALUES WITH (MODULUS 1, REMAINDER 0);
			CREATE VIEW recent AS SELECT id FROM big WHERE id > 5;
			CREATE TABLE hot (id int PRIMARY KEY, n int NOT NULL);
			INSERT INTO hot SELECT generate_series(1, 5), 0;
			CREATE TABLE history (n int);
			CREATE TABLE prices (amount numeric PRIMARY KEY, code text UNIQUE);
			INSERT INTO prices VALUES (1.0, 'x'), (2, 'y')`,
	})
	a, b, third := c.ABC()

	t.Run("equal nodes, across versions", func(t *testing.T) {
		wantText(t, a.Ctl(t, "verify"), "8 tables with 50021 rows: no differences")
		for _, table := range third.Status(t).Verified {
			if table.EqualAt.IsZero() {
				t.Errorf("another node's status does not show that %s was found equal", table.Name)
			}
		}
		wantText(t, a.CtlFails(t, "verify", "nope"), "public.nope", "no such table")
	})

	t.Run("under writes, lag is no alarm and a real difference is found and mended", func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		var writers sync.WaitGroup
		for _, n := range c.Nodes {
			writers.Go(func() {
				for i := 0; ctx.Err() == nil; i++ {
					if _, err := n.DB.Exec(t.Context(), fmt.Sprintf(`
						UPDATE hot SET n = n + 1 WHERE id = 1 + %[1]d %% 5;
						UPDATE big SET f = random() WHERE id = (SELECT 1000 + (random() * 40000)::int);
						INSERT INTO history VALUES (%[1]d)`, i)); err != nil && !strings.Contains(err.Error(), "deadlock") {
						t.Error(err)
						return
					}
				}
			})
		}
		defer writers.Wait()
		defer stop()
		if v := verifyJSON(t, b); !v.Equal {
			t.Errorf("false alarm: %+v", v)
		}
		behindTheBack(t, third, "UPDATE big SET v = 'bad' WHERE id = 7")
		if v := verifyJSON(t, b, "big"); v.Tables[0].Differing != 1 {
			t.Errorf("verdict = %+v, want one row", v)
		}
		wantText(t, b.Ctl(t, "repair", "--yes", "big", "hot"), "Mended 1 row")
		stop()
		writers.Wait()
		c.Converge(t)
	})

	t.Run("rows changed behind our back go by majority", func(t *testing.T) {
		behindTheBack(t, b, `
			UPDATE big SET v = E'evil\x1b[2J' WHERE id = 17; DELETE FROM big WHERE id = 18; INSERT INTO big (id, v) VALUES (0, 'extra');
			UPDATE "Odd @name" SET doc = '{}' WHERE m = 'sad';
			DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag WHERE v = 'x'); INSERT INTO bag VALUES ('z', NULL), ('z', NULL)`)
		var found []string
		for _, table := range verifyJSON(t, a).Tables {
			for _, d := range table.Differences {
				key, _ := json.Marshal(d.Key)
				found = append(found, fmt.Sprint(table.Table, " ", string(key), d.Columns, d.Nodes[0].Copies, d.Nodes[1].Copies, d.Nodes[2].Copies))
			}
		}
		slices.Sort(found)
		if want := []string{
			`public."Odd @name" {"m":"sad","word":"é"}[doc] 1 1 1`,
			`public.bag {"p":"(1,1)","v":"x"}[] 2 1 2`, `public.bag {"p":null,"v":"z"}[] 0 2 0`,
			`public.big {"id":"0"}[] 0 1 0`, `public.big {"id":"17"}[v] 1 1 1`, `public.big {"id":"18"}[] 1 0 1`,
		}; !slices.Equal(found, want) {
			t.Errorf("differences:\n%s\nwant:\n%s", strings.Join(found, "\n"), strings.Join(want, "\n"))
		}
		wantText(t, a.CtlFails(t, "verify", "big"), "(id=17)", `v=evil\x1b[2J`, "v=v17", "missing", "no version")
		wantText(t, third.Ctl(t, "status"), "table public.big differs", "mmctl repair")

		if result := a.Try(t, "repair"); result.Code != 2 {
			t.Errorf("repair without --yes: %+v", result)
		}
		wantText(t, a.Ctl(t, "repair", "--dry-run"), "as on a, by majority", "Would mend 6 rows")
		b.WantRows(t, "SELECT v FROM big WHERE id = 0", "extra")
		wantText(t, a.Ctl(t, "repair", "--yes"), "Mended 6 rows; 0 left")
		c.Converge(t)
		c.WantRows(t, "SELECT id, v FROM big WHERE id IN (0, 17, 18) ORDER BY id", "17|v17", "18|v18")
		c.WantRows(t, "SELECT loser_node, loser_row ->> 'v' FROM mm.conflicts WHERE kind = 'repair' AND key ->> 'id' = '0'", "b|extra")
		if status := third.Status(t); status.DifferingRows() != 0 {
			t.Errorf("after the repair, status has %+v", status.Verified)
		}
	})

	t.Run("without a majority it takes --from", func(t *testing.T) {
		behindTheBack(t, b, "UPDATE parent SET v = 'b' WHERE id = 1")
		behindTheBack(t, third, "UPDATE parent SET v = 'c' WHERE id = 1")
		wantText(t, a.CtlFails(t, "repair", "parent", "--yes"), "undecided", "--from", "1 left")
		a.Ctl(t, "repair", "parent", "--from", "c", "--yes")
		c.WantRows(t, "SELECT v FROM parent WHERE id = 1", "c")
		a.Exec(t, "UPDATE parent SET v = 'later' WHERE id = 1")
		c.Wait(t)
		c.WantRows(t, "SELECT v FROM parent WHERE id = 1", "later")
	})

	t.Run("a write that comes between reading and mending stays", func(t *testing.T) {
		behindTheBack(t, b, "UPDATE parent SET v = 'bad' WHERE id = 4")
		app := b.Connect(t)
		testpg.Exec(t, app, "BEGIN; UPDATE parent SET v = 'by the application' WHERE id = 4")
		repaired := make(chan error)
		go func() { repaired <- a.Try(t, "repair", "parent", "--yes").Err() }()
		b.AwaitRows(t, "SELECT DISTINCT wait_event FROM pg_stat_activity WHERE wait_event_type = 'Lock'", "transactionid")
		testpg.Exec(t, app, "COMMIT")
		testpg.Must(t, <-repaired)
		c.WantRows(t, "SELECT v FROM parent WHERE id = 4", "by the application")
	})

	t.Run("keys that are spelled differently, and unique values that were swapped", func(t *testing.T) {
		behindTheBack(t, b, "DELETE FROM prices; INSERT INTO prices VALUES (1.00, 'y'), (2, 'x')")
		a.Ctl(t, "repair", "prices", "--yes")
		c.WantRows(t, "SELECT * FROM prices ORDER BY 1", "1.0|x", "2|y")
	})

	t.Run("a change that two nodes missed wins by version", func(t *testing.T) {
		const refuse = "SET mm.local_ddl = on; ALTER TABLE parent ADD CONSTRAINT no CHECK (v <> 'new')"
		b.Session(t, refuse)
		third.Session(t, refuse)
		a.Exec(t, "UPDATE parent SET v = 'new' WHERE id = 2; DELETE FROM parent WHERE id = 3; INSERT INTO bag VALUES ('w')")
		for _, n := range []*testcluster.Node{b, third} {
			testpg.Eventually(t, "the link to stall", func() bool { return n.LinkFrom(t, a).State == admin.LinkStalled })
			n.Ctl(t, "skip")
		}
		wantText(t, a.CtlFails(t, "verify", "parent"), "constraint no on public.parent differs", "written on a at", "deleted on a at")
		wantText(t, a.CtlFails(t, "repair", "parent", "--yes"), "violates check constraint")
		b.Session(t, "SET mm.local_ddl = on; ALTER TABLE parent DROP CONSTRAINT no")
		third.Session(t, "SET mm.local_ddl = on; ALTER TABLE parent DROP CONSTRAINT no")
		wantText(t, b.Ctl(t, "repair", "parent", "--yes"), "as on a, by version")
		c.WantRows(t, "SELECT * FROM parent WHERE id IN (2, 3)", "2|new")
		wantText(t, b.CtlFails(t, "repair", "bag", "--yes"), "would count twice")
	})

	t.Run("orphans are listed, and are no difference", func(t *testing.T) {
		a.Pause(t)
		b.Pause(t)
		a.Exec(t, "INSERT INTO child VALUES (1, 9), (2, 8), (3, NULL)")
		b.Exec(t, "DELETE FROM parent WHERE id = 9")
		wantText(t, a.CtlFails(t, "verify"), "is paused", "resume")
		a.Resume(t)
		b.Resume(t)
		if v := verifyJSON(t, third, "child"); !v.Equal || len(v.Orphans) != 1 || !slices.Equal(v.Orphans[0].Keys, []string{"(9)"}) {
			t.Errorf("verify = %+v, want equal nodes and the orphan 9", v)
		}
	})

	t.Run("schemas", func(t *testing.T) {
		b.Session(t, "SET mm.local_ddl = on; ALTER TABLE history ADD extra int; CREATE INDEX local_only ON hot (n); CREATE TABLE stray (id int)")
		wantText(t, a.CtlFails(t, "verify"), "column public.history.extra differs", "index public.local_only differs", "table public.stray differs",
			"the rows of public.history were not compared")
	})
}

// reworded has expressions that PostgreSQL prints in other words after a dump and restore.
const reworded = `
	CREATE DOMAIN grade AS varchar(2) DEFAULT 'a' CHECK (VALUE IN ('a', 'b'));
	CREATE TABLE t (id int PRIMARY KEY, status varchar CHECK (status IN ('new', 'paid')), n numeric, c char(2), g grade, big bigint,
		CONSTRAINT sound CHECK (id BETWEEN 1 AND 5 AND n IN (1, 2) OR c IN ('a', 'b') AND big NOT IN (-1, 2) OR n = ANY (ARRAY[1, 2, id])),
		flag boolean GENERATED ALWAYS AS (status NOT IN ('x', 'y')) STORED);
	CREATE UNIQUE INDEX one ON t (n) WHERE status IN ('new', 'paid') AND n BETWEEN 1 AND 2 AND id > 0;
	CREATE POLICY p ON t USING (id NOT BETWEEN 1 AND 2 OR status IN ('a', 'b'));
	CREATE VIEW v AS SELECT id, 'x' AS word, NULL AS nothing FROM t WHERE status IN ('a', 'b') AND id BETWEEN 1 AND 2 AND true UNION ALL SELECT 1, 'y', NULL;
	SET search_path = "$user",public;
	CREATE FUNCTION f(s varchar, i int DEFAULT -1) RETURNS boolean LANGUAGE sql SET search_path FROM CURRENT SET work_mem = '8MB'
		RETURN i BETWEEN 1 AND 2 AND s IN ('a', 'b');
	CREATE TRIGGER same BEFORE UPDATE ON t FOR EACH ROW WHEN (NEW.id BETWEEN 1 AND 2 AND NEW.status IN ('a', 'b'))
		EXECUTE FUNCTION suppress_redundant_updates_trigger()`

func TestVerifyComparesDefinitionsByMeaning(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: reworded})
	a, b := c.Nodes[0], c.Nodes[1]
	a.Ctl(t, "verify")

	prepared := c.AddNode(t, testcluster.NodeOptions{Server: a.Server})
	prepared.Session(t, reworded)
	prepared.Join(t, b, "--schema-exists")
	a.Ctl(t, "verify")

	const check = "ALTER TABLE t ADD CONSTRAINT grouped CHECK "
	a.Exec(t, check+"((id = 1 OR id = 2) AND n = 1)")
	c.Wait(t)
	b.Session(t, `SET mm.local_ddl = on; ALTER TABLE t DROP CONSTRAINT grouped; `+check+`(id = 1 OR id = 2 AND n = 1);
		ALTER POLICY p ON t TO pg_monitor; ALTER FUNCTION f SECURITY DEFINER; ALTER DOMAIN grade SET DEFAULT 'b';
		DROP INDEX one; CREATE UNIQUE INDEX one ON t (n) WHERE status IN ('new', 'sent') AND n BETWEEN 1 AND 2 AND id > 0`)
	wantText(t, a.CtlFails(t, "verify"), "constraint grouped on public.t differs", "policy p on public.t differs",
		"function public.f(character varying,integer) differs", "type public.grade differs", "index public.one differs")
}

func TestRepairKeepsAColumnThatIsAddedMeanwhile(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: "CREATE TABLE t (id int); INSERT INTO t VALUES (1)"})
	a, b := c.Nodes[0], c.Nodes[1]
	behindTheBack(t, b, "DELETE FROM t")
	// The repair has read the table's columns when it comes to wait for this lock.
	blocker := b.Connect(t)
	testpg.Exec(t, blocker, "BEGIN; LOCK t")
	repair := inBackground(t, a, "repair", "--from", "a", "--yes")
	b.AwaitRows(t, "SELECT query ~ 'LOCK TABLE' FROM pg_stat_activity WHERE application_name = 'pgmm verify' AND wait_event_type = 'Lock'", "t")
	testpg.Exec(t, blocker, "SET LOCAL mm.local_ddl = on; ALTER TABLE t ADD note text")
	a.Session(t, "SET mm.local_ddl = on; ALTER TABLE t ADD note text")
	behindTheBack(t, a, "UPDATE t SET note = 'kept'")
	testpg.Exec(t, blocker, "COMMIT")
	testpg.Must(t, repair().Err())
	c.WantRows(t, "TABLE t", "1|kept")
}

func TestVerifyFollowsATableThatIsRenamedMeanwhile(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: "CREATE TABLE first (id int); CREATE TABLE second (id int)"})
	a, b := c.Nodes[0], c.Nodes[1]
	behindTheBack(t, b, "INSERT INTO second VALUES (1)")
	blocker := a.Connect(t)
	testpg.Exec(t, blocker, "BEGIN; LOCK first")
	verify := inBackground(t, a, "verify")
	a.AwaitRows(t, "SELECT query ~ 'LOCK TABLE' FROM pg_stat_activity WHERE application_name = 'pgmm verify' AND wait_event_type = 'Lock'", "t")
	b.Exec(t, "ALTER TABLE second RENAME TO third")
	a.AwaitRows(t, "SELECT to_regclass('third')::text", "third")
	testpg.Exec(t, blocker, "COMMIT")
	if result := verify(); result.Code == 0 || !strings.Contains(result.Stdout, "public.third") {
		t.Errorf("verify ended with %+v", result)
	}
	behindTheBack(t, b, "DELETE FROM third")
}

func TestRepairReadsNamesOfObjectsAsVerifyDoes(t *testing.T) {
	t.Parallel()
	c := startWithRoleApp(t, "")
	a, b := c.Nodes[0], c.Nodes[1]
	a.Session(t, `CREATE TABLE bag (rel regclass); CREATE TABLE keyed (id int PRIMARY KEY, rel regclass); CREATE TABLE coded (rel regclass);
		CREATE FUNCTION fine() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN true; END'; ALTER TABLE coded ADD CHECK (fine());
		ALTER TABLE bag OWNER TO app; ALTER TABLE keyed OWNER TO app; ALTER TABLE coded OWNER TO app;
		INSERT INTO bag VALUES ('bag'); INSERT INTO keyed VALUES (1, 'bag'); INSERT INTO coded VALUES ('bag')`)
	c.Wait(t)
	behindTheBack(t, b, "DELETE FROM bag; DELETE FROM keyed; DELETE FROM coded")
	a.Ctl(t, "repair", "--from", "a", "--yes")
	c.WantRows(t, "SELECT rel::text FROM bag UNION ALL SELECT rel::text FROM keyed UNION ALL SELECT rel::text FROM coded", "bag", "bag", "bag")
}

func TestRepairGoesOnWithACounterThatIsWrittenMeanwhile(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL); INSERT INTO t VALUES (1, 100)"})
	a, b := c.Nodes[0], c.Nodes[1]
	a.Ctl(t, "table", "counter", "t", "n")
	behindTheBack(t, b, "UPDATE t SET n = 90")
	writer := b.Connect(t)
	testpg.Exec(t, writer, "BEGIN; UPDATE t SET n = n + 1")
	repair := inBackground(t, a, "repair", "--from", "a", "--yes")
	b.AwaitRows(t, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgmm apply' AND wait_event = 'transactionid'", "1")
	testpg.Exec(t, writer, "COMMIT")
	testpg.Must(t, repair().Err())
	c.WantRows(t, "SELECT n FROM t", "101")
}

func TestRepairTakesNoRowsFromANodeThatIsRemovedMeanwhile(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Schema: "CREATE TABLE bag (n int)"})
	a, gone := c.Nodes[0], c.Nodes[2]
	blocker := a.Connect(t)
	testpg.Exec(t, blocker, "BEGIN; LOCK bag")
	repair := inBackground(t, a, "repair", "--from", gone.Name, "--yes")
	a.AwaitRows(t, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgmm verify' AND wait_event_type = 'Lock'", "1")
	gone.Kill(t)
	a.Ctl(t, "leave", gone.Name, "--force", "--yes")
	testpg.Exec(t, blocker, "INSERT INTO bag VALUES (1); COMMIT")
	wantText(t, repair().Stderr, "has left during the repair")
	a.WantRows(t, "TABLE bag", "1")
}

func TestVerifyOnASchedule(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{
		Nodes: 2, OneServer: true, Args: []string{"--verify-interval", "1s"},
		Schema: "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)",
	})
	a, b := c.Nodes[0], c.Nodes[1]
	b.AwaitRows(t, "SELECT table_name, equal_at IS NOT NULL FROM mm.table_status", "t|t")
	behindTheBack(t, b, "DELETE FROM t")
	a.AwaitRows(t, "SELECT differing_rows FROM mm.table_status", "1")
}

func TestVerifyCountersThatNeverRest(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: `
		CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL); INSERT INTO t VALUES (1, 0);
		-- Such a table is read under a lock that a fence's plug is in the way of.
		CREATE ROLE app; ALTER TABLE t OWNER TO app, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`})
	a, b := c.Nodes[0], c.Nodes[1]
	a.Ctl(t, "table", "counter", "t", "n")
	behindTheBack(t, b, "UPDATE t SET n = 1000000")

	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	increments := 0
	writer.Go(func() {
		for ctx.Err() == nil {
			began := time.Now()
			if _, err := a.DB.Exec(t.Context(), "UPDATE t SET n = n + 1; SELECT pg_sleep(0.001)"); err == nil {
				increments++
			} else if pg.Code(err) != "40001" || time.Since(began) >= 30*time.Second { // a plug's whole life
				t.Error(err)
				return
			}
		}
	})
	if v := verifyJSON(t, a).Tables[0]; v.Unverified == nil && v.Differing == 0 {
		t.Errorf("a counter that is off by a million passed as equal: %+v", v)
	}
	wantText(t, a.CtlFails(t, "verify", "--fence"), "public.t differs in 1 row")
	wantText(t, a.Ctl(t, "repair", "--fence", "--from", "a", "--yes"), "Mended 1 row")
	a.Ctl(t, "verify", "--fence")
	stop()
	writer.Wait()
	c.Wait(t)
	c.WantRows(t, "SELECT n FROM t", fmt.Sprint(increments))
}

func TestVerifyComparesCountersByValue(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: "CREATE TABLE t (id int PRIMARY KEY, n numeric NOT NULL); INSERT INTO t VALUES (1, 0.50)"})
	a, b := c.Nodes[0], c.Nodes[1]
	a.Ctl(t, "table", "counter", "t", "n")
	a.Exec(t, "UPDATE t SET n = 0")
	b.AwaitRows(t, "SELECT n::text FROM t", "0.00")
	a.Ctl(t, "verify")
	behindTheBack(t, b, "UPDATE t SET n = 0.01")
	wantText(t, a.CtlFails(t, "verify"), "public.t differs in 1 row")
	wantText(t, a.Ctl(t, "repair", "--from", "a", "--yes"), "Mended 1 row")
	c.WantRows(t, "SELECT n::text FROM t", "0")
}

func TestVerifyFindsKeysThatAUsersCastWouldMisread(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: `
		CREATE CAST (text AS bytea) WITHOUT FUNCTION; CREATE TABLE t (id bytea PRIMARY KEY, n int); INSERT INTO t VALUES ('\x01', 0)`})
	behindTheBack(t, c.Nodes[1], "UPDATE t SET n = 1")
	wantText(t, c.Nodes[0].CtlFails(t, "verify"), "public.t differs in 1 row")
}
