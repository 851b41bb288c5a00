package apply_test

import (
	"strings"
	"testing"

	"pgmm/apply"
	"pgmm/conflict"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/testpg"
)

// Each table takes another path: fast, compared by PostgreSQL, netted, a bag, and through its owner.
const shapes = `
	CREATE FUNCTION positive(int) RETURNS bool IMMUTABLE LANGUAGE sql RETURN $1 > 0;
	CREATE TABLE plain (id int PRIMARY KEY, u int UNIQUE, v text);
	CREATE TABLE loose (id numeric PRIMARY KEY, u int UNIQUE, v text);
	CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, u int UNIQUE DEFERRABLE, v text);
	CREATE TABLE bag (id int, u int, v text);
	CREATE TABLE coded (id int PRIMARY KEY CHECK (positive(id)), u int UNIQUE, v text)`

var (
	keyedShapes = []string{"plain", "loose", "deferred", "coded"}
	allShapes   = append([]string{"bag"}, keyedShapes...)
)

func (r *rig) execOnEach(node int, tables []string, sql string) {
	r.t.Helper()
	for _, table := range tables {
		r.exec(node, strings.ReplaceAll(sql, "$t", table))
	}
}

func TestEveryKindOfChangeArrives(t *testing.T) {
	r := newRig(t, 2, shapes)
	for _, sql := range []string{
		`INSERT INTO $t SELECT i, i, E'a "b",\\ \t\n' || i FROM generate_series(1, 100) i; INSERT INTO $t VALUES (101, NULL, '')`,
		`UPDATE $t SET v = NULL WHERE id < 5; UPDATE $t SET v = v WHERE id = 9; DELETE FROM $t WHERE id > 90; UPDATE $t SET id = 200 WHERE id = 50`,
		`UPDATE $t SET u = 0 WHERE id = 1; UPDATE $t SET u = 1 WHERE id = 2; UPDATE $t SET u = 2 WHERE id = 1`,
		`INSERT INTO $t VALUES (300); TRUNCATE $t; INSERT INTO $t VALUES (1, 1), (2, 2); DELETE FROM $t WHERE id = 2`,
	} {
		r.execOnEach(0, allShapes, sql)
		r.deliver(0, 1)
		r.wantEqual(allShapes...)
	}
	r.wantEverywhere(`SELECT count(*) FROM mm.conflicts`, "0")
}

func TestLargeTransactionsArriveInParts(t *testing.T) {
	r := newRig(t, 2, shapes)
	r.execOnEach(0, allShapes, `INSERT INTO $t SELECT i, i, repeat('x', 1500) FROM generate_series(1, 3000) i`)
	r.exec(0, `UPDATE deferred SET id = id + 1, u = 3001 - u`)
	r.execOnEach(0, allShapes, `UPDATE $t SET v = v || 'y'; DELETE FROM $t WHERE id % 2 = 0`)
	r.exec(1, `INSERT INTO plain VALUES (2999, 0, 'later')`)
	r.settle()
	r.wantEqual(allShapes...)
	r.wantEverywhere(`SELECT v FROM plain WHERE id = 2999`, "later")
	testpg.WantRows(t, r.nodes[1].app, `SELECT count(*) FROM mm.staged`, "0")
}

func TestALargeTransactionLosesItsLastWord(t *testing.T) {
	r := newRig(t, 3, shapes)
	r.exec(0, `INSERT INTO plain VALUES (0, 0, 'old'), (-1, -1, 'old')`)
	r.settle()
	r.exec(0, `DELETE FROM plain WHERE id = 0; UPDATE plain SET v = 'first';
		INSERT INTO plain SELECT i, i, repeat('x', 1500) FROM generate_series(1, 4000) i;
		INSERT INTO plain VALUES (0, 0, 'last'); UPDATE plain SET v = 'last' WHERE id = -1`)
	r.exec(1, `UPDATE plain SET v = 'later'`)
	r.deliver(0, 1)
	const lost = `SELECT loser_row ->> 'v', winner_row ->> 'v' FROM mm.conflict_log`
	testpg.WantRows(t, r.nodes[1].app, lost, "last|later", "last|later")
	r.deliver(1, 2) // which has seen no conflict itself
	testpg.WantRows(t, r.nodes[2].app, lost+` WHERE seen_by = 2`, "last|later", "last|later")
	r.settle()
	r.wantEverywhere(lost, "last|later", "last|later")
}

