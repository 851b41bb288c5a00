package schema

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
	"pgmm/internal/testpg"
)

var update = flag.Bool("update", false, "write the fixture of the last stage, which must not have been released")

// fixture names the file with all the SQL of a stage, as it was released.
func (s stage) fixture() string {
	return strings.TrimSuffix(fmt.Sprintf("testdata/v%d-r%d", s.format, s.revision), "-r0") + ".sql.gz"
}

// definitions describes what is installed, and who may use it. A trigger may keep the name of its function.
const definitions = `SELECT regexp_replace(d, 'record_change_\w{32}', 'record_change', 'g') FROM (
	SELECT concat_ws(' ', pg_get_functiondef(oid), proacl) FROM pg_proc WHERE oid >= 16384
	UNION ALL SELECT concat_ws(' ', oid::regclass, relkind, relpersistence, relacl, reloptions, pg_get_viewdef(oid), pg_get_indexdef(oid))
	          FROM pg_class WHERE oid >= 16384 AND relnamespace <> 'pg_toast'::regnamespace
	UNION ALL SELECT concat_ws(' ', attrelid::regclass, attname, atttypid::regtype, attnotnull, pg_get_expr(adbin, adrelid))
	          FROM pg_attribute JOIN pg_class c ON c.oid = attrelid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
	          WHERE attrelid >= 16384 AND attnum > 0 AND NOT attisdropped AND relnamespace <> 'pg_toast'::regnamespace
	UNION ALL SELECT concat_ws(' ', conrelid::regclass, pg_get_constraintdef(oid)) FROM pg_constraint WHERE oid >= 16384
	UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger
	UNION ALL SELECT concat_ws(' ', evtname, evtevent, evtenabled, evttags) FROM pg_event_trigger
	UNION ALL SELECT obj_description('mm.identity'::regclass, 'pg_class')) found(d)
	ORDER BY 1`

func writeFixture(t *testing.T, s stage) {
	t.Helper()
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	for _, name := range s.files(files) {
		text, err := files.ReadFile(name)
		testpg.Must(t, err)
		_, err = w.Write(text)
		testpg.Must(t, err)
	}
	testpg.Must(t, w.Close())
	testpg.Must(t, os.WriteFile(s.fixture(), packed.Bytes(), 0o600))
}

func withTable(t *testing.T, dsn pg.DSN) *pgx.Conn {
	t.Helper()
	conn, err := pg.Connect(t.Context(), dsn, "test", nil)
	testpg.Must(t, err)
	t.Cleanup(func() { pg.Close(conn) })
	testpg.Exec(t, conn, `CREATE TABLE public.t (id int PRIMARY KEY); INSERT INTO public.t VALUES (1), (2)`)
	return conn
}

// released returns a database as a release of these stages leaves it, with a table and a tombstone.
func released(t *testing.T, dsn pg.DSN, stages ...stage) *pgx.Conn {
	t.Helper()
	script := []byte(`SET LOCAL mm.local_ddl = on;`)
	for _, s := range stages {
		packed, err := os.ReadFile(s.fixture())
		testpg.Must(t, err)
		r, err := gzip.NewReader(bytes.NewReader(packed))
		testpg.Must(t, err)
		text, err := io.ReadAll(r)
		testpg.Must(t, err)
		script = append(script, text...)
	}
	last, conn := stages[len(stages)-1], withTable(t, dsn)
	if last != firstRelease {
		script = fmt.Appendf(script, `COMMENT ON TABLE mm.identity IS 'revision %d';`, last.revision)
	}
	testpg.Exec(t, conn, string(script)+fmt.Sprintf(`
		INSERT INTO mm.identity (format, cluster_id, node_id) VALUES (%d, 'c', 1); SELECT mm.adopt('public.t')`, last.format))
	testpg.Exec(t, conn, `DELETE FROM public.t WHERE id = 1`)
	return conn
}

var firstRelease = stage{format: 1}

func TestEachReleasesSchemaBecomesTodays(t *testing.T) {
	stages := stage{}.later(files, Format)
	if *update {
		writeFixture(t, stages[len(stages)-1])
	}
	t.Parallel()
	fresh := withTable(t, testpg.Database(t))
	testpg.Must(t, Install(t.Context(), fresh, Identity{"c", 1}))
	testpg.Must(t, AdoptAll(t.Context(), fresh))
	for i, s := range stages {
		old := released(t, testpg.Database(t), stages[:i+1]...)
		testpg.Must(t, Upgrade(t.Context(), old))
		got, want := testpg.Rows(t, old, definitions), testpg.Rows(t, fresh, definitions)
		for _, definition := range slices.Concat(got, want) {
			if !slices.Contains(got, definition) || !slices.Contains(want, definition) {
				t.Fatalf("a schema upgraded from %+v and a new one differ in %.200q; what is released changes only by a new folder in sql/, "+
					"and the fixture of an unreleased one by -update", s, definition)
			}
		}
		if id, _, err := ReadIdentity(t.Context(), old); err != nil || id != (Identity{"c", 1}) {
			t.Errorf("read %v, %v", id, err)
		}
		testpg.WantRows(t, old, `SELECT count(*) FROM mm.tombstones`, "1")
	}
}

