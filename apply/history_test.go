package apply_test

import (
	"strings"
	"testing"

	"pgmm/apply"
	"pgmm/internal/testpg"
)

func TestALinkResumesOnlyInTheHistoryThatItHasApplied(t *testing.T) {
	r := newRig(t, 2, `CREATE TABLE t (id int PRIMARY KEY)`)
	r.exec(0, `INSERT INTO t VALUES (1)`)
	r.deliver(0, 1)
	testpg.Must(t, apply.Prepare(t.Context(), r.config(0, 1)))

	const current = `SELECT pg_current_xact_id()::xid::text`
	source := r.nodes[0].app
	committed := testpg.Value[string](t, source, current)
	r.exec(0, `BEGIN`)
	aborted := testpg.Value[string](t, source, current)
	r.exec(0, `ROLLBACK`)
	future := testpg.Value[string](t, source, `SELECT (pg_current_xact_id()::text::bigint + 1000000000)::text`)
	for what, xid := range map[string]string{"committed at another time": committed, "rolled back": aborted, "not yet begun": future} {
		r.exec(1, `UPDATE mm.journal SET landmark_xid = '`+xid+`' WHERE landmark_xid IS NOT NULL`)
		if err := apply.Prepare(t.Context(), r.config(0, 1)); err == nil || !strings.Contains(err.Error(), "that database was restored") {
			t.Errorf("with a landmark that is %s there: %v", what, err)
		}
	}

	const older = `(SELECT xmin FROM pg_class WHERE oid = 'pg_am'::regclass)` // than commit timestamps
	r.exec(1, `UPDATE mm.journal SET landmark_xid = `+older+` WHERE landmark_xid IS NOT NULL`)
	testpg.Must(t, apply.Prepare(t.Context(), r.config(0, 1)))
}

func TestALinkGoesOnWhileLandmarksArePostponed(t *testing.T) {
	r := newRig(t, 2, `CREATE TABLE t (id int PRIMARY KEY)`)
	r.exec(1, `SET mm.local_ddl = on; ALTER TABLE mm.journal DROP landmark_xid, DROP landmark_at, DROP landmark_end`)
	r.exec(0, `INSERT INTO t VALUES (1)`)
	r.deliver(0, 1)
	r.wantEverywhere(`TABLE t`, "1")
}