func TestBatchKeepsEachRowsOwnVersion(t *testing.T) {
	r := newRig(t, 3, shapes)
	r.execOnEach(0, keyedShapes, `INSERT INTO $t VALUES (1, 1, 'early')`)
	r.execOnEach(1, keyedShapes, `INSERT INTO $t VALUES (1, 1, 'between'), (2, 2, 'between')`)
	r.execOnEach(0, keyedShapes, `INSERT INTO $t VALUES (2, 2, 'late')`)
	r.settle()
	for _, table := range keyedShapes {
		r.wantEverywhere(`SELECT id, v FROM `+table+` ORDER BY 1`, "1|between", "2|late")
		r.wantEverywhere(`SELECT kind, loser_row ->> 'v' FROM mm.conflicts WHERE table_name = '`+table+`' ORDER BY 2`,
			"insert_insert|between", "insert_insert|early")
	}
}

func TestClashEvictsTheLesserRow(t *testing.T) {
	r := newRig(t, 3, shapes)
	r.execOnEach(0, keyedShapes, `INSERT INTO $t VALUES (1, 7, 'lesser')`)
	r.execOnEach(1, keyedShapes, `INSERT INTO $t VALUES (2, 7, 'greater')`)
	r.deliver(0, 2)
	r.deliver(1, 2)
	r.execOnEach(1, keyedShapes, `UPDATE $t SET u = 8`)
	r.settle()
	for _, table := range keyedShapes {
		r.wantEverywhere(`SELECT id, u FROM `+table, "2|8")
		r.wantEverywhere(`SELECT kind, loser_row ->> 'v' FROM mm.conflicts WHERE table_name = '`+table+`'`, "unique|lesser")
	}
}

func TestKeysAreEqualWhenPostgreSQLSaysSo(t *testing.T) {
	r := newRig(t, 2, shapes)
	r.exec(0, `INSERT INTO loose VALUES (1.0, 1), (2.0, 2)`)
	r.exec(1, `INSERT INTO loose VALUES (1.00, 3), (2.00, 4); DELETE FROM loose WHERE id = 2`)
	r.settle()
	r.wantEverywhere(`SELECT id::text, u FROM loose`, "1.00|3")
}

func TestCountersAddUp(t *testing.T) {
	r := newRig(t, 3, `CREATE TABLE c (id int PRIMARY KEY, n int NOT NULL, m numeric NOT NULL, v text)`)
	for i := range r.nodes {
		r.exec(i, `UPDATE mm.tables SET counters = '{n,m}'; SELECT mm.adopt('c')`)
	}
	r.exec(0, `INSERT INTO c VALUES (1, 86, 0.5)`)
	r.deliver(0, 1)
	r.exec(0, `UPDATE c SET n = n + 10, m = m + 0.25`)
	r.exec(1, `UPDATE c SET n = n + 5, m = m - 1, v = 'later'`)
	r.deliver(1, 2)
	r.settle()
	r.wantEverywhere(`SELECT n, m::text, v FROM c`, "101|-0.25|later")
}

func TestRowUnderATombstoneIsSwept(t *testing.T) {
	r := newRig(t, 2, shapes)
	// As if the delete had been applied while the insert was still committing.
	r.exec(1, `INSERT INTO plain VALUES (1), (2)`)
	r.exec(1, `INSERT INTO mm.tombstones SELECT 'plain'::regclass, 0, key, now() + shift, 1, true
		FROM (VALUES ('(1)', interval '0'), ('(2)', interval '-1 hour')) t(key, shift)`)
	r.deliver(0, 1)
	testpg.WantRows(t, r.nodes[1].app, `SELECT id FROM plain`, "2")
}

// A copy files all tombstones of a hashed key where every lookup reads them.
func TestATombstoneOfAnEarlierKeyIsPassedOver(t *testing.T) {
	r := newRig(t, 2, `CREATE TABLE t (id numeric PRIMARY KEY)`)
	r.exec(0, `INSERT INTO t VALUES (1), (2)`)
	r.exec(1, `INSERT INTO mm.tombstones SELECT 't'::regclass, 0, unnest('{"(1,2)","(2.0)"}'::text[]), now(), 2`)
	r.deliver(0, 1)
	testpg.WantRows(t, r.nodes[1].app, `TABLE t`, "1")
}