func TestARevisionWaitsForNoWriterAndKeepsTheFormat(t *testing.T) {
	t.Parallel()
	dsn := testpg.Database(t)
	ours := released(t, dsn, firstRelease)
	app := testpg.Connect(t, dsn)
	testpg.Exec(t, app, `BEGIN; UPDATE t SET id = id`)
	testpg.Exec(t, ours, `SET lock_timeout = '10s'`)
	testpg.Must(t, upgrade(t.Context(), ours, files, 1))
	testpg.Must(t, AdoptAll(t.Context(), ours))
	testpg.Exec(t, app, `UPDATE t SET id = 3; COMMIT`)
	testpg.WantRows(t, ours, `SELECT format FROM mm.identity`, "1")

	testpg.Exec(t, ours, `SET LOCAL mm.local_ddl = on; ALTER TABLE public.t ALTER id TYPE bigint`)
	testpg.Must(t, AdoptAll(t.Context(), ours))
	testpg.Exec(t, app, `UPDATE t SET id = 4`)
	testpg.WantRows(t, ours, `SELECT key FROM mm.tombstones ORDER BY 1`, "(1)", "(2)", "(3)")
}

func TestARevisionThatWouldWaitIsPostponed(t *testing.T) {
	t.Parallel()
	dsn := testpg.Database(t)
	ours, other := released(t, dsn, firstRelease), testpg.Connect(t, dsn)
	testpg.Exec(t, other, `BEGIN; LOCK mm.held`)
	if err := upgrade(t.Context(), ours, files, 1); !errors.Is(err, ErrPostponed) {
		t.Fatalf("got %v", err)
	}
	testpg.Exec(t, other, `COMMIT`)
	testpg.Must(t, upgrade(t.Context(), ours, files, 1))
	testpg.Exec(t, other, `BEGIN; LOCK mm.held; SELECT FROM mm.identity FOR UPDATE`)
	testpg.Must(t, upgrade(t.Context(), ours, files, 1))
}

func TestARevisionDoesNotMissATriggerThatIsBeingMade(t *testing.T) {
	t.Parallel()
	dsn := testpg.Database(t)
	ours, other := released(t, dsn, firstRelease, stage{format: 1, revision: 1}), testpg.Connect(t, dsn)
	testpg.Exec(t, other, `BEGIN; SET LOCAL mm.local_ddl = on;
		CREATE FUNCTION move() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.id := 9; RETURN NEW; END';
		CREATE TRIGGER move BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION move()`)
	if err := Upgrade(t.Context(), ours); !errors.Is(err, ErrPostponed) {
		t.Fatalf("got %v", err)
	}
	testpg.Exec(t, other, `COMMIT`)
	testpg.Must(t, Upgrade(t.Context(), ours))
	testpg.WantRows(t, ours, `SELECT tgattr::text FROM pg_trigger WHERE tgname = 'mm_change'`, "")
}

func TestARevisionMendsStoredSequences(t *testing.T) {
	t.Parallel()
	conn := released(t, testpg.Database(t), firstRelease)
	testpg.Exec(t, conn, `SET mm.local_ddl = on; CREATE SEQUENCE public.short MAXVALUE 3; CREATE SEQUENCE public.round MAXVALUE 9999 CYCLE;
		SELECT mm_private.narrow_sequence(s, mm_private.plan_sequence(s)) FROM mm_private.user_sequences() s;
		UPDATE mm.sequence_ranges SET own = NULL WHERE last = 9999;
		SELECT mm_private.place_sequence(r, NULL) FROM mm.sequence_ranges r WHERE own IS NULL`)
	testpg.Must(t, Upgrade(t.Context(), conn))
	testpg.WantRows(t, conn, `SELECT frontier >= upper(own) FROM mm.sequence_ranges WHERE own IS NOT NULL`, "t")
	if _, err := conn.Exec(t.Context(), `SELECT nextval('public.round')`); pg.Code(err) != "2200H" {
		t.Errorf("nextval without a range: %v", err)
	}
}

