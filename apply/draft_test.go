package apply_test

import (
	"fmt"
	"testing"

	"pgmm/internal/testpg"
)

const draftTables = `
	CREATE TABLE items (id int PRIMARY KEY, n int NOT NULL, note text);
	CREATE TABLE sums (id int PRIMARY KEY, n bigint NOT NULL, note text);
	CREATE TABLE log (n int, note text);
	INSERT INTO items SELECT generate_series(-2000, 2000), 0;
	INSERT INTO sums SELECT generate_series(0, 9), 0`

func (r *rig) makeCounter(node int, table string) {
	r.t.Helper()
	r.exec(node, fmt.Sprintf(`UPDATE mm.tables SET counters = '{n}' WHERE rel = '%s'::regclass; SELECT mm.adopt('%[1]s')`, table))
}

// All but the first of these batches are drafted, and their memory is used several times.
func TestBacklogOfManyBatchesMeetsLocalWrites(t *testing.T) {
	r := newRig(t, 2, draftTables)
	r.makeCounter(0, "sums")
	r.makeCounter(1, "sums")
	r.exec(1, `UPDATE items SET note = 'earlier' WHERE id % 100 = 1`)
	r.exec(0, `DO $$ BEGIN FOR i IN 1..4000 LOOP
		UPDATE items SET n = i, note = CASE WHEN i % 3 > 0 THEN repeat(i::text, 1000) END WHERE id = i - 2000;
		UPDATE sums SET n = n + CASE WHEN i = 3000 THEN 2 ^ 61 ELSE 1 END::bigint WHERE id = i % 10;
		INSERT INTO log VALUES (i, CASE WHEN i % 2 = 0 THEN repeat(i::text, 3000) WHEN i % 4 = 1 THEN '' END);
		COMMIT;
	END LOOP; END $$`)
	r.exec(1, `UPDATE items SET n = -1, note = 'later' WHERE id % 100 = 2; UPDATE sums SET n = n + 5`)
	r.settle()
	r.wantEqual("items", "sums", "log")
	r.wantEverywhere(`SELECT count(*) FILTER (WHERE n = id + 2000), count(*) FILTER (WHERE note = 'later'), count(*) FILTER (WHERE note = 'earlier') FROM items`, "3981|20|0")
	r.wantEverywhere(`SELECT sum(n) - (2 ^ 61)::bigint FROM sums`, "4049")
	r.wantEverywhere(`SELECT count(*), count(note), count(*) FILTER (WHERE note = '') FROM log`, "4000|3000|1000")
	r.wantEverywhere(`SELECT count(*) FROM mm.conflicts`, "40")
}

// Of the drafted batch's tables, sums has changed, items is unknown, and only log is as the draft took it.
func TestADraftServesOnlyForTheTablesThatItKnew(t *testing.T) {
	r := newRig(t, 2, draftTables)
	w, _ := r.start(0, 1)
	r.exec(0, `UPDATE sums SET note = 'known'`)
	r.catchUp(0, w)

	unlock := r.lockOnTarget("log")
	r.exec(0, `INSERT INTO log VALUES (1, repeat('x', 2000000))`)
	r.awaitOnSource("the worker waits", `EXISTS (SELECT FROM pg_locks WHERE locktype = 'relation' AND NOT granted)`)
	r.exec(0, `
		UPDATE sums SET n = n + 1 WHERE id = 1; UPDATE items SET n = 7 WHERE id = 1; INSERT INTO log VALUES (2);
		INSERT INTO sums VALUES (10, 0, repeat('x', 5000000))`)
	end := testpg.Value[string](t, r.nodes[0].app, `SELECT pg_current_wal_flush_lsn()::text`)
	r.awaitOnSource("the next batch is sent", `EXISTS (SELECT FROM pg_stat_replication WHERE sent_lsn >= '`+end+`')`)
	r.exec(1, `SET mm.local_ddl = on; ALTER TABLE sums DROP n, ADD n bigint NOT NULL DEFAULT 0`) // now behind note
	r.makeCounter(1, "sums")
	r.exec(1, `UPDATE sums SET n = n + 10 WHERE id = 1`)
	const worker = `SELECT pid FROM pg_stat_activity WHERE application_name = 'pgmm apply' AND datname = current_database()`
	before := testpg.Rows(t, r.nodes[1].app, worker)
	unlock()
	r.catchUp(0, w)
	testpg.WantRows(t, r.nodes[1].app, worker, before...) // after a failure it would have connected again
	testpg.WantRows(t, r.nodes[1].app, `SELECT n FROM sums WHERE id = 1`, "11")
	r.wantEqual("items", "log")
}

func TestDenseKeysLeaveTheRestOfTheirRange(t *testing.T) {
	r := newRig(t, 2, draftTables)
	r.exec(1, `DO $$ BEGIN
		EXECUTE format('ALTER DATABASE %1$I SET temp_file_limit = 0; ALTER DATABASE %1$I SET work_mem = 64', current_database());
	END $$`)
	r.exec(1, `UPDATE items SET note = 'earlier' WHERE id IN (-2000, 1, 2)`)
	r.exec(0, `UPDATE items SET n = id WHERE id <= 0 AND id % 3 <> 0; DELETE FROM items WHERE id > 0 AND id % 3 <> 0`)
	r.exec(1, `UPDATE items SET note = 'later' WHERE id IN (-1, -3, 3, 2000)`)
	r.settle()
	r.wantEqual("items")
	r.wantEverywhere(`SELECT count(*), count(*) FILTER (WHERE n <> 0), bool_and(n IN (0, id)) FROM items`, "2668|1333|t")
	r.wantEverywhere(`SELECT id, note FROM items WHERE note IS NOT NULL ORDER BY id`, "-3|later", "-1|later", "3|later", "2000|later")
	r.wantEverywhere(`SELECT count(*) FROM mm.conflicts`, "5")
}