func TestInsertUnderADeferrableKeySeesTheDeleteThatItWaitedFor(t *testing.T) {
	r := newRig(t, 2, shapes)
	r.exec(0, `INSERT INTO deferred VALUES (1, 1, 'earliest')`)
	r.exec(1, `INSERT INTO deferred VALUES (1, 2, 'later')`)
	r.exec(1, `BEGIN; DELETE FROM deferred`)
	w, _ := r.start(0, 1)
	testpg.Eventually(t, "the worker waits long for the delete", func() bool {
		return testpg.Value[bool](t, r.nodes[0].app, `
			SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'transactionid' AND now() - waitstart BETWEEN '330 ms' AND '500 ms')`)
	})
	r.exec(1, `COMMIT`)
	r.catchUp(0, w)
	r.deliver(1, 0)
	r.wantEverywhere(`SELECT count(*) FROM deferred`, "0")
}

func TestMissCancelsItsRowOrExpires(t *testing.T) {
	r := newRig(t, 3, shapes)
	r.exec(0, `INSERT INTO bag VALUES (1), (2)`)
	r.deliver(0, 1)
	r.exec(1, `DELETE FROM bag`)
	r.exec(0, `DELETE FROM bag WHERE id = 2`)
	r.deliver(1, 2)
	r.exec(0, `INSERT INTO bag VALUES (2)`)
	r.eachLink(func(from, to int) { r.start(from, to) })
	testpg.Eventually(t, "the miss expires", func() bool {
		return testpg.Value[bool](t, r.nodes[2].app, `SELECT EXISTS (SELECT FROM mm.doubts) AND NOT EXISTS (SELECT FROM mm.misses)`)
	})
	r.wantEverywhere(`SELECT id FROM bag`, "2")
}

// On its author's node, the local delete takes the row that is inserted meanwhile.
func TestAMissThatExpiresBeforeAnEqualRowComesLeavesADoubt(t *testing.T) {
	r := newRig(t, 3, `CREATE TABLE bag (v int); INSERT INTO bag VALUES (1), (2); CREATE TABLE gate (id int PRIMARY KEY)`)
	r.exec(1, `DELETE FROM bag WHERE v = 2`)
	r.exec(0, `DELETE FROM bag`)
	deleted := testpg.Value[string](t, r.nodes[0].app, `SELECT clock_timestamp()::text`)
	testpg.Eventually(t, "heartbeats follow the delete", func() bool {
		return testpg.Value[bool](t, r.nodes[0].app, `SELECT EXISTS (SELECT FROM mm.heartbeats WHERE passed_at > '`+deleted+`'::timestamptz + '1 s')`)
	})
	r.exec(0, `INSERT INTO gate VALUES (1); INSERT INTO bag VALUES (1)`)
	r.exec(1, `DELETE FROM bag`)
	testpg.Exec(t, testpg.Connect(t, r.nodes[1].dsn), `BEGIN; LOCK gate IN SHARE MODE`)
	r.start(0, 1)
	r.start(2, 1) // a miss is given up after a heartbeat, and the gate holds up the author's
	testpg.Eventually(t, "the misses expire", func() bool {
		return testpg.Value[bool](t, r.nodes[1].app, `SELECT count(*) = 2 FROM mm.conflict_log`)
	})
	testpg.WantRows(t, r.nodes[1].app, `SELECT row_text FROM mm.doubts`, "(1)")
}

func TestARowWithoutAKeyKeepsItsVersionWhenColumnsAreAdded(t *testing.T) {
	r := newRig(t, 3, `CREATE TABLE bag (v int)`)
	r.exec(0, `INSERT INTO bag VALUES (0)`) // while this is written, the other two gather in one batch
	r.exec(0, `INSERT INTO bag VALUES (1)`)
	r.exec(1, `TRUNCATE bag`)
	r.exec(0, `INSERT INTO bag VALUES (2)`)
	r.deliver(0, 2)
	r.exec(2, `SET LOCAL mm.local_ddl = on; ALTER TABLE bag ADD a int, ADD z int DEFAULT 7;
		INSERT INTO mm.added_columns VALUES ('bag'::regclass, 2, NULL), ('bag'::regclass, 3, '7')`)
	r.deliver(1, 2)
	testpg.WantRows(t, r.nodes[2].app, `TABLE bag`, "2|NULL|7")
}

