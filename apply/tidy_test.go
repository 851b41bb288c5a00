package apply_test

import (
	"fmt"
	"testing"

	"pgmm/internal/testpg"
)

// buriedKeys counts the keys in rows of mm.tombstones.
const buriedKeys = `sum(1 + coalesce(length(tails), 0) / 2)`

func (r *rig) awaitOwnHeartbeat(node int) {
	r.t.Helper()
	n := r.nodes[node]
	now := testpg.Value[string](r.t, n.app, `SELECT clock_timestamp()::text`)
	testpg.Eventually(r.t, "the node's heartbeat has passed", func() bool {
		return testpg.Value[bool](r.t, n.app, `SELECT count(*) > 0 FROM mm.heartbeats WHERE node_id = $1 AND passed_at > $2::text::timestamptz`, n.id, now)
	})
}

func TestARowThatWasCommittingUnderADeleteIsSwept(t *testing.T) {
	r := newRig(t, 2, `CREATE TABLE items (id int PRIMARY KEY)`)
	r.awaitOwnHeartbeat(1)
	commit := r.commitSlowly(1, `INSERT INTO items VALUES (1), (2)`)
	r.exec(0, `INSERT INTO items VALUES (1); DELETE FROM items`)
	r.deliver(0, 1)
	commit()
	r.deliver(0, 1)
	testpg.WantRows(t, r.nodes[1].app, `TABLE items`, "2")
}

func TestDeletesThatTheHeartbeatHasPassedAreNotSwept(t *testing.T) {
	r := newRig(t, 2, `CREATE TABLE items (id int PRIMARY KEY)`)
	r.exec(0, `INSERT INTO items SELECT generate_series(1, 300); DELETE FROM items WHERE id > 1`)
	r.awaitOwnHeartbeat(1)
	r.deliver(0, 1)
	r.wantAtMost(299, "idx_scan", "n_tup_ins = 1")
	testpg.WantRows(t, r.nodes[1].app, `SELECT `+buriedKeys+`, bool_or(unswept) FROM mm.tombstones`, "299|f")
}

// Statistics say that all tombstones are unswept, and each is of another table.
func TestASweepReadsOnlyUnsweptTombstones(t *testing.T) {
	r := newRig(t, 2, `CREATE TABLE items (id int PRIMARY KEY)`)
	const bury = `
		INSERT INTO mm.tombstones SELECT %s, mm_private.key_hash(key), key, now(), 1, %s FROM generate_series(1, 5000) n, format('(%%s)', n) key;`
	r.exec(1, `INSERT INTO items VALUES (1)`)
	r.exec(1, fmt.Sprintf(bury, "n", "true")+`ANALYZE mm.tombstones; DELETE FROM mm.tombstones;`+fmt.Sprintf(bury, "'items'::regclass", "n = 1"))
	r.deliver(0, 1)
	r.wantAtMost(100, `SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 'tombstones_rel_hash_idx'`, "n_tup_del = 1")
}
