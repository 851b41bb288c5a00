package apply

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
	"pgmm/internal/schema"
	"pgmm/internal/testpg"
)

// A link would get the same result from smaller batches, so this gives the applier one attempt.
func TestAThoroughAttemptSettlesClashesWithinItsBatch(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ constraint, rows string }{
		"unique":    {"UNIQUE (a, b)", "1,1,1 2,1,1 3,1, 4,1,"},
		"deferred":  {"UNIQUE (a, b) DEFERRABLE INITIALLY DEFERRED", "1,1,1 2,1,1 3,1, 4,1,"},
		"nulls":     {"UNIQUE NULLS NOT DISTINCT (a, b)", "1,1, 2,1, 3,,1 4,2,"},
		"exclusion": {"EXCLUDE USING gist (int4range(a, b) WITH &&)", "1,1,3 2,2,5 3,5,7 4,7,9"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app, open := loneNode(t, `CREATE TABLE t (id int PRIMARY KEY, a int, b int, `+c.constraint+`)`)
			a := &applier{session: open("test"), author: 2, source: conflict.Streamed, effort: effort{care: thorough}}
			_, err := a.attempt(t.Context(), insertsOf(c.rows))
			testpg.Must(t, err)
			testpg.WantRows(t, app, `SELECT id FROM t ORDER BY id`, "2", "3", "4")
		})
	}
}

// loneNode is a node without peers. open connects under a new origin.
func loneNode(t *testing.T, tables string) (app *pgx.Conn, open func(purpose string) *Session) {
	t.Helper()
	dsn := testpg.DatabaseOn(t, testpg.Server(t))
	app = testpg.Connect(t, dsn)
	testpg.Exec(t, app, tables)
	conn, err := pg.Connect(t.Context(), dsn, "test", nil)
	testpg.Must(t, err)
	defer pg.Close(conn)
	cluster := ident.ClusterID(strings.ToLower(rand.Text()[:16]))
	testpg.Must(t, schema.Install(t.Context(), conn, schema.Identity{Cluster: cluster, Node: 1}))
	testpg.Must(t, schema.AdoptAll(t.Context(), conn))
	return app, func(purpose string) *Session {
		session, err := OpenSession(t.Context(), dsn, journal.OwnOrigin(cluster, 1, purpose))
		testpg.Must(t, err)
		t.Cleanup(session.Close)
		return session
	}
}

// insertsOf makes a transaction of each word, whose values have commas between them. An empty one is NULL.
func insertsOf(rows string) (batch []*change.Txn) {
	relation := &change.Relation{Table: ident.Table{Schema: "public", Name: "t"}, Columns: []string{"id", "a", "b"}}
	at, position := ident.TimestampOf(time.Now()), ident.LSN(0)
	for word := range strings.FieldsSeq(rows) {
		row := mapped(strings.Split(word, ","), func(value string) []byte { return append([]byte(nil), value...) })
		at, position = at+1, position+2
		batch = append(batch, &change.Txn{
			CommittedAt: at, Commit: position - 1, End: position,
			Changes: []change.Change{{Op: change.Insert, Relation: relation, New: row}},
		})
	}
	return batch
}
