package apply_test

import (
	"context"
	"fmt"
	"testing"

	"pgmm/apply"
	"pgmm/internal/pgoutput"
	"pgmm/internal/testpg"
)

// Without keys, a change that is applied twice shows.
const logs = `CREATE TABLE first (n int, v text); CREATE TABLE second (n int, v text); CREATE TABLE padding (n int)`

// writeBacklog has node 0 write more than a worker reads ahead, in more than one
// stretch, and then into each of several WAL files.
func (r *rig) writeBacklog(table string) {
	r.t.Helper()
	spanning := testpg.Connect(r.t, r.nodes[0].dsn)
	testpg.Exec(r.t, spanning, `BEGIN; INSERT INTO `+table+` VALUES (0, 'begun early')`)
	for n := range 40 {
		r.exec(0, fmt.Sprintf(`INSERT INTO %s VALUES (%d, repeat('x', 1000000))`, table, n))
	}
	r.exec(0, `INSERT INTO padding SELECT generate_series(1, 20000)`)
	for n := range 6 {
		r.exec(0, fmt.Sprintf(`INSERT INTO %s SELECT %d, pg_switch_wal()`, table, n))
	}
	testpg.Exec(r.t, spanning, `COMMIT`)
}

func (r *rig) lockOnTarget(table string) (unlock func()) {
	r.t.Helper()
	conn := testpg.Connect(r.t, r.nodes[1].dsn)
	testpg.Exec(r.t, conn, `BEGIN; LOCK TABLE `+table)
	return func() { testpg.Exec(r.t, conn, `COMMIT`) }
}

func (r *rig) awaitOnSource(what, condition string) {
	r.t.Helper()
	r.await(0, what, "SELECT "+condition)
}

func (r *rig) await(node int, what, query string) {
	r.t.Helper()
	testpg.Eventually(r.t, what, func() bool { return testpg.Value[bool](r.t, r.nodes[node].app, query) })
}

func (r *rig) slot() string { return r.config(0, 1).Link.Name() }

func (r *rig) slotCopy() string {
	return `FROM pg_replication_slots WHERE slot_name = '` + pgoutput.CopyOf(r.slot()) + `'`
}

// wantCaughtUp also demands that a sender has taken over, and that the slot lets the WAL go.
func (r *rig) wantCaughtUp(w *apply.Worker, tables ...string) {
	r.t.Helper()
	end := testpg.Value[string](r.t, r.nodes[0].app, `SELECT pg_current_wal_lsn()::text`)
	r.catchUp(0, w)
	r.awaitOnSource("a sender confirms the backlog", fmt.Sprintf(`NOT EXISTS (SELECT %s) AND EXISTS (
		SELECT FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid WHERE slot_name = '%s' AND confirmed_flush_lsn >= '%s')`,
		r.slotCopy(), r.slot(), end))
	for _, table := range tables {
		r.wantEverywhere(`SELECT count(*), sum(n) FROM `+table, "47|795")
	}
}