func TestAClashIsSoughtWithAnIndexsConditionInItsOrder(t *testing.T) {
	r := newRig(t, 2, `CREATE TABLE t (id int PRIMARY KEY, email text, doc jsonb);
		CREATE UNIQUE INDEX ON t (email) WHERE jsonb_typeof(doc -> 'n') = 'number' AND (doc -> 'n')::int > 0`)
	r.exec(1, `INSERT INTO t VALUES (1, 'x', '{"n": 1}')`)
	r.exec(0, `INSERT INTO t VALUES (2, 'x', '{"n": 1}'), (3, 'y', '{"n": "text"}')`)
	r.settle()
	r.wantEverywhere(`SELECT id FROM t ORDER BY id`, "2", "3")
}

func TestARowThatIsTruncatedAwayClashesWithNone(t *testing.T) {
	r := newRig(t, 2, `CREATE TABLE t (id int PRIMARY KEY, u text UNIQUE)`)
	r.exec(0, `INSERT INTO t VALUES (1, 'a'); TRUNCATE t; INSERT INTO t VALUES (1, 'b')`)
	r.exec(1, `INSERT INTO t VALUES (2, 'a')`)
	r.settle()
	r.wantEverywhere(`TABLE t ORDER BY id`, "1|b", "2|a")
}

func TestAMissAmongObjectNamesPutsTheTableInDoubt(t *testing.T) {
	r := newRig(t, 2, `CREATE TABLE gone (); CREATE TABLE names (rel regclass); INSERT INTO names VALUES ('gone'); DROP TABLE gone`)
	r.exec(0, `DELETE FROM names`)
	r.eachLink(func(from, to int) { r.start(from, to) })
	testpg.Eventually(t, "the table is in doubt", func() bool {
		return testpg.Value[bool](t, r.nodes[1].app, `SELECT EXISTS (SELECT FROM mm.doubts WHERE row_text IS NULL)`)
	})
}

func TestARecountRemovesAllTheSurplus(t *testing.T) {
	r := newRig(t, 1, shapes)
	r.exec(0, `INSERT INTO bag SELECT 1 FROM generate_series(1, 2500)`)
	session, err := apply.OpenSession(t.Context(), r.nodes[0].dsn, journal.OwnOrigin(r.cluster, 1, "recount"))
	testpg.Must(t, err)
	defer session.Close()
	testpg.Must(t, session.Transact(t.Context(), func(tx *apply.Tx) error {
		return tx.TrimRows(t.Context(), ident.Table{Schema: "public", Name: "bag"}, map[string]int{"(1,,)": 2})
	}))
	r.wantEverywhere(`SELECT count(*) FROM bag`, "2")
}

