package sequence

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/schema"
	"pgmm/internal/testpg"
)

// pair is two nodes' databases, between which the test carries DDL and ranges.
type pair struct {
	a, b     *pgx.Conn
	frontier map[string]int64
}

func newPair(t *testing.T) *pair {
	t.Helper()
	p := &pair{a: testpg.Connect(t, testpg.Database(t)), b: testpg.Connect(t, testpg.Database(t)), frontier: map[string]int64{}}
	for i, db := range []*pgx.Conn{p.a, p.b} {
		testpg.Must(t, schema.Install(t.Context(), db, schema.Identity{Cluster: "0123456789abcdef", Node: ident.NodeID(i + 1)}))
		testpg.Must(t, SetNodes(t.Context(), db, []ident.NodeID{1, 2}))
		testpg.Exec(t, db, `SET mm.local_ddl = on`)
	}
	return p
}

// ddl runs a statement that touches one sequence, with a as its author.
func (p *pair) ddl(t *testing.T, sequence, statement string) {
	t.Helper()
	var plan json.RawMessage
	for _, db := range []*pgx.Conn{p.a, p.b} {
		testpg.Must(t, pgx.BeginFunc(t.Context(), db, func(tx pgx.Tx) error {
			testpg.Exec(t, tx, `SELECT mm_private.widen_sequence(to_regclass($1), $2)`, sequence, plan)
			testpg.Exec(t, tx, statement)
			if plan == nil {
				plan = testpg.Value[json.RawMessage](t, tx, `SELECT mm_private.plan_sequence($1::text::regclass)`, sequence)
			}
			testpg.Exec(t, tx, `SELECT mm_private.narrow_sequence($1::text::regclass, $2)`, sequence, plan)
			return nil
		}))
	}
}

func (p *pair) reserve(_ context.Context, needs []Need) ([]Grant, error) {
	var grants []Grant
	for _, n := range needs {
		low := max(n.Frontier, p.frontier[n.Key])
		size := max((n.Ceiling-low)/n.Parts, n.LeastSize)
		if low+size > n.Ceiling {
			size = 0
		}
		p.frontier[n.Key] = low + size
		grants = append(grants, Grant{Key: n.Key, Low: low, High: low + size})
	}
	return grants, nil
}

func (p *pair) renew(t *testing.T, db pg.DB) {
	t.Helper()
	_, err := Renew(t.Context(), db, p.reserve)
	testpg.Must(t, err)
}

func (p *pair) wantNext(t *testing.T, sequence string, a, b int64) {
	t.Helper()
	gotA := testpg.Value[int64](t, p.a, `SELECT nextval($1::text)`, sequence)
	if gotB := testpg.Value[int64](t, p.b, `SELECT nextval($1::text)`, sequence); gotA != a || gotB != b {
		t.Fatalf("%s gave %d and %d, want %d and %d", sequence, gotA, gotB, a, b)
	}
}

// secondInt is where the second range of an integer sequence starts.
const secondInt = 1 + (1<<31-3)/16

func TestNewSequencesAreSplit(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	for _, c := range []struct {
		sequence, statement string
		a, b                int64
	}{
		{"ints_id_seq", `CREATE TABLE ints (id serial)`, 1, secondInt},
		{"bigs_id_seq", `CREATE TABLE bigs (id bigint GENERATED ALWAYS AS IDENTITY)`, 1, 1 << 43},
		{"smalls_id_seq", `CREATE TABLE smalls (id smallserial)`, 1, 8192},
		{"filled_id_seq", `CREATE TABLE filled AS SELECT generate_series(1, 9) n; ALTER TABLE filled ADD id smallserial`, 10, 8199},
		{"free", `CREATE SEQUENCE free`, 1, 1 << 27},
		{"narrow", `CREATE SEQUENCE narrow; CREATE TABLE shorts (id smallint DEFAULT nextval('narrow'))`, 1, 8192},
		{"down", `CREATE SEQUENCE down AS integer INCREMENT -1`, -1, -secondInt},
		{`"Hi ""b"""`, `CREATE SEQUENCE "Hi ""b""" INCREMENT 50`, 1, 134217801},
		{"huge", `CREATE SEQUENCE huge START 4611686018427387904`, 1 << 62, 1<<62 + 1<<52 - 1},
		{"rota", `CREATE SEQUENCE rota MAXVALUE 7 CYCLE`, 1, 1},
	} {
		p.ddl(t, c.sequence, c.statement)
		p.wantNext(t, c.sequence, c.a, c.b)
	}
	p.wantNext(t, `"Hi ""b"""`, 51, 134217851)
	warnings, err := Warnings(t.Context(), p.b)
	if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0].What, "rota gives the same values") {
		t.Errorf("warnings: %v, %v", warnings, err)
	}
}

