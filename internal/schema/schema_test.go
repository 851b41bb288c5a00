package schema_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/catalog"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/schema"
	"pgmm/internal/testpg"
)

// adopted returns our connection and an application's to a database with these tables.
func adopted(t *testing.T, tables string) (ours, app pg.DB) {
	t.Helper()
	dsn := testpg.Database(t)
	app = testpg.Connect(t, dsn)
	testpg.Exec(t, app, tables)
	conn, err := pg.Connect(t.Context(), dsn, "test", nil)
	testpg.Must(t, err)
	t.Cleanup(func() { pg.Close(conn) })
	problems, err := schema.Unadoptable(t.Context(), conn)
	if err != nil || len(problems) > 0 {
		t.Fatal(problems, err)
	}
	testpg.Must(t, schema.Install(t.Context(), conn, schema.Identity{Cluster: "c", Node: 1}))
	testpg.Must(t, schema.AdoptAll(t.Context(), conn))
	return conn, app
}

func TestKeysAndUserCodeAreRecognized(t *testing.T) {
	t.Parallel()
	ours, _ := adopted(t, `
		CREATE TYPE mood AS ENUM ('ok');
		CREATE FUNCTION mine(int) RETURNS bool IMMUTABLE LANGUAGE sql RETURN $1 > 0;
		CREATE DOMAIN checked AS int CHECK (mine(VALUE));
		CREATE TYPE pair AS (a checked);
		CREATE TABLE plain (id int PRIMARY KEY, m mood CHECK (m IN ('ok')), s varchar CHECK (s IN ('a', 'b')), UNIQUE (s));
		CREATE TABLE by_unique (a int UNIQUE, b numeric NOT NULL UNIQUE);
		CREATE TABLE by_bits (a bit(3) PRIMARY KEY);
		CREATE TABLE bag (a int UNIQUE);
		CREATE TABLE checks (a int CHECK (mine(a)));
		CREATE TABLE reads (a text CHECK (pg_read_file(a) <> ''));
		CREATE TABLE casts (a int CHECK (a::checked > 0));
		CREATE TABLE nests (a pair[]);
		CREATE TABLE indexes (a int); CREATE INDEX ON indexes (a) WHERE mine(a);
		CREATE TABLE generates (a int, b bool GENERATED ALWAYS AS (mine(a)) STORED);
		CREATE TABLE parent (a int) PARTITION BY LIST (mine(a)); CREATE TABLE child PARTITION OF parent FOR VALUES IN (true)`)
	for name, want := range map[string]struct {
		kind        catalog.KeyKind
		direct      bool
		constraints int
	}{
		"plain": {catalog.ExactKey, true, 1}, "by_unique": {catalog.HashedKey, true, 1},
		"by_bits": {catalog.LooseKey, true, 0}, "bag": {catalog.NoKey, true, 1},
		"checks": {kind: catalog.NoKey}, "reads": {kind: catalog.NoKey}, "casts": {kind: catalog.NoKey},
		"nests": {kind: catalog.NoKey}, "indexes": {kind: catalog.NoKey}, "generates": {kind: catalog.NoKey},
		"child": {kind: catalog.NoKey},
	} {
		table, err := catalog.Load(t.Context(), ours, ident.Table{Schema: "public", Name: name})
		testpg.Must(t, err)
		if table.KeyKind != want.kind || table.Direct != want.direct || len(table.Constraints) != want.constraints {
			t.Errorf("%s: got %+v, want %+v", name, table, want)
		}
	}
}

func TestTablesAreDescribedAlikeTogetherAndAlone(t *testing.T) {
	t.Parallel()
	ours, _ := adopted(t, `
		CREATE SCHEMA "other, ""one""";
		CREATE TABLE t (id int PRIMARY KEY, code text COLLATE "C" UNIQUE DEFERRABLE, twice int GENERATED ALWAYS AS (2 * id) STORED);
		CREATE TABLE "other, ""one""".t (a numeric, b text, during int4range, PRIMARY KEY (b, a), EXCLUDE USING gist (during WITH &&));
		CREATE TABLE "NULL" (id int REFERENCES t);
		CREATE TABLE bare ()`)
	public := func(name string) ident.Table { return ident.Table{Schema: "public", Name: name} }
	names := []ident.Table{public("t"), public("bare"), {Schema: `other, "one"`, Name: "t"}, public("NULL"), public("t")}
	together, err := catalog.LoadAll(t.Context(), ours, append(names, public("missing"), public("t")))
	if !errors.Is(err, catalog.ErrNoTable) || len(together) != len(names) {
		t.Fatalf("got %d tables and %v, want the %d before the missing one", len(together), err, len(names))
	}
	for i, name := range names {
		alone, err := catalog.Load(t.Context(), ours, name)
		testpg.Must(t, err)
		if !reflect.DeepEqual(together[i], alone) {
			t.Errorf("%s: got %+v among others, and %+v alone", name, together[i], alone)
		}
	}
}

