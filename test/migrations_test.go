package test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// The history in testdata/migrations is written in the styles of several tools.
// goose runs each file on the next node, while applications write on all.
func TestMigrationHistoryUnderWrites(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Schema: `
		CREATE TABLE users (id bigserial PRIMARY KEY, email varchar(100) NOT NULL, visits int);
		CREATE TABLE orders (id serial PRIMARY KEY, user_id bigint NOT NULL REFERENCES users, total int);
		INSERT INTO users (email) SELECT 'user' || n || '@example.com' FROM generate_series(1, 20) n`})
	var tools []*goose.Provider
	for _, n := range c.Nodes {
		db := stdlib.OpenDB(*n.Connect(t).Config())
		t.Cleanup(func() { testpg.Must(t, db.Close()) })
		tool, err := goose.NewProvider(goose.DialectPostgres, db, os.DirFS("testdata/migrations"))
		testpg.Must(t, err)
		tools = append(tools, tool)
	}
	load := startFenceLoad(t, c.Nodes, func(random *rand.Rand) string {
		return fmt.Sprintf("UPDATE users SET visits = %d WHERE id = %d; INSERT INTO orders (user_id, total) VALUES (%[2]d, %[1]d)",
			random.IntN(100), 1+random.IntN(20))
	})
	applied := 0
	for ; ; applied++ {
		load.flow(t)
		_, err := tools[applied%len(tools)].UpByOne(t.Context())
		if errors.Is(err, goose.ErrNoNextVersion) {
			break
		} else if err != nil {
			t.Fatalf("%v\n%s", err, ddlErrorText(err))
		}
		// The tool reads its own table before any DDL, so the next node has to have it.
		c.Nodes[(applied+1)%len(c.Nodes)].AwaitRows(t, "SELECT max(version_id) FROM goose_db_version", fmt.Sprint(applied+1))
	}

	// Drivers such as JDBC send every statement through the extended protocol.
	conn := c.Nodes[0].Connect(t).PgConn()
	for _, sql := range []string{"ALTER TABLE orders ADD note text", "BEGIN", "ALTER TABLE orders ADD rank int DEFAULT 0", "ALTER TABLE orders ALTER rank SET NOT NULL;", "COMMIT"} {
		testpg.Must(t, conn.ExecParams(t.Context(), sql, nil, nil, nil, nil).Read().Err)
	}
	load.flow(t)
	load.stop()
	t.Logf("%d transactions committed, %d got 40001", load.committed.Load(), load.retried.Load())
	if files := len(tools[0].ListSources()); applied != files {
		t.Errorf("goose applied %d of %d files", applied, files)
	}
	c.Converge(t)
	c.EqualSchemas(t)
	c.WantRows(t, `SELECT count(*), count(DISTINCT "publicId"), count(rank) FROM orders`, fmt.Sprintf("%d|%[1]d|%[1]d", load.committed.Load()))
}
