package apply

import (
	"fmt"
	"strings"
	"testing"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/schema"
	"pgmm/internal/testpg"
)

func TestPreparedStatementsStayWithinTheirBudget(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ statements, length, most int }{
		"many": {preparedLimit + 10, 0, preparedLimit},
		"long": {20, preparedBytesLimit / 8, 8},
	} {
		t.Run(name, func(t *testing.T) {
			conn := testpg.Connect(t, testpg.Database(t))
			testpg.Must(t, schema.Install(t.Context(), conn, schema.Identity{Cluster: "c", Node: 1}))
			r, err := NewReader(t.Context(), conn)
			testpg.Must(t, err)
			for i := range 2 * c.statements { // the second time, their names stand for others
				var got string
				want := fmt.Sprint(i % c.statements)
				s := statement{"SELECT '" + want + "'" + strings.Repeat(" ", c.length), 1}
				testpg.Must(t, r.run(t.Context(), &catalog.Table{Direct: true}, s, r.newParams(0), func(values [][]byte) error {
					got = string(values[0])
					return nil
				}))
				if got != want {
					t.Fatalf("statement %s returned %s", want, got)
				}
			}
			if held := testpg.Value[int](t, conn, `SELECT count(*) FROM pg_prepared_statements WHERE name LIKE 'mm\_%'`); held == 0 || held > c.most {
				t.Errorf("the server holds %d statements, want 1 to %d", held, c.most)
			}
		})
	}
}

func TestALargeTransactionKnowsAnOriginThatIsMadeMeanwhile(t *testing.T) {
	t.Parallel()
	app, open := loneNode(t, `CREATE TABLE t (id int PRIMARY KEY, a int, b int); CREATE TABLE decided (id numeric PRIMARY KEY)`)
	txns := insertsOf("1,1,1 1,2,2")
	earlier, later := txns[0], txns[1]
	decided := &change.Relation{Table: ident.Table{Schema: "public", Name: "decided"}, Columns: []string{"id"}}
	firstPart := &change.Txn{
		CommittedAt: earlier.CommittedAt, Commit: earlier.Commit,
		Changes: []change.Change{{Op: change.Insert, Relation: decided, New: change.Row{[]byte("1")}}},
	}
	earlier.Part = 1

	large := &applier{session: open("large"), author: 2, source: conflict.Streamed, effort: effort{care: cautious}}
	defer large.abandon(t.Context())
	testpg.Must(t, large.apply(t.Context(), []*change.Txn{firstPart}))
	retry := &applier{session: open("retry"), author: 3, source: conflict.Retried}
	testpg.Must(t, retry.apply(t.Context(), []*change.Txn{later}))
	testpg.Must(t, large.apply(t.Context(), []*change.Txn{earlier}))
	testpg.WantRows(t, app, `TABLE t`, "1|2|2")
}