func TestARevisionMendsATriggerThatCouldNotNameItsKey(t *testing.T) {
	t.Parallel()
	conn := released(t, testpg.Database(t), firstRelease)
	testpg.Exec(t, conn, `SET mm.local_ddl = on; CREATE TABLE public.odd (begin int PRIMARY KEY); INSERT INTO public.odd VALUES (7); SELECT mm.adopt('public.odd')`)
	testpg.Must(t, Upgrade(t.Context(), conn))
	testpg.Exec(t, conn, `DELETE FROM public.odd`)
	testpg.WantRows(t, conn, `SELECT key FROM mm.tombstones WHERE rel = 'public.odd'::regclass`, "(7)")
}

func TestARevisionReachesTheTriggersOfADeferrableKey(t *testing.T) {
	t.Parallel()
	for _, stages := range [][]stage{{firstRelease}, stage{}.later(files, Format)[:6]} {
		conn := released(t, testpg.Database(t), stages...)
		testpg.Exec(t, conn, `SET mm.local_ddl = on; CREATE TABLE public.late (id int PRIMARY KEY DEFERRABLE); INSERT INTO public.late VALUES (1)`)
		testpg.Exec(t, conn, `SELECT mm.adopt('public.late')`)
		testpg.Must(t, Upgrade(t.Context(), conn))
		testpg.WantRows(t, conn, `SELECT prosrc ~ 'is_running' FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE tgrelid = 'public.late'::regclass AND tgname = 'mm_change'`, "t")
		testpg.Exec(t, conn, `BEGIN; INSERT INTO public.late VALUES (2); SAVEPOINT s; INSERT INTO public.late VALUES (3); RELEASE s; DELETE FROM public.late; COMMIT`)
		testpg.WantRows(t, conn, `SELECT key FROM mm.tombstones WHERE rel = 'public.late'::regclass`, "(1)")
	}
}

func TestARevisionKeepsANodeClosed(t *testing.T) {
	t.Parallel()
	conn := released(t, testpg.Database(t), firstRelease)
	testpg.Must(t, CloseWrites(t.Context(), conn, "it is leaving"))
	testpg.Must(t, Upgrade(t.Context(), conn))
	if _, err := conn.Exec(t.Context(), `DELETE FROM public.t`); err == nil || !strings.Contains(err.Error(), "it is leaving") {
		t.Errorf("a write gave %v", err)
	}
}

func TestAnUpgradeIsWholeAndAnOlderReleaseThenRefuses(t *testing.T) {
	t.Parallel()
	conn := released(t, testpg.Database(t), firstRelease)
	later := fstest.MapFS{
		"sql/v2/1.sql":    {Data: []byte(`CREATE TABLE mm.later AS SELECT 2 AS n`)},
		"sql/v2/r1/1.sql": {Data: []byte(`UPDATE mm.later SET n = n * 10`)},
		"sql/v3/1.sql":    {Data: []byte(`UPDATE mm.later SET n = n + 1`)},
		"sql/v3/r1/1.sql": {Data: []byte(`UPDATE mm.later SET n = n * 10`)},
		"sql/v4/1.sql":    {Data: []byte(`SELECT 1 / 0`)},
	}
	if err := upgrade(t.Context(), conn, later, 4); err == nil || !strings.Contains(err.Error(), "sql/v4/1.sql") {
		t.Errorf("a failing upgrade gave %v", err)
	}
	testpg.WantRows(t, conn, `SELECT format, to_regclass('mm.later') FROM mm.identity`, "1|NULL")
	for range 2 {
		testpg.Must(t, upgrade(t.Context(), conn, later, 3))
		testpg.WantRows(t, conn, `SELECT format, n FROM mm.identity, mm.later`, "3|210")
	}

	before := testpg.Rows(t, conn, definitions)
	testpg.Must(t, Upgrade(t.Context(), conn))
	for _, err := range []error{Install(t.Context(), conn, Identity{"c", 1}), Uninstall(t.Context(), conn)} {
		if err == nil || !strings.Contains(err.Error(), "has format 3") {
			t.Errorf("an older release gave %v", err)
		}
	}
	testpg.WantRows(t, conn, definitions, before...)
	testpg.WantRows(t, conn, `SELECT format FROM mm.identity`, "3")
}

func TestTooManyTablesAreNotAdopted(t *testing.T) {
	t.Parallel()
	conn := withTable(t, testpg.Database(t))
	testpg.Exec(t, conn, `CREATE TABLE public.u ()`)
	for limit, want := range map[int]int{1: 1, 2: 0} {
		if problems, err := unadoptable(t.Context(), conn, limit); err != nil || len(problems) != want {
			t.Errorf("with a limit of %d: %v, %v", limit, problems, err)
		}
	}
	testpg.Must(t, Install(t.Context(), conn, Identity{"c", 1}))
	if limit := testpg.Value[int](t, conn, `SELECT tables FROM mm.ddl_limits`); limit != maxTables {
		t.Errorf("DDL stops at %d tables, and init at %d", limit, maxTables)
	}
}