func TestFetchedBacklogArrivesOnce(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(*rig){
		"undisturbed": func(*rig) {},
		"when the fetching backend is ended": func(r *rig) {
			r.exec(0, `SELECT pg_terminate_backend(active_pid) `+r.slotCopy())
		},
		"when the applying backend is ended": func(r *rig) {
			r.exec(1, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'pgmm apply'`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2, logs)
			r.writeBacklog("first")
			unlock := r.lockOnTarget("first")
			w, _ := r.start(0, 1)
			r.awaitOnSource("the copy is ahead of the slot", `EXISTS (SELECT `+r.slotCopy()+` AND confirmed_flush_lsn - 16000000 > (
				SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = '`+r.slot()+`'))`)
			disturb(r)
			unlock()
			r.wantCaughtUp(w, "first")
		})
	}
}

// A peer that sees neither a sender nor the copy may give the node up.
func TestCopyStaysUntilTheBacklogIsApplied(t *testing.T) {
	r := newRig(t, 2, logs)
	r.writeBacklog("first")
	r.exec(0, `INSERT INTO second VALUES (1)`)
	unlock := r.lockOnTarget("second")
	w, _ := r.start(0, 1)
	testpg.Eventually(t, "the link has waited long", func() bool { return w.Status().State == apply.Waiting })
	testpg.WantRows(t, r.nodes[0].app, `SELECT count(*) `+r.slotCopy(), "1")
	unlock()
	r.wantCaughtUp(w, "first")
}

func TestBacklogIsStreamedWithoutAFreeSlot(t *testing.T) {
	r := newRig(t, 2, logs)
	r.writeBacklog("first")
	r.exec(0, `SELECT pg_create_physical_replication_slot('taken_' || n)
		FROM generate_series(1, current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots)) n`)
	w, _ := r.start(0, 1)
	r.wantCaughtUp(w, "first")
}

func TestLinkThatFallsBehindFetches(t *testing.T) {
	r := newRig(t, 2, logs)
	w, _ := r.start(0, 1)
	r.catchUp(0, w)
	unlockFirst, unlockSecond := r.lockOnTarget("first"), r.lockOnTarget("second")
	r.writeBacklog("first")
	r.writeBacklog("second")
	testpg.Eventually(t, "the link has waited long", func() bool { return w.Status().State == apply.Waiting })
	unlockFirst()
	r.awaitOnSource("the backlog is fetched", `EXISTS (SELECT `+r.slotCopy()+`)`)
	unlockSecond()
	r.wantCaughtUp(w, "first", "second")
}

// A stretch ends by its number of messages, and the next resumes there.
func TestBacklogBehindEmptyWALArrivesOnce(t *testing.T) {
	r := newRig(t, 2, logs)
	for range 4 {
		r.exec(0, `SELECT pg_logical_emit_message(false, 'filler', ''), pg_switch_wal()`)
	}
	for range 5 {
		r.exec(0, `INSERT INTO second SELECT generate_series(1, 10000)`)
	}
	r.writeBacklog("first")
	w, _ := r.start(0, 1)
	r.wantCaughtUp(w, "first")
	r.wantEverywhere(`SELECT count(*), count(DISTINCT n) FROM second`, "50000|10000")
}

// Waking the WAL writer takes forty transaction ids a second.
func TestWaitingLinkLetsTheWALWriterSleep(t *testing.T) {
	r := newRig(t, 2, logs)
	r.writeBacklog("first")
	r.exec(0, `INSERT INTO second VALUES (1, repeat('x', 2000000))`)
	r.lockOnTarget("second")
	w, _ := r.start(0, 1)
	testpg.Eventually(t, "the link has waited long", func() bool { return w.Status().State == apply.Waiting })
	testpg.WantRows(t, r.nodes[1].app, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pgmm wal'`, "0")
}

// A sender that began before the large transaction would spill it, while new changes wait.
func TestSenderStartsBehindTheBacklog(t *testing.T) {
	r := newPiecesRig(t)
	r.exec(0, insertRows("first", 1, 1))
	r.exec(0, `CHECKPOINT`) // a first move of the slot gets its restart point only this far
	r.exec(0, insertRows("first", 2, 5000))
	for range 3 {
		r.exec(0, `INSERT INTO second SELECT 3, pg_switch_wal()`)
	}
	r.exec(0, `CHECKPOINT`)
	// A heartbeat that is open at a checkpoint keeps the restart point at the one before.
	r.awaitOnSource("older transactions end", `pg_snapshot_xmin(pg_current_snapshot()) > '`+
		testpg.Value[string](t, r.nodes[0].app, `SELECT pg_current_xact_id()::text`)+`'`)
	r.exec(0, `CHECKPOINT`)
	r.exec(0, insertRows("first", 4, 1))
	w, _ := r.start(0, 1)
	// Until then nothing is written, so the backlog ends with a commit that nobody waits for.
	r.awaitOnSource("a sender has begun", `EXISTS (SELECT FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid WHERE slot_name = '`+r.slot()+`')`)
	r.wantCaughtUp(w)
	r.catchUp(0, w)
	r.awaitSlotStats(`total_txns > 0`)
	testpg.WantRows(t, r.nodes[0].app, `SELECT spill_txns FROM pg_stat_replication_slots WHERE slot_name = '`+r.slot()+`'`, "0")
}

// The last stretch waits for the worker only so long, as its snapshot holds back the peer's vacuum.
func TestBlockedWorkerLetsTheFetchEnd(t *testing.T) {
	r := newRig(t, 2, logs)
	for range 3 {
		r.exec(0, `INSERT INTO second SELECT 3, pg_switch_wal()`)
	}
	for n := range 64 { // more than the worker and the sockets hold
		r.exec(0, fmt.Sprintf(`INSERT INTO first SELECT %d, repeat('x', 100000) FROM generate_series(1, 10)`, n))
	}
	unlock := r.lockOnTarget("first")
	w, _ := r.start(0, 1)
	fetcher := `EXISTS (SELECT FROM pg_stat_activity WHERE pid IN (SELECT active_pid ` + r.slotCopy() + `) AND `
	r.awaitOnSource("the fetch waits for the worker", fetcher+`wait_event = 'ClientWrite' AND clock_timestamp() > query_start + '2 s')`)
	r.awaitOnSource("the fetch ends", fetcher+`state = 'idle' AND backend_xmin IS NULL)`)
	unlock()
	r.wantCaughtUp(w)
	r.wantEverywhere(`SELECT count(*), sum(n), sum(length(v)) FROM first`, "640|20160|64000000")
}

// Node 1 is told that the peer has room for the fetch, and node 2 that it has not.
func TestHugeTransactionIsFetchedIfThePeerHasRoom(t *testing.T) {
	r := newRig(t, 3, logs)
	r.exec(0, `BEGIN;`+insertRows("first", 1, 10000))
	for range 150 { // over 2 GB of WAL are left after the first stretch
		r.exec(0, `INSERT INTO first SELECT 2, pg_switch_wal()`)
	}
	r.exec(0, `COMMIT`)
	r.exec(0, `CHECKPOINT`)
	for to, room := range map[int]int64{1: 3 << 30, 2: 2 << 30} {
		cfg := r.config(0, to)
		cfg.PeerRoom = func(context.Context) int64 { return room }
		w := apply.NewWorker(cfg)
		t.Cleanup(background(w.Run))
		r.catchUp(0, w)
		stats := `FROM pg_stat_replication_slots WHERE slot_name = '` + cfg.Link.Name() + `'`
		r.awaitOnSource("a sender has taken over", `total_txns > 0 `+stats)
		if to == 1 {
			testpg.WantRows(t, r.nodes[0].app, `SELECT total_bytes < 1000000 `+stats, "t")
		} else {
			r.awaitOnSource("a sender has delivered it", `total_bytes > 1000000 `+stats)
		}
	}
	r.wantEverywhere(`SELECT n, count(*) FROM first GROUP BY n ORDER BY n`, "1|10000", "2|150")
}

func TestFetchKeepsToALowerLimitOnTemporaryFiles(t *testing.T) {
	r := newRig(t, 2, logs)
	r.writeBacklog("first")
	for range 70 { // more than a fetch keeps in the server's memory
		r.exec(0, `INSERT INTO second VALUES (1, repeat('x', 1000000))`)
	}
	r.exec(0, `DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET temp_file_limit = 1024', current_database()); END $$`)
	w, _ := r.start(0, 1)
	r.wantCaughtUp(w, "first")
	r.awaitSlotStats(`total_txns >= 70`) // a sender has delivered them
}
