package apply_test

import (
	"context"
	"fmt"
	"testing"

	"pgmm/internal/testpg"
)

// Each writer holds a row ahead of the worker while it waits for one behind.
func TestABulkUpdateGetsPastWritersThatNeverRest(t *testing.T) {
	const writers = 8
	for name, c := range map[string]struct {
		rows         int
		ahead, other string
	}{
		"whole":         {20_000, `UPDATE first SET n = n + 1 WHERE id = high`, ``},
		"in parts":      {100_000, `PERFORM FROM first WHERE id = high FOR UPDATE`, ``},
		"in two tables": {100_000, `UPDATE second SET n = n + 1 WHERE id = high`, `UPDATE second SET note = 'bulk'`},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2, fmt.Sprintf(`
				CREATE TABLE first (id int PRIMARY KEY, n int, note text); INSERT INTO first SELECT generate_series(1, %d), 0;
				CREATE TABLE second (LIKE first INCLUDING ALL); INSERT INTO second TABLE first; CREATE TABLE done ()`, c.rows))
			r.exec(0, `UPDATE first SET note = 'bulk'; `+c.other+`; INSERT INTO done DEFAULT VALUES`)
			ended := make(chan error, writers)
			for i := range writers {
				conn := testpg.Connect(t, r.nodes[1].dsn)
				testpg.Exec(t, conn, `SET deadlock_timeout = '1h'; SET synchronous_commit = off`)
				t.Cleanup(background(func(ctx context.Context) {
					_, err := conn.Exec(ctx, fmt.Sprintf(`DO $$ DECLARE low int := 1 + %d; high int := %d - low; BEGIN
						WHILE NOT EXISTS (TABLE done) LOOP
							%s; PERFORM pg_sleep(0.005); UPDATE first SET n = n + 1 WHERE id = low; COMMIT;
						END LOOP;
					END $$`, i, c.rows, c.ahead))
					ended <- err
				}))
			}
			testpg.Eventually(t, "all to write", func() bool {
				return testpg.Value[int](t, r.nodes[1].app, `SELECT count(*) FROM first WHERE id <= $1 AND n > 0`, writers) == writers
			})
			r.deliver(0, 1)
			for range writers {
				testpg.Must(t, <-ended)
			}
			r.deliver(1, 0)
			r.wantEqual("first", "second")
		})
	}
}