func TestLocalDeletesLeaveTombstones(t *testing.T) {
	t.Parallel()
	ours, app := adopted(t, `
		CREATE TABLE t (id int, at timestamptz, v int, PRIMARY KEY (id, at));
		INSERT INTO t SELECT i, '2020-01-01 00:00+00' FROM generate_series(1, 4) i`)
	testpg.Exec(t, app, `
		SET TimeZone = 'Asia/Tokyo'; SET DateStyle = German;
		DELETE FROM t WHERE id = 1; UPDATE t SET id = 9 WHERE id = 2; UPDATE t SET v = 1;
		SET session_replication_role = replica; DELETE FROM t WHERE id = 3; TRUNCATE t`)
	testpg.WantRows(t, ours, `SELECT key FROM mm.tombstones ORDER BY 1`,
		`(1,"2020-01-01 00:00:00+00")`, `(2,"2020-01-01 00:00:00+00")`, `(3,"2020-01-01 00:00:00+00")`, "NULL")
}

func TestTombstonesSurviveOddNamesAndRunNoCast(t *testing.T) {
	t.Parallel()
	ours, app := adopted(t, `
		CREATE TABLE words (begin int, by int, declare int, execute int, foreach int, if int, loop int, strict int, while int, "end" int,
			PRIMARY KEY (begin, by, declare, execute, foreach, if, loop, strict, while, "end"));
		CREATE TABLE bag (n int);
		CREATE FUNCTION spell(bag) RETURNS text LANGUAGE sql RETURN current_user::text;
		CREATE CAST (bag AS text) WITH FUNCTION spell`)
	testpg.Exec(t, app, `INSERT INTO words VALUES (1, 2, 3, 4, 5, 6, 7, 8, 9, 0); UPDATE words SET begin = 0; INSERT INTO bag VALUES (7); DELETE FROM bag`)
	testpg.WantRows(t, ours, `SELECT key FROM mm.tombstones ORDER BY 1`, "(1,2,3,4,5,6,7,8,9,0)", "(7)")
}

func TestAColumnThatStillHoldsNullsIsNoKey(t *testing.T) {
	t.Parallel()
	ours, app := adopted(t, `CREATE TABLE t (code text UNIQUE, n int); INSERT INTO t VALUES (NULL, NULL)`)
	const adopt = `; SELECT mm.adopt('t')`
	testpg.Exec(t, app, `SET mm.local_ddl = on`)
	if testpg.Value[int](t, app, `SELECT current_setting('server_version_num')::int`) >= 180000 {
		testpg.Exec(t, app, `ALTER TABLE t ADD NOT NULL code NOT VALID, ADD NOT NULL n NOT VALID`+adopt)
		if _, err := app.Exec(t.Context(), `SELECT mm_private.check_counters('t', '{n}', '')`); err == nil || !strings.Contains(err.Error(), "n may be NULL") {
			t.Errorf("a counter with NULLs: %v", err)
		}
	}
	testpg.WantRows(t, ours, `SELECT key_kind FROM mm.tables`, "none")
	testpg.Exec(t, app, `UPDATE t SET code = 'a', n = 1; ALTER TABLE t ALTER code SET NOT NULL`+adopt)
	testpg.WantRows(t, ours, `SELECT key_kind FROM mm.tables`, "exact")
}

func TestAnIdentityThatCannotBeRestoredStaysFull(t *testing.T) {
	t.Parallel()
	var tables strings.Builder
	for _, name := range []string{"kept", "nullable", "renamed"} {
		fmt.Fprintf(&tables, `CREATE TABLE %[1]s (id int NOT NULL UNIQUE); ALTER TABLE %[1]s REPLICA IDENTITY USING INDEX %[1]s_id_key;`, name)
	}
	ours, app := adopted(t, tables.String())
	testpg.Exec(t, app, `SET mm.local_ddl = on; ALTER TABLE nullable ALTER id DROP NOT NULL; ALTER INDEX renamed_id_key RENAME TO other`)
	testpg.Must(t, schema.Uninstall(t.Context(), ours))
	testpg.WantRows(t, app, `SELECT relname, relreplident FROM pg_class WHERE relkind = 'r' AND oid >= 16384 ORDER BY 1`, "kept|i", "nullable|f", "renamed|f")
}

