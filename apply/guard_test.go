package apply_test

import (
	"fmt"
	"testing"

	"pgmm/internal/testpg"
)

// Statistics say that the table is empty, and its keys are too far apart to be read as a range.
func newScatteredRig(t *testing.T, keyType, keyOfN string) *rig {
	t.Helper()
	return newRig(t, 2, fmt.Sprintf(`
		CREATE TABLE items (id %s PRIMARY KEY, n int, v int, note text) WITH (autovacuum_enabled = off);
		ANALYZE items;
		INSERT INTO items SELECT %s, n, 0 FROM generate_series(1, 8000) n`, keyType, keyOfN))
}

func TestScatteredKeysMeetLocalWrites(t *testing.T) {
	t.Parallel()
	for keyType, keyOfN := range map[string]string{"smallint": "(n - 4000) * 8", "bigint": "(n - 4000) * 2e15", "uuid": "md5(n::text)::uuid"} {
		t.Run(keyType, func(t *testing.T) {
			r := newScatteredRig(t, keyType, keyOfN)
			r.exec(1, `UPDATE items SET note = 'earlier' WHERE n IN (4, 5, 6)`)
			r.exec(0, `UPDATE items SET v = n WHERE n % 4 = 0; DELETE FROM items WHERE n % 4 = 1`)
			r.exec(1, `UPDATE items SET note = 'later' WHERE n IN (8, 9)`)
			r.settle()
			r.wantEqual("items")
			r.wantEverywhere(`SELECT count(*), count(*) FILTER (WHERE v <> 0), bool_and(v IN (0, n)) FROM items`, "6001|1999|t")
			r.wantEverywhere(`SELECT n, v, note FROM items WHERE note IS NOT NULL ORDER BY n`, "6|0|earlier", "8|0|later", "9|0|later")
			r.wantEverywhere(`SELECT count(*) FROM mm.conflicts`, "4")
		})
	}
}

// The server counts rows that were written and rolled back too, which shows each attempt.
func TestFirstConflictInAQuietTableRepeatsABatchOnlyIfARowIsGone(t *testing.T) {
	t.Parallel()
	const change, remove = "UPDATE items SET note = 'earlier'", "DELETE FROM items"
	for name, c := range map[string]struct{ local, remote, want, conflicts, written string }{
		"updates":                 {change, "UPDATE items SET v = v + 1", "8000|8000|0", "2", "8002"},
		"deletes":                 {change, remove, "0|0|0", "2", "8002"},
		"updates of deleted rows": {remove, "UPDATE items SET v = v + 1", "8000|8000|0", "2", "8000"},
		"deletes of deleted rows": {remove, remove, "0|0|0", "0", "9999"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newScatteredRig(t, "integer", "n * 8")
			w, _ := r.start(0, 1)
			r.exec(1, c.local+` WHERE n IN (2, 3)`)
			// The first proves the table quiet, the next two rely on that, and the last does not.
			for quarter := range 4 {
				r.exec(0, fmt.Sprintf(`%s WHERE n %% 4 = %d`, c.remote, quarter))
				r.catchUp(0, w)
			}
			testpg.WantRows(t, r.nodes[1].app, `SELECT count(*), count(*) FILTER (WHERE v = 1), count(note) FROM items`, c.want)
			testpg.WantRows(t, r.nodes[1].app, `SELECT count(*) FROM mm.conflicts`, c.conflicts)
			testpg.Eventually(t, c.written+" rows are counted", func() bool {
				return testpg.Value[string](t, r.nodes[1].app, `SELECT (n_tup_upd + n_tup_del)::text FROM pg_stat_user_tables WHERE relname = 'items'`) == c.written
			})
		})
	}
}

// Many keys ask first whether the table has any tombstone at all.
func TestManyInsertsLoseToALaterTruncation(t *testing.T) {
	r := newRig(t, 2, draftTables)
	r.exec(0, `INSERT INTO items SELECT generate_series(3001, 3100), 0`)
	r.exec(1, `TRUNCATE items`)
	r.deliver(0, 1)
	testpg.WantRows(t, r.nodes[1].app, `SELECT count(*) FROM items WHERE id > 3000`, "0")
}

// The first table's count falls short, in the pipeline that prepares the second's statement.
func TestAConflictBeforeANewStatementDoesNotStall(t *testing.T) {
	r := newRig(t, 2, `
		CREATE TABLE items (id int PRIMARY KEY, v int); INSERT INTO items SELECT generate_series(1, 3000), 0;
		CREATE TABLE other (id int PRIMARY KEY, v int); INSERT INTO other VALUES (1, 0)`)
	w, _ := r.start(0, 1)
	r.exec(0, `UPDATE items SET v = 1`)
	r.catchUp(0, w)
	streamingSince := w.Status().Since
	r.exec(1, `UPDATE items SET v = 9 WHERE id = 7`)
	r.exec(0, `UPDATE items SET v = 2; UPDATE other SET v = 2`)
	r.catchUp(0, w)
	if status := w.Status(); !status.Since.Equal(streamingSince) {
		t.Error("the link stalled")
	}
	r.wantEqual("items", "other")
}

