package fence

import (
	"context"
	"testing"

	"pgmm/apply"
	"pgmm/internal/admin"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/schema"
	"pgmm/internal/testpg"
)

// alone is the links of a node without peers.
type alone struct {
	Links
	db pg.DB
}

func (a alone) Barrier(ctx context.Context) (ident.LSN, error) { return apply.Barrier(ctx, a.db) }

func TestSecondBarrierIsMadeOnlyForConsequences(t *testing.T) {
	dsn := testpg.DatabaseOn(t, testpg.Server(t))
	worker, err := pg.Connect(t.Context(), dsn, "test", nil)
	testpg.Must(t, err)
	defer pg.Close(worker)
	testpg.Must(t, schema.Install(t.Context(), worker, schema.Identity{Cluster: "0123456789abcdef", Node: 1}))
	holder, err := NewHolder(t.Context(), dsn)
	testpg.Must(t, err)
	defer holder.Close()
	drain := func(unless admin.ConsequenceMark) admin.DrainReply {
		reply, err := holder.Drain(t.Context(), 1, alone{db: holder.pool}, admin.DrainRequest{Barrier: true, Unless: unless})
		testpg.Must(t, err)
		return reply
	}

	const consequence = `INSERT INTO mm.unsent (kind, payload) VALUES ('evictions', '[]')`
	for _, c := range []struct {
		before, between string
		wanted          bool
	}{
		{"", "", false},
		{"", consequence, true},
		{consequence, "", false},
		{"BEGIN;" + consequence, "COMMIT", true},
	} {
		testpg.Exec(t, worker, c.before)
		first := drain(0)
		testpg.Exec(t, worker, c.between)
		if second := drain(first.Mark); first.Barrier == 0 || (second.Barrier != 0) != c.wanted {
			t.Errorf("%+v: the barriers are %s and %s", c, first.Barrier, second.Barrier)
		}
		testpg.WantRows(t, worker, `SELECT count(*) FROM mm.unsent`, "0")
	}
	testpg.Exec(t, worker, `INSERT INTO mm.tombstones (rel, hash, key, unswept) VALUES (1, 1, '(1)', true)`)
	if mark := drain(0).Mark; mark != 0 {
		t.Errorf("a node with a tombstone to sweep has the mark %d", mark)
	}
}