func TestDDLKeepsEachNodeInItsRange(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	const s = "t_id_seq"
	p.ddl(t, s, `CREATE TABLE t (id serial PRIMARY KEY)`)
	p.wantNext(t, s, 1, secondInt)

	p.ddl(t, s, `ALTER SEQUENCE t_id_seq AS bigint; ALTER TABLE t ALTER id TYPE bigint`)
	p.wantNext(t, s, 2, secondInt+1)
	testpg.WantRows(t, p.b, `SELECT declared_max FROM mm.sequences`, "9223372036854775807")

	p.ddl(t, s, `ALTER SEQUENCE t_id_seq RESTART WITH 1000`)
	p.wantNext(t, s, 1000, secondInt+2)
	p.ddl(t, s, `ALTER SEQUENCE t_id_seq RESTART`)
	p.wantNext(t, s, 1, secondInt)
	for _, db := range []*pgx.Conn{p.a, p.b} {
		testpg.Exec(t, db, `TRUNCATE t RESTART IDENTITY`)
	}
	p.wantNext(t, s, 1, secondInt)

	// Rows are loaded with numbers from both ranges and beyond.
	for _, db := range []*pgx.Conn{p.a, p.b} {
		testpg.Exec(t, db, `INSERT INTO t VALUES (70), (200000000), (900000000)`)
		if _, err := db.Exec(t.Context(), `SELECT setval('t_id_seq', max(id)) FROM t`); pg.Code(err) != "22003" {
			t.Fatalf("setval beyond the range: %v", err)
		}
	}
	p.ddl(t, s, `ALTER SEQUENCE t_id_seq RESTART WITH 900000001`)
	p.wantNext(t, s, 71, 200000001)

	p.ddl(t, s, `ALTER SEQUENCE t_id_seq INCREMENT 10`)
	p.wantNext(t, s, 81, 200000011)

	// This passes on the author, so it must pass on b, which is left without values.
	p.ddl(t, s, `ALTER SEQUENCE t_id_seq MAXVALUE 1000`)
	p.renew(t, p.b)
	if _, err := p.b.Exec(t.Context(), `SELECT nextval('t_id_seq')`); pg.Code(err) != "2200H" {
		t.Fatalf("nextval without a range: %v", err)
	}
	if warnings, err := Warnings(t.Context(), p.b); err != nil || len(warnings) != 1 || !strings.Contains(warnings[0].What, "no values left") {
		t.Errorf("warnings: %v, %v", warnings, err)
	}
	p.ddl(t, s, `ALTER SEQUENCE t_id_seq NO MAXVALUE`)
	p.renew(t, p.b)
	p.wantNext(t, s, 91, 900000011)

	testpg.Must(t, schema.Uninstall(t.Context(), p.a))
	testpg.WantRows(t, p.a, `SELECT nextval('t_id_seq'), seqmin, seqstart, seqmax FROM pg_sequence`, "900000011|1|1|9223372036854775807")
}

