package test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// ddlHeader opens a block of testdata/ddl. A block is one query, which must be
// additive, fenced, local or refused (with that text); or it gives these rows on every node.
var ddlHeader = regexp.MustCompile(`(?m)^-- (additive|fenced|local|refused|rows): (.*)\n`)

func startWithRoleApp(t *testing.T, schema string) *testcluster.Cluster {
	t.Helper()
	return testcluster.Start(t, testcluster.Options{
		Schema: schema,
		Prepare: func(c *testcluster.Cluster) {
			for _, n := range c.Nodes {
				n.Exec(t, "CREATE ROLE app")
			}
		},
	})
}

func TestDDLForms(t *testing.T) {
	t.Parallel()
	c := startWithRoleApp(t, "CREATE TYPE kept_pair AS (a int, b int)")
	files, err := filepath.Glob("testdata/ddl/*.sql")
	testpg.Must(t, err)
	if len(files) == 0 {
		t.Fatal("testdata/ddl is empty")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			text, err := os.ReadFile(file)
			testpg.Must(t, err)
			bodies, turn := ddlHeader.Split(string(text), -1)[1:], 0
			for i, header := range ddlHeader.FindAllStringSubmatch(string(text), -1) {
				if kind, title := header[1], header[2]; kind == "rows" {
					c.Wait(t)
					c.WantRows(t, bodies[i], strings.Split(title, " / ")...)
				} else if ddlRunBlock(t, c, c.Nodes[turn%len(c.Nodes)], kind, title, bodies[i]); kind != "refused" {
					turn++
				}
			}
			c.Converge(t)
		})
	}
	c.EqualSchemas(t)
	c.WantRows(t, "TABLE mm.conflicts")
	ddlWantNothingHeld(t, c)
}

func ddlRunBlock(t *testing.T, c *testcluster.Cluster, n *testcluster.Node, kind, title, sql string) {
	t.Helper()
	before := n.Int(t, "SELECT epoch FROM mm.epoch")
	conn := n.Connect(t)
	defer pg.Close(conn)
	_, err := conn.Exec(t.Context(), sql)
	if kind == "refused" {
		ddlWantError(t, err, "", title)
	} else if err != nil {
		t.Fatalf("%s: %s", title, ddlErrorText(err))
	}
	got := n.Rows(t, `SELECT CASE bool_or(fenced) WHEN true THEN 'fenced' WHEN false THEN 'additive' ELSE 'local' END
		FROM mm.ddl_log WHERE epoch > $1`, before)[0]
	if got != strings.Replace(kind, "refused", "local", 1) {
		t.Errorf("%s: it was %s, want %s", title, got, kind)
	}
	for _, peer := range c.Nodes {
		peer.AwaitRows(t, "SELECT epoch FROM mm.epoch", n.Rows(t, "SELECT epoch FROM mm.epoch")...)
	}
}

func ddlErrorText(err error) string {
	var failed *pgconn.PgError
	if errors.As(err, &failed) {
		return strings.Join([]string{failed.Error(), failed.Detail, failed.Hint, failed.Where}, "\n")
	}
	return fmt.Sprint(err)
}

// ddlWantError wants an error with this text, and this SQLSTATE unless that is empty.
func ddlWantError(t *testing.T, err error, code, text string) {
	t.Helper()
	var failed *pgconn.PgError
	if !errors.As(err, &failed) || code != "" && failed.Code != code || !strings.Contains(failed.Message+failed.Detail+failed.Hint, text) {
		t.Fatalf("want an error %s with %q, got: %s", code, text, ddlErrorText(err))
	}
}

// ddlWantNothingHeld waits until no node has a fence, and each can take the turn.
func ddlWantNothingHeld(t *testing.T, c *testcluster.Cluster) {
	t.Helper()
	for _, n := range c.Nodes {
		n.AwaitRows(t, `SELECT (SELECT count(*) FROM mm.held), (SELECT count(*) FROM pg_locks JOIN pg_stat_activity a USING (pid)
			WHERE application_name = 'pgmm fence' AND datname = current_database() AND locktype = 'advisory')`, "0|0")
		n.Session(t, "BEGIN; CREATE TYPE the_turn_is_free AS (); ROLLBACK")
	}
}

