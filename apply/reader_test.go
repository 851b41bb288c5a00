package apply

import (
	"fmt"
	"strings"
	"testing"

	"pgmm/internal/catalog"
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