func TestClosedNodeRefusesWrites(t *testing.T) {
	t.Parallel()
	ours, app := adopted(t, `CREATE TABLE t (a int) PARTITION BY LIST (a); CREATE TABLE p PARTITION OF t DEFAULT`)
	testpg.Exec(t, app, `INSERT INTO t VALUES (1); DELETE FROM p; TRUNCATE t`) // leaves plans that admit everything
	testpg.Must(t, schema.CloseWrites(t.Context(), ours, "it's joining"))
	for _, write := range []string{`INSERT INTO t VALUES (1)`, `DELETE FROM p`, `TRUNCATE t`} {
		if _, err := app.Exec(t.Context(), write); err == nil || !strings.Contains(err.Error(), "it's joining") {
			t.Errorf("%s: %v", write, err)
		}
	}
	testpg.Must(t, schema.OpenWrites(t.Context(), ours))
	testpg.Exec(t, app, `INSERT INTO t VALUES (1)`)
}

func TestUninstallLeavesAPlainDatabase(t *testing.T) {
	t.Parallel()
	ours, app := adopted(t, `
		CREATE TABLE t (a int NOT NULL UNIQUE, b int UNIQUE DEFERRABLE);
		ALTER TABLE t REPLICA IDENTITY USING INDEX t_a_key`)
	testpg.Must(t, schema.Uninstall(t.Context(), ours))
	testpg.WantRows(t, app, `
		SELECT relreplident::text, (SELECT count(*) FROM pg_trigger WHERE tgenabled <> 'O' OR NOT tgisinternal),
		       (SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'mm%'),
		       (SELECT count(*) FROM pg_publication), (SELECT count(*) FROM pg_event_trigger)
		FROM pg_class WHERE relname = 't'`, "i|0|0|0|0")
}

// A session keeps the plans of a trigger's function for as long as it lives.
func TestOpenSessionWritesAfterAColumnsTypeHasChanged(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ key, change, tombstone string }{
		"a wider key":            {`id int PRIMARY KEY`, `ALTER id TYPE bigint`, "(2)"},
		"a key made text":        {`id int PRIMARY KEY`, `ALTER id TYPE text`, "(2)"},
		"a key in another shape": {`id numeric PRIMARY KEY`, `ALTER id TYPE float8`, "(2)"},
		"a deferrable key":       {`id int PRIMARY KEY DEFERRABLE`, `ALTER id TYPE bigint`, "(2)"},
		"an enum made again": {`id e PRIMARY KEY`, `ALTER id TYPE text; DROP TYPE public.e; CREATE TYPE public.e AS ENUM ('2', '3');
			ALTER TABLE public.t ALTER id TYPE public.e USING id::public.e`, "(2)"},
		"no key": {`id int`, `ALTER id TYPE bigint`, "(2,0)"},
	} {
		t.Run(name, func(t *testing.T) {
			ours, app := adopted(t, `CREATE TYPE e AS ENUM ('1', '2', '3'); CREATE TABLE t (`+c.key+`, v int); INSERT INTO t VALUES ('1', 0), ('2', 0), ('3', 0)`)
			testpg.Exec(t, app, `DELETE FROM t WHERE id = '1'; UPDATE t SET v = 1 WHERE id = '3'`)
			testpg.Must(t, schema.Local(t.Context(), ours, func(tx pgx.Tx) error {
				_, err := tx.Exec(t.Context(), `ALTER TABLE public.t `+c.change+`; SELECT mm.adopt('public.t')`)
				return err
			}))
			testpg.Exec(t, app, `UPDATE t SET v = 2 WHERE id = '3'; TRUNCATE mm.tombstones; DELETE FROM t WHERE id = '2'`)
			testpg.WantRows(t, ours, `SELECT key FROM mm.tombstones`, c.tombstone)
		})
	}
}

func TestObstaclesAreFoundByTheLatestRulesBeforeInstalling(t *testing.T) {
	t.Parallel()
	conn, err := pg.Connect(t.Context(), testpg.DatabaseOn(t, testpg.Server(t)), "test", nil)
	testpg.Must(t, err)
	defer pg.Close(conn)
	testpg.Exec(t, conn, `SET search_path = public; CREATE ROLE forced;
		CREATE FUNCTION apart(int, int) RETURNS float8 IMMUTABLE LANGUAGE sql RETURN $1 - $2;
		CREATE TYPE span AS RANGE (subtype = int, subtype_diff = apart);
		CREATE TABLE t (a int, b int); CREATE INDEX ON t USING gist (span(a, b));
		ALTER TABLE t OWNER TO forced, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; RESET search_path`)
	problems, err := schema.Unadoptable(t.Context(), conn)
	if err != nil || len(problems) != 1 || !strings.Contains(problems[0].What, "forces row security") {
		t.Errorf("got %v, %v", problems, err)
	}
}