func TestARestartSeesTheRowsThatAPolicyHides(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]string{"silently": "false", "by an error": "tenant = current_setting('app.tenant')::int"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t)
			const s = "t_id_seq"
			p.ddl(t, s, `
				CREATE TABLE t (id int GENERATED BY DEFAULT AS IDENTITY, tenant int) PARTITION BY LIST (tenant);
				CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (1500, 1);
				ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; ALTER TABLE t OWNER TO pg_monitor;
				CREATE POLICY mine ON t USING (`+policy+`)`)
			p.ddl(t, s, `ALTER SEQUENCE t_id_seq RESTART WITH 1000`)
			p.wantNext(t, s, 1501, secondInt)
		})
	}
}

func TestARestartDoesNotReadAForeignPartitionOfOtherValues(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	const s = "t_id_seq"
	p.ddl(t, s, `
		CREATE TABLE t (id serial) PARTITION BY RANGE (id); CREATE TABLE recent PARTITION OF t DEFAULT; INSERT INTO t VALUES (1500);
		CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
		CREATE FOREIGN TABLE archive PARTITION OF t FOR VALUES FROM (MINVALUE) TO (0) SERVER files OPTIONS (filename 'missing')`)
	p.ddl(t, s, `ALTER SEQUENCE t_id_seq RESTART WITH 1000`)
	p.wantNext(t, s, 1501, secondInt)
}

func TestRangesAreRenewedUntilTheTypeRunsOut(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.ddl(t, "s", `CREATE SEQUENCE s AS smallint INCREMENT 3`)
	seen, warnedAt := map[int64]bool{}, 0
	for live := 2; live > 0; {
		live = 0
		for _, db := range []*pgx.Conn{p.a, p.b} {
			p.renew(t, db)
			rows, _ := db.Query(t.Context(), `SELECT nextval('s') FROM pg_sequence, generate_series(1, greatest((seqmax - seqmin) / 24, 1)) WHERE seqrelid = 's'::regclass`)
			values, err := pgx.CollectRows(rows, pgx.RowTo[int64])
			if pg.Code(err) == "2200H" {
				continue
			}
			testpg.Must(t, err)
			live++
			for _, v := range values {
				if seen[v] || v%3 != 1 {
					t.Fatalf("%d was given twice, or is off the steps", v)
				}
				seen[v] = true
			}
			if warnings, _ := Warnings(t.Context(), db); len(warnings) > 0 && warnedAt == 0 {
				warnedAt = len(seen)
			}
		}
	}
	if all := 32767 / 3; len(seen) < all*3/4 || warnedAt == 0 || warnedAt > len(seen)*9/10 {
		t.Errorf("used %d of %d values, with a warning after %d", len(seen), all, warnedAt)
	}
}

func TestASpareServesWithoutAMajority(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.ddl(t, "s", `CREATE SEQUENCE s AS smallint`)
	testpg.Exec(t, p.a, `SELECT setval('s', 5000)`)
	p.renew(t, p.a)
	p.wantNext(t, "s", 5001, 8192)
	testpg.Exec(t, p.a, `SELECT setval('s', 8000)`)
	_, err := Renew(t.Context(), p.a, func(context.Context, []Need) ([]Grant, error) { return nil, errors.New("no majority") })
	if err == nil {
		t.Error("the failure to reserve was not reported")
	}
	p.wantNext(t, "s", 14335, 8193)
}

func TestRenewalPassesOverASequenceInUse(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.ddl(t, "s", `CREATE SEQUENCE s AS smallint`)
	application := testpg.Connect(t, pg.DSN(p.a.Config().ConnString()))
	testpg.Exec(t, application, `BEGIN; SELECT setval('s', 7000)`)
	p.renew(t, p.a)
	testpg.WantRows(t, application, `SELECT nextval('s')`, "7001")
	testpg.Exec(t, application, `COMMIT`)
	p.renew(t, p.a)
	testpg.WantRows(t, application, `SELECT nextval('s')`, "14335")
}

