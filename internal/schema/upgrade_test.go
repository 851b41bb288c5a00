package schema

import (
	"bytes"
	"compress/gzip"
	"flag"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
	"pgmm/internal/testpg"
)

var update = flag.Bool("update", false, "write the fixture of format 1, which must not have been released")

// fixtureFile is all the SQL with which the first release installs.
const fixtureFile = "testdata/v1.sql.gz"

// definitions describes what is installed, and who may use it.
const definitions = `
	SELECT concat_ws(' ', pg_get_functiondef(oid), proacl) FROM pg_proc WHERE oid >= 16384
	UNION ALL SELECT concat_ws(' ', oid::regclass, relkind, relpersistence, relacl, reloptions, pg_get_viewdef(oid), pg_get_indexdef(oid))
	          FROM pg_class WHERE oid >= 16384 AND relnamespace <> 'pg_toast'::regnamespace
	UNION ALL SELECT concat_ws(' ', attrelid::regclass, attname, atttypid::regtype, attnotnull, pg_get_expr(adbin, adrelid))
	          FROM pg_attribute JOIN pg_class c ON c.oid = attrelid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
	          WHERE attrelid >= 16384 AND attnum > 0 AND NOT attisdropped AND relnamespace <> 'pg_toast'::regnamespace
	UNION ALL SELECT concat_ws(' ', conrelid::regclass, pg_get_constraintdef(oid)) FROM pg_constraint WHERE oid >= 16384
	UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger
	UNION ALL SELECT concat_ws(' ', evtname, evtevent, evtenabled, evttags) FROM pg_event_trigger
	ORDER BY 1`

func writeFixture(t *testing.T) {
	t.Helper()
	names, err := fs.Glob(files, "sql/v1/*.sql")
	testpg.Must(t, err)
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	for _, name := range names {
		text, err := files.ReadFile(name)
		testpg.Must(t, err)
		_, err = w.Write(text)
		testpg.Must(t, err)
	}
	testpg.Must(t, w.Close())
	testpg.Must(t, os.WriteFile(fixtureFile, packed.Bytes(), 0o600))
}

func withTable(t *testing.T) *pgx.Conn {
	t.Helper()
	conn, err := pg.Connect(t.Context(), testpg.Database(t), "test", nil)
	testpg.Must(t, err)
	t.Cleanup(func() { pg.Close(conn) })
	testpg.Exec(t, conn, `CREATE TABLE public.t (id int PRIMARY KEY); INSERT INTO public.t VALUES (1), (2)`)
	return conn
}

// firstRelease returns a database as the first release leaves it, with a table and a tombstone.
func firstRelease(t *testing.T) *pgx.Conn {
	t.Helper()
	packed, err := os.ReadFile(fixtureFile)
	testpg.Must(t, err)
	r, err := gzip.NewReader(bytes.NewReader(packed))
	testpg.Must(t, err)
	script, err := io.ReadAll(r)
	testpg.Must(t, err)
	conn := withTable(t)
	testpg.Exec(t, conn, `SET LOCAL mm.local_ddl = on;`+string(script)+`
		INSERT INTO mm.identity (format, cluster_id, node_id) VALUES (1, 'c', 1); SELECT mm.adopt('public.t')`)
	testpg.Exec(t, conn, `DELETE FROM public.t WHERE id = 1`)
	return conn
}

func TestTheFirstReleasesSchemaBecomesTodays(t *testing.T) {
	if *update {
		writeFixture(t)
	}
	t.Parallel()
	old, fresh := firstRelease(t), withTable(t)
	testpg.Must(t, Upgrade(t.Context(), old))
	testpg.Must(t, Install(t.Context(), fresh, Identity{"c", 1}))
	testpg.Must(t, AdoptAll(t.Context(), fresh))
	got, want := testpg.Rows(t, old, definitions), testpg.Rows(t, fresh, definitions)
	for _, definition := range slices.Concat(got, want) {
		if !slices.Contains(got, definition) || !slices.Contains(want, definition) {
			t.Fatalf("an upgraded schema and a new one differ in %.200q; a released format changes only by a new folder in sql/, "+
				"and the fixture of an unreleased one by -update", definition)
		}
	}
	if id, _, err := ReadIdentity(t.Context(), old); err != nil || id != (Identity{"c", 1}) {
		t.Errorf("read %v, %v", id, err)
	}
	testpg.WantRows(t, old, `SELECT count(*) FROM mm.tombstones`, "1")
}

func TestAnUpgradeIsWholeAndAnOlderReleaseThenRefuses(t *testing.T) {
	t.Parallel()
	conn := firstRelease(t)
	later := fstest.MapFS{
		"sql/v2/1.sql": {Data: []byte(`CREATE TABLE mm.later AS SELECT 2 AS n`)},
		"sql/v3/1.sql": {Data: []byte(`UPDATE mm.later SET n = n + 1`)},
		"sql/v4/1.sql": {Data: []byte(`SELECT 1 / 0`)},
	}
	if err := upgrade(t.Context(), conn, later, 4); err == nil || !strings.Contains(err.Error(), "sql/v4/1.sql") {
		t.Errorf("a failing upgrade gave %v", err)
	}
	testpg.WantRows(t, conn, `SELECT format, to_regclass('mm.later') FROM mm.identity`, "1|NULL")
	for range 2 {
		testpg.Must(t, upgrade(t.Context(), conn, later, 3))
		testpg.WantRows(t, conn, `SELECT format, n FROM mm.identity, mm.later`, "3|3")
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
	conn := withTable(t)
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
