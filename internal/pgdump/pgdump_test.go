package pgdump

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
	"pgmm/internal/testpg"
)

func TestSecretsStayOffTheCommandLine(t *testing.T) {
	for dsn, password := range map[pg.DSN]string{
		`postgres://al%40ice:s3cr%2Fet@db:5433/my%20app?sslmode=disable`:               "s3cr/et",
		`postgresql://db:5433/my%20app?user=al%40ice&password=s3cr%26et`:               "s3cr&et",
		`host=db port=5433 user=al@ice password = 's3cr\'e t' dbname='my app'`:         "s3cr'e t",
		`password=s3cret host=db port=5433 user=al@ice dbname='my app' sslpassword=s3`: "s3cret",
	} {
		conn, err := newConnection(dsn)
		testpg.Must(t, err)
		if conn.file != "" {
			info, err := os.Stat(conn.file)
			testpg.Must(t, err)
			testpg.Must(t, os.Remove(conn.file))
			if info.Mode().Perm() != 0o600 {
				t.Errorf("the service file has mode %v", info.Mode())
			}
		}
		if strings.Contains(conn.dbname, "s3") || !slices.Contains(conn.env, "PGPASSWORD="+password) {
			t.Errorf("%s: got argument %q and environment %q", dsn.Reveal(), conn.dbname, conn.env)
		}
		got, err := pgconn.ParseConfig(conn.dbname)
		testpg.Must(t, err)
		if got.Host != "db" || got.Port != 5433 || got.User != "al@ice" || got.Database != "my app" {
			t.Errorf("%s became %q", dsn.Reveal(), conn.dbname)
		}
	}
}

func TestFindSaysWhatToInstall(t *testing.T) {
	_, err := Find(t.Context(), Folders(), 99)
	if err == nil || !strings.Contains(problem.From(err).Fix, "postgresql-client-99") {
		t.Fatalf("got %v", err)
	}
}

func TestForServerLeavesUsersTextAlone(t *testing.T) {
	const body = "SET client_encoding = 'UTF8';\nCOMMENT ON TABLE t IS '\n\\restrict other\nSET transaction_timeout = 0;\n';\n"
	script := "\\restrict k3y\nSET statement_timeout = 0;\nSET transaction_timeout = 0;\n" + body + "\\unrestrict k3y\n"
	if got, want := forServer(script, 15), "\nSET statement_timeout = 0;\n"+body+"\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOfSeveralHostsTheStandbyIsPassedOver(t *testing.T) {
	standby, primary := testpg.Server(t), testpg.Server(t)
	testpg.Exec(t, testpg.Connect(t, primary.DSN("postgres")), `CREATE TABLE only_on_the_primary ()`)
	testpg.Exec(t, testpg.Connect(t, standby.DSN("postgres")), `ALTER ROLE CURRENT_USER PASSWORD `+pg.Literal(primary.Password))
	testpg.Must(t, os.WriteFile(filepath.Join(standby.DataDir(), "standby.signal"), nil, 0o666)) //nolint:gosec // the server may run as another user
	standby.Password = primary.Password
	testpg.Must(t, standby.Restart(t.Context()))
	both := pg.DSN(strings.Replace(primary.DSN("postgres").Reveal(), "@", fmt.Sprintf("@127.0.0.1:%d,", standby.Port), 1))

	conn, err := pg.ConnectToInspect(t.Context(), both, "test")
	testpg.Must(t, err)
	defer pg.Close(conn)
	testpg.WantRows(t, conn, `SELECT pg_is_in_recovery()`, "f")

	tool, err := Find(t.Context(), []string{primary.Bin}, primary.Major)
	testpg.Must(t, err)
	archive, err := tool.Dump(t.Context(), both)
	testpg.Must(t, err)
	script, err := archive.SQL(t.Context(), archive.Entries, Omit{}, primary.Major)
	testpg.Must(t, err)
	if !strings.Contains(script, "only_on_the_primary") {
		t.Errorf("the dump is of the standby:\n%s", script)
	}

	testpg.Must(t, primary.Stop())
	if _, err := pg.ConnectToInspect(t.Context(), both, "test"); !strings.Contains(fmt.Sprint(err), fmt.Sprint(primary.Port)) {
		t.Errorf("with the primary down: got %v, want its error", err)
	}
}

func TestNewerToolCopiesAlteredColumns(t *testing.T) {
	older, newer, err := localpg.FindTwo(t.Context())
	testpg.Must(t, err)
	source := testpg.DatabaseOn(t, testpg.ServerWith(t, localpg.Options{Install: older}))
	target := testpg.Connect(t, testpg.DatabaseOn(t, testpg.ServerWith(t, localpg.Options{Install: newer})))
	const comment = "\nALTER TABLE ONLY public.t ALTER COLUMN a SET (pg_attver=1);\n"
	testpg.Exec(t, testpg.Connect(t, source), `
		CREATE TABLE t (a int, "b ""c""" int); COMMENT ON TABLE t IS '`+comment+`';
		ALTER TABLE t ALTER "b ""c""" SET (n_distinct = 5); ALTER TABLE t ALTER a TYPE bigint, ALTER "b ""c""" TYPE text`)

	tool, err := Find(t.Context(), []string{newer.Bin}, older.Major)
	testpg.Must(t, err)
	archive, err := tool.Dump(t.Context(), source)
	testpg.Must(t, err)
	script, err := archive.SQL(t.Context(), archive.Entries, Omit{}, newer.Major)
	testpg.Must(t, err)
	testpg.Exec(t, target, script)
	testpg.WantRows(t, target, `SELECT o FROM pg_attribute, unnest(attoptions) o WHERE attrelid = 'public.t'::regclass`, "n_distinct=5")
	testpg.WantRows(t, target, `SELECT obj_description('public.t'::regclass)`, comment)
}