func TestStuckTransactionIsNamedSkippedAndRetried(t *testing.T) {
	r := newRig(t, 2, shapes)
	r.exec(1, `SET mm.local_ddl = on; ALTER TABLE plain ADD CONSTRAINT small CHECK (u < 50)`)
	r.exec(0, `INSERT INTO plain VALUES (1, 1)`)
	r.exec(0, `INSERT INTO plain VALUES (2, 2, 'old'), (3, 99, 'old'), (4, 4, 'old')`)
	r.exec(0, `UPDATE plain SET v = 'new' WHERE id = 2`)
	w, _ := r.start(0, 1)
	testpg.Eventually(t, "the link stalls", func() bool { return w.Status().State == apply.Stalled })
	for _, want := range []string{"public.plain", "(id)=(3)", `"small"`, "mmctl skip"} {
		if got := w.Status().Problem.Error(); !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
	testpg.Must(t, w.Skip(t.Context()))
	r.catchUp(0, w)
	local := r.nodes[1]
	testpg.WantRows(t, local.app, `SELECT id, v FROM plain ORDER BY 1`, "1|NULL", "2|new")

	id := journal.XID(testpg.Value[uint64](t, local.app, `SELECT xid FROM mm.skipped`))
	origin := journal.Origin{Name: "retry", Node: 1, Kind: conflict.Sync}
	if err := apply.RetrySkipped(t.Context(), local.dsn, origin, id); err == nil {
		t.Fatal("the retry passed the CHECK")
	}
	r.exec(1, `ALTER TABLE plain DROP CONSTRAINT small`)
	testpg.Must(t, apply.RetrySkipped(t.Context(), local.dsn, origin, id))
	r.wantEqual("plain")
}

func TestRelayHandsOnWhatANodeMissed(t *testing.T) {
	r := newRig(t, 3, shapes)
	r.exec(0, `INSERT INTO bag VALUES (0)`)
	r.deliver(0, 2)
	r.exec(0, `INSERT INTO bag SELECT i, i, repeat('x', 1500) FROM generate_series(1, 6000) i`)
	r.exec(0, `DELETE FROM bag WHERE id = 5`)
	r.deliver(0, 1)
	for range 2 {
		testpg.Must(t, apply.Relay(t.Context(), apply.RelayConfig{
			Local: r.nodes[2].dsn, Survivor: r.nodes[1].dsn, Node: 1, Origin: journal.Origin{Name: "relay", Node: 2, Kind: conflict.Sync},
		}))
		r.wantEqual("bag")
	}
}

func TestSlotThatWasMadeAgainStopsTheLink(t *testing.T) {
	r := newRig(t, 2, shapes)
	slot := r.config(0, 1).Link.Name()
	r.exec(0, `SELECT pg_drop_replication_slot('`+slot+`')`)
	r.exec(0, `INSERT INTO plain VALUES (1)`)
	r.exec(0, `SELECT pg_create_logical_replication_slot('`+slot+`', 'pgoutput')`)
	w, _ := r.start(0, 1)
	testpg.Eventually(t, "the gap is reported", func() bool {
		p := w.Status().Problem
		return p != nil && strings.Contains(p.What, "made again")
	})
}

func TestNeighbouringTombstonesEachKeepTheirKey(t *testing.T) {
	r := newRig(t, 3, `CREATE TABLE numbers (id int PRIMARY KEY); CREATE TABLE words (id text PRIMARY KEY)`)
	const rows = `
		INSERT INTO numbers SELECT generate_series(-20, 320);
		INSERT INTO words SELECT a || b FROM unnest('{"",x,"a b",ü}'::text[]) a, unnest('{1,2,01,02,"\"",é1,1é,1è,",",",,"}'::text[]) b;`
	r.exec(2, rows)
	r.exec(0, rows)
	r.deliver(0, 1)
	r.exec(0, `DELETE FROM numbers WHERE id % 50 <> 7; DELETE FROM words WHERE id NOT LIKE '%02'`)
	r.exec(0, `DELETE FROM numbers WHERE id = 57`)
	r.deliver(0, 1)
	testpg.WantRows(t, r.nodes[1].app, `SELECT count(*) < 15 FROM mm.tombstones WHERE rel = 'numbers'::regclass`, "t")

	// These are earlier than the deletes. Then come some that no tombstone names.
	r.deliver(2, 1)
	r.exec(2, `INSERT INTO numbers VALUES (321); INSERT INTO words VALUES ('x03')`)
	r.settle()
	r.wantEverywhere(`SELECT id FROM numbers ORDER BY 1`, "7", "107", "157", "207", "257", "307", "321")
	r.wantEverywhere(`SELECT id FROM words ORDER BY id COLLATE "C"`, "02", "a b02", "x02", "x03", "ü02")
}

func TestKeysThatBeginAlikeStayApart(t *testing.T) {
	r := newRig(t, 2, `CREATE TABLE long (id text PRIMARY KEY, n int); CREATE TABLE pair (a int, b int, n int, PRIMARY KEY (a, b))`)
	r.exec(0, `INSERT INTO long SELECT repeat('k', width) || i, 0 FROM unnest('{6,7,254,300}'::int[]) width, generate_series(8, 11) i;
		INSERT INTO pair SELECT a, b, 0 FROM generate_series(1, 3) a, generate_series(9, 11) b`)
	for range 2 {
		r.execOnEach(0, []string{"long", "pair"}, `UPDATE $t SET n = n + 1; UPDATE $t SET n = n * 3`)
		r.deliver(0, 1)
		r.wantEqual("long", "pair")
	}
	testpg.WantRows(t, r.nodes[1].app, `SELECT count(*), min(n), max(n) FROM long`, "16|12|12")
}