func TestRenewalGoesOnBesideASequenceThatDDLHolds(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.ddl(t, "s", `CREATE SEQUENCE s AS smallint`)
	p.ddl(t, "t_id_seq", `CREATE TABLE t (id serial)`)
	testpg.Exec(t, p.a, `SELECT setval('s', 7000)`)
	testpg.Exec(t, testpg.Connect(t, pg.DSN(p.a.Config().ConnString())), `BEGIN; TRUNCATE t RESTART IDENTITY`)
	p.renew(t, p.a)
	p.wantNext(t, "s", 14335, 8192)
}

func TestANodeWithoutARangeDoesNotCycle(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.ddl(t, "s", `CREATE SEQUENCE s`)
	for _, c := range []struct{ change, cycles string }{{"CACHE 1", "t"}, {"NO CYCLE", "f"}} {
		p.ddl(t, "s", `ALTER SEQUENCE s MAXVALUE 999999 CYCLE`)
		p.ddl(t, "s", `ALTER SEQUENCE s `+c.change)
		p.renew(t, p.b)
		if _, err := p.b.Exec(t.Context(), `SELECT nextval('s')`); pg.Code(err) != "2200H" {
			t.Fatalf("nextval without a range: %v", err)
		}
		p.ddl(t, "s", `ALTER SEQUENCE s NO MAXVALUE`)
		p.renew(t, p.b)
		testpg.WantRows(t, p.b, `SELECT seqcycle FROM pg_sequence WHERE seqrelid = 's'::regclass AND nextval('s') > 999999`, c.cycles)
	}
	p.ddl(t, "s", `ALTER SEQUENCE s MAXVALUE 999999 CYCLE`)
	testpg.Must(t, schema.Uninstall(t.Context(), p.b))
	testpg.WantRows(t, p.b, `SELECT seqcycle FROM pg_sequence`, "t")
}

func TestAFirstRangePastTheEndIsNotDealtAgain(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.ddl(t, "s", `CREATE SEQUENCE s MAXVALUE 3`)
	p.ddl(t, "s", `ALTER SEQUENCE s NO MAXVALUE`)
	p.renew(t, p.b)
	testpg.WantRows(t, p.a, `SELECT range_max FROM mm.sequences`, "4")
	p.wantNext(t, "s", 1, 5)
}

func TestRaisingTheStartRewindsNoOtherNode(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.ddl(t, "s", `CREATE SEQUENCE s AS integer`)
	p.wantNext(t, "s", 1, secondInt)
	p.ddl(t, "s", `ALTER SEQUENCE s MINVALUE 5000 START 5000 RESTART 5000`)
	p.wantNext(t, "s", 5000, secondInt+1)
	p.ddl(t, "s", `ALTER SEQUENCE s RESTART`)
	p.wantNext(t, "s", 5000, secondInt)
}

func TestALocalSequenceOnAReplicatedTableIsAWarning(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	testpg.Exec(t, p.a, `CREATE TABLE t (id serial); CREATE SEQUENCE unused; SELECT mm.adopt('t')`)
	if warnings, err := Warnings(t.Context(), p.a); err != nil || len(warnings) != 1 || !strings.Contains(warnings[0].What, "t_id_seq numbers the rows") {
		t.Errorf("warnings: %v, %v", warnings, err)
	}
}

func TestAJoinerGetsARangeOfItsOwn(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	testpg.Must(t, SetNodes(t.Context(), p.a, []ident.NodeID{1}))
	testpg.Exec(t, p.a, `CREATE SEQUENCE s AS smallint; SELECT setval('s', 766); CREATE SEQUENCE not_copied`)
	testpg.Exec(t, p.b, `CREATE SEQUENCE s AS smallint MAXVALUE 8765`)
	donor := testpg.Connect(t, pg.DSN(p.a.Config().ConnString()))
	testpg.Exec(t, donor, `SET search_path = pg_catalog`)
	for range 2 {
		testpg.Must(t, AdoptAll(t.Context(), p.a))
		testpg.Must(t, Inherit(t.Context(), p.b, donor))
		p.renew(t, p.b)
	}
	testpg.WantRows(t, p.a, `SELECT last_value, is_called FROM s`, "766|t")
	p.wantNext(t, "s", 767, 8766)
}