func TestDDLWithoutAFenceWhileALinkIsPaused(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: "CREATE TABLE t (id int PRIMARY KEY, n int)"})
	a, b := c.Nodes[0], c.Nodes[1]

	t.Run("a column named like a constraint costs no row", func(t *testing.T) {
		a.Pause(t)
		b.Exec(t, "INSERT INTO t VALUES (1, 0)")
		a.Exec(t, "ALTER TABLE t ADD exclude boolean DEFAULT false")
		b.AwaitRows(t, "SELECT count(*) FROM mm.ddl_log", "1")
		a.Resume(t)
		c.Converge(t)
		c.WantRows(t, "TABLE t", "1|0|f")
	})

	t.Run("a delete that races with a truncation is counted again in the new shape", func(t *testing.T) {
		a.Exec(t, "CREATE TABLE bag (v int); INSERT INTO bag VALUES (1)")
		c.Wait(t)
		b.Pause(t)
		a.Exec(t, "TRUNCATE bag; INSERT INTO bag VALUES (1)")
		b.Exec(t, "DELETE FROM bag")
		b.Exec(t, "ALTER TABLE bag ADD c int DEFAULT 7, ADD d text")
		a.AwaitRows(t, "SELECT count(*) FROM bag", "0")
		b.Resume(t)
		c.Wait(t)
		b.AwaitRows(t, "SELECT count(*) FROM bag", "0")
	})

	t.Run("our triggers come back on after local DDL, and the table is verified", func(t *testing.T) {
		a.Exec(t, "CREATE TABLE restored (id int PRIMARY KEY); CREATE TABLE repacked (id int PRIMARY KEY)")
		a.Session(t, `SET mm.local_ddl = on; ALTER TABLE restored DISABLE TRIGGER ALL; ALTER TABLE restored ENABLE TRIGGER ALL;
			CREATE TRIGGER repack_trigger BEFORE UPDATE ON repacked FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
			DROP TRIGGER repack_trigger ON repacked`)
		a.AwaitRows(t, "SELECT tgenabled::text FROM pg_trigger WHERE tgrelid = 'restored'::regclass ORDER BY tgname", "O", "R", "A", "A")
		a.AwaitRows(t, "SELECT table_name FROM mm.table_status WHERE equal_at IS NOT NULL AND table_name LIKE 're%' ORDER BY 1", "repacked", "restored")
	})

	t.Run("a local rewrite that beats a change is found out", func(t *testing.T) {
		a.Pause(t)
		b.Exec(t, "UPDATE t SET n = 1")
		a.Session(t, "SET mm.local_ddl = on; ALTER TABLE t ALTER n TYPE int USING n + 0")
		a.Resume(t)
		awaitStatusText(t, b, "public.t differs")
		a.Ctl(t, "repair", "--yes")
	})
}

func TestMoneyIsConvertedAsItsAuthorCountsIt(t *testing.T) {
	t.Parallel()
	locales, err := os.MkdirTemp("", "pgmm-locales") // the server's account cannot enter t.TempDir
	testpg.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(locales) })
	testpg.Must(t, os.Chmod(locales, 0o755)) //nolint:gosec // nothing in it is secret
	if output, err := exec.CommandContext(t.Context(), "localedef", "-i", "ja_JP", "-f", "UTF-8", filepath.Join(locales, "ja_JP.UTF-8")).CombinedOutput(); err != nil {
		t.Fatalf("localedef: %v: %s", err, output)
	}
	yen := testcluster.NodeOptions{Postgres: localpg.Options{Env: []string{"LOCPATH=" + locales}}}
	c := testcluster.Start(t, testcluster.Options{Each: []testcluster.NodeOptions{yen, yen}, Schema: `
		CREATE TABLE t (id int PRIMARY KEY, price numeric); INSERT INTO t VALUES (1, 100);
		CREATE TABLE back (id int PRIMARY KEY, price money); INSERT INTO back VALUES (1, 1)`})
	c.Nodes[0].Session(t, "SET lc_monetary = 'ja_JP.UTF-8'; ALTER TABLE t ALTER price TYPE money; ALTER TABLE back ALTER price TYPE numeric")
	c.Converge(t)
	c.WantRows(t, "SELECT t.price::text, back.price::text FROM t, back", "$1.00|100")
}
