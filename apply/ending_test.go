package apply_test

import (
	"fmt"
	"strings"
	"testing"

	"pgmm/apply"
	"pgmm/internal/testpg"
)

// neighbours is more tables than one pipeline takes.
const neighbours = 210

// inEachTable repeats SQL for the tables t1 to t210, in place of %I.
func inEachTable(sql string) string {
	return fmt.Sprintf(`DO $$ BEGIN FOR i IN 1..%d LOOP EXECUTE format($sql$%s$sql$, 't' || i); END LOOP; END $$;`,
		neighbours, strings.ReplaceAll(sql, "%I", "%1$I"))
}

// All tables have the same keys, so a tombstone that is taken for another table's shows.
func TestTablesThatShareRoundTripsKeepTheirOwnTombstones(t *testing.T) {
	r := newRig(t, 2, inEachTable(`CREATE TABLE %I (id int PRIMARY KEY); INSERT INTO %I VALUES (1), (2)`))
	r.exec(0, inEachTable(`DELETE FROM %I WHERE id = 1; INSERT INTO %I VALUES (3), (4)`)+`
		INSERT INTO t7 SELECT generate_series(5, 100); INSERT INTO t8 SELECT generate_series(5, 100); INSERT INTO t9 SELECT generate_series(5, 100)`)
	r.exec(1, `
		INSERT INTO t5 VALUES (3); INSERT INTO t8 VALUES (50); INSERT INTO t205 VALUES (4);
		DELETE FROM t5 WHERE id = 3; DELETE FROM t8 WHERE id = 50; DELETE FROM t205 WHERE id = 4`)
	r.exec(1, `TRUNCATE t9`)
	r.deliver(0, 1)
	target := r.nodes[1].app
	for table, want := range map[string]string{"t1": "3|9", "t5": "2|6", "t7": "99|5049", "t8": "98|4999", "t9": "0|0", "t205": "2|5", "t210": "3|9"} {
		testpg.WantRows(t, target, `SELECT count(*), coalesce(sum(id), 0) FROM `+table, want)
	}
	// The truncation stands for that of t9. The peer has not had this node's heartbeats, so none is pruned.
	testpg.WantRows(t, target, `SELECT count(DISTINCT rel) FROM mm.tombstones WHERE key = '(1)' AND node_id = 1`, fmt.Sprint(neighbours-1))
}

// The server counts rows that were inserted and rolled back too, which shows each attempt.
func TestOnlyTheFirstInsertThatLosesInATableRepeatsItsBatch(t *testing.T) {
	t.Parallel()
	for name, local := range map[string]string{
		"to a row":       `INSERT INTO contested VALUES (%d)`,
		"to a tombstone": `INSERT INTO contested VALUES (%d); DELETE FROM contested`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2, `CREATE TABLE items (id int PRIMARY KEY); CREATE TABLE contested (id int PRIMARY KEY)`)
			w, stop := r.start(0, 1)
			app := testpg.Connect(t, r.nodes[1].dsn)
			for id := range 2 {
				// The worker waits for the table, so the local write is the later one and yet comes first.
				testpg.Exec(t, app, `BEGIN; SELECT FROM mm.tables FOR NO KEY UPDATE`)
				r.exec(0, fmt.Sprintf(`INSERT INTO items VALUES (%d); INSERT INTO contested VALUES (%[1]d)`, id))
				r.exec(1, fmt.Sprintf(local, id))
				testpg.Exec(t, app, `COMMIT`)
				r.catchUp(0, w)
			}
			stop()
			testpg.WantRows(t, app, `SELECT count(*) FROM mm.conflicts`, "2")
			r.wantAtMost(3, "n_tup_ins", "n_live_tup = 2")
		})
	}
}

func TestAnInsertThatFailsAmongOthersNamesItsTable(t *testing.T) {
	r := newRig(t, 2, `CREATE TABLE first (id int PRIMARY KEY); CREATE TABLE items (id int PRIMARY KEY, n int); CREATE TABLE last (id int PRIMARY KEY)`)
	r.exec(1, `SET mm.local_ddl = on; ALTER TABLE items ALTER n SET NOT NULL`)
	r.exec(0, `INSERT INTO first VALUES (1); INSERT INTO items VALUES (2); INSERT INTO last VALUES (3)`)
	w, _ := r.start(0, 1)
	testpg.Eventually(t, "the link stalls", func() bool { return w.Status().State == apply.Stalled })
	if got, want := w.Status().Problem.What, "on table public.items, key (id)=(2)"; !strings.Contains(got, want) {
		t.Errorf("%q lacks %q", got, want)
	}
	r.exec(1, `ALTER TABLE items ALTER n DROP NOT NULL`)
	r.catchUp(0, w)
	r.wantEqual("first", "items", "last")
}