func TestAReusedRangeIsTakenFromBeyondItsRows(t *testing.T) {
	t.Parallel()
	const table = `CREATE TABLE t (id smallint DEFAULT nextval('s'))`
	// Until app.error is empty, reading the table fails with that code. The index has it read as its owner.
	const failing = table + `; CREATE FUNCTION same(smallint) RETURNS smallint IMMUTABLE LANGUAGE sql RETURN $1; CREATE INDEX ON t (same(id));
		CREATE FUNCTION allowed() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
			IF current_setting('app.error') <> '' THEN RAISE USING ERRCODE = current_setting('app.error'); END IF;
			RETURN true;
		END $$;
		CREATE POLICY tenant ON t USING (allowed());
		ALTER TABLE t OWNER TO pg_monitor, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`
	for name, c := range map[string]struct {
		step                int64
		table, code         string
		full, fails, unseen bool
	}{
		"ascending":     {step: 1, table: table},
		"descending":    {step: -1, table: table},
		"all used":      {step: 1, table: table, full: true},
		"unreadable":    {step: 1, table: failing, code: "42501", unseen: true},
		"canceled":      {step: 1, table: failing, code: "57014", fails: true},
		"out of memory": {step: 1, table: failing, code: "53200", fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.ddl(t, "s", fmt.Sprintf(`CREATE SEQUENCE s AS smallint INCREMENT %d; %s`, c.step, c.table))
			testpg.Exec(t, p.a, `SELECT setval('s', CASE WHEN $1::int > 0 THEN range_max ELSE range_min END) FROM mm.sequences`, c.step)
			var used int64
			var unstored []Grant // as raft does, it gives a grant again until that is stored
			reserve := func(ctx context.Context, needs []Need) (_ []Grant, err error) {
				if len(needs) == 0 || len(unstored) == 0 || unstored[0].High <= needs[0].Frontier {
					if unstored, err = p.reserve(ctx, needs); len(unstored) == 0 {
						return nil, err
					}
				}
				if unstored[0].Reused = true; used == 0 {
					if used = unstored[0].Low + 100; c.full {
						used = unstored[0].High - 2
					}
					testpg.Exec(t, p.a, `INSERT INTO t VALUES ($1)`, c.step*used)
				}
				return unstored, err
			}
			testpg.Exec(t, p.a, `SELECT set_config('app.error', $1, false)`, c.code)
			round, err := Renew(t.Context(), p.a, reserve)
			if (err != nil) != c.fails || strings.Contains(fmt.Sprint(round.Unchecked), "of sequence s,") != c.unseen {
				t.Fatalf("the first round: %v, %v", round, err)
			}
			testpg.Exec(t, p.a, `SET app.error = ''`)
			_, err = Renew(t.Context(), p.a, reserve)
			testpg.Must(t, err)
			if next := c.step * testpg.Value[int64](t, p.a, `SELECT nextval('s')`); !c.unseen && (next <= used || next > used+4) {
				t.Errorf("it goes on at %d, after a row at %d", next, used)
			}
		})
	}
}

func TestASequenceThatCyclesTakesAllOfAReusedRange(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.ddl(t, "s", `CREATE SEQUENCE s AS smallint CYCLE; CREATE TABLE t (id smallint DEFAULT nextval('s'))`)
	testpg.Exec(t, p.a, `INSERT INTO t SELECT generate_series(1, 32767); SELECT setval('s', range_max) FROM mm.sequences`)
	var first Grant
	_, err := Renew(t.Context(), p.a, func(ctx context.Context, needs []Need) ([]Grant, error) {
		grants, err := p.reserve(ctx, needs)
		grants[0].Reused = true
		first = grants[0]
		return grants, err
	})
	testpg.Must(t, err)
	if next := testpg.Value[int64](t, p.a, `SELECT nextval('s')`); next < first.Low || next > first.Low+2 {
		t.Errorf("it goes on at %d, in a range from %d", next, first.Low)
	}
}