// While the worker waits for the row, a local transaction that committed earlier gives it another key.
// Newer minor releases notice that by themselves; 17.6 does not.
func TestARowThatMovesDuringTheWaitIsNotWritten(t *testing.T) {
	t.Parallel()
	for name, index := range map[string]string{"found by key": "", "found by place": "CREATE INDEX ON t (b);"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2, `CREATE TABLE t (a int, b int, v int, PRIMARY KEY (a, b));`+index+`INSERT INTO t VALUES (1, 1, 0)`)
			commit := r.commitSlowly(1, `UPDATE t SET b = 2`)
			r.exec(0, `UPDATE t SET v = 9`)
			w, _ := r.start(0, 1)
			testpg.Eventually(t, "the worker has waited for a while", func() bool {
				return testpg.Value[bool](t, r.nodes[1].app, `
					SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid' AND query_start < now() - interval '0.4 s'`)
			})
			commit()
			r.catchUp(0, w)
			testpg.WantRows(t, r.nodes[1].app, `TABLE t ORDER BY b`, "1|1|9", "1|2|0")
		})
	}
}

// The rows that conflict lie in a late part, whose statement only counts what it writes.
func TestFirstConflictInALargeTransactionDoesNotRepeatIt(t *testing.T) {
	t.Parallel()
	const rows = 60_000
	for name, c := range map[string]struct{ setup, change, later, want string }{
		"updates":  {"", "UPDATE items SET v = v + 1", "DELETE FROM items WHERE id = 50003", "59999|59998|1"},
		"counters": {"UPDATE mm.tables SET counters = '{v}'; SELECT mm.adopt('items')", "UPDATE items SET v = v + 1, pad = pad || '.'", "", "60000|60000|1"},
		"deletes":  {"", "DELETE FROM items", "", "1|0|1"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2, fmt.Sprintf(`
				CREATE TABLE items (id int PRIMARY KEY, v int NOT NULL, note text, pad text) WITH (autovacuum_enabled = off);
				INSERT INTO items SELECT id, 0, NULL, repeat('x', 400) FROM generate_series(1, %d) id`, rows))
			for i := range r.nodes {
				r.exec(i, c.setup)
			}
			r.exec(1, `UPDATE items SET note = 'earlier' WHERE id = 50001`)
			r.exec(0, c.change)
			r.exec(1, `UPDATE items SET note = 'later' WHERE id = 50002;`+c.later)
			r.settle()
			r.wantEqual("items")
			r.wantEverywhere(`SELECT count(*), count(*) FILTER (WHERE v = 1), count(note) FROM items`, c.want)
			r.wantEverywhere(`SELECT count(*) FROM mm.conflicts WHERE key ->> 'id' NOT IN ('50001', '50002', '50003')`, "0")
			r.wantEverywhere(`SELECT loser_row ->> 'note' FROM mm.conflicts WHERE key ->> 'id' = '50001'`, "earlier")
			written := 0
			testpg.Eventually(t, "the server has counted the rows", func() bool {
				written = testpg.Value[int](t, r.nodes[1].app, `SELECT n_tup_upd + n_tup_del FROM pg_stat_user_tables WHERE relname = 'items'`)
				return written >= rows
			})
			if written > rows+3 {
				t.Errorf("%d rows were written for %d changes", written, rows)
			}
			if name == "deletes" {
				testpg.WantRows(t, r.nodes[1].app, `SELECT `+buriedKeys+` FROM mm.tombstones WHERE NOT unswept`, fmt.Sprint(rows-1))
			}
		})
	}
}

// A count cannot tell the row that was gone from those that the late part deleted.
func TestALargeDeleteStartsAgainIfARowIsGone(t *testing.T) {
	r := newRig(t, 2, `
		CREATE TABLE items (id int PRIMARY KEY, pad text) WITH (autovacuum_enabled = off);
		INSERT INTO items SELECT id, repeat('x', 400) FROM generate_series(1, 60000) id`)
	r.exec(1, `DELETE FROM items WHERE id = 50001`)
	r.exec(0, `DELETE FROM items`)
	r.exec(1, `UPDATE items SET pad = 'later' WHERE id = 50002`)
	r.settle()
	r.wantEverywhere(`TABLE items`, "50002|later")
	testpg.WantRows(t, r.nodes[1].app, `SELECT `+buriedKeys+` FROM mm.tombstones WHERE node_id = 1`, "59999")
	r.wantAtMost(120_000, "n_tup_del", "n_tup_del > 100000")
}
