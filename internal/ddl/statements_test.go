package ddl

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
	"pgmm/internal/schema"
	"pgmm/internal/testpg"
)

func installed(t testing.TB) *pgx.Conn {
	t.Helper()
	dsn := testpg.Database(t)
	conn, err := pg.Connect(t.Context(), dsn, "test", nil)
	testpg.Must(t, err)
	defer pg.Close(conn)
	testpg.Must(t, schema.Install(t.Context(), conn, schema.Identity{Cluster: "0123456789abcdef", Node: 1}))
	return testpg.Connect(t, dsn)
}

// The server is the oracle: whatever it runs as one query must run statement by
// statement as we split it, to the same results.
func FuzzStatements(f *testing.F) {
	for _, seed := range []string{
		`1; SELECT 2;; `, `'a;''b'; SELECT 2`, `E'\';'; SELECT 'c\'; SELECT 3`, "e'a'\n'\\';'; SELECT 2", `1 AS "a;""b"; SELECT 2`,
		`$$;$$; SELECT $é$ $$; $e$ $é$`, `1 AS a$b$; SELECT 2 AS c$b$`, "1 -- ; '\n; SELECT /* /* ; */ ' */ 2 -- end", `1/**/+2-/*;*/-3; SELECT 'é;日本'`,
		`U&'\0061;' UESCAPE '\'; SELECT 2`, `1 AS begin; SELECT 2 atomic; SELECT CASE WHEN true THEN 3 END`, `'open`, `$a$ open`, `1 /* open`, `$1`, `1; "`,
	} {
		f.Add(seed)
	}
	conn := installed(f)
	testpg.Exec(f, conn, "SET default_transaction_read_only = on; SET statement_timeout = '2s'")
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return
		}
		script := "SELECT " + text
		parts := testpg.Rows(t, conn, "SELECT sql FROM mm_private.statements(convert_to($1, 'UTF8'))", script)
		results := func(queries ...string) (values []string, err error) {
			for _, query := range queries {
				read, err := conn.PgConn().Exec(t.Context(), query).ReadAll()
				if err != nil {
					return nil, err
				}
				for _, result := range read {
					values = append(values, result.CommandTag.String())
					for _, value := range slices.Concat(result.Rows...) {
						values = append(values, string(value))
					}
				}
			}
			return values, nil
		}
		want, err := results(script)
		if err != nil {
			return
		}
		whole, err := conn.PgConn().Exec(t.Context(), script).ReadAll()
		testpg.Must(t, err)
		if got, err := results(parts...); err != nil || len(parts) != len(whole) || !slices.Equal(got, want) {
			t.Fatalf("%q was split into %q, which gives %q (%v), want %q", script, parts, got, err, want)
		}
	})
}

func TestOutlines(t *testing.T) {
	conn := installed(t)
	for _, c := range []struct {
		sql, question string
		want          bool
	}{
		{"GRANT a TO b", "is_ddl(o)", false},
		{"GRANT ALL ON DATABASE d TO b", "is_ddl(o)", false},
		{"GRANT SELECT ON database TO b", "is_ddl(o)", true},
		{"CREATE USER mapping", "is_unseen(o)", true},
		{"CREATE USER MAPPING FOR a SERVER s", "is_ddl(o)", true},
		{"COMMENT ON EVENT TRIGGER e IS 'x'", "is_ddl(o)", false},
		{`ALTER TABLE t ALTER "a" TYPE numeric(8,2) USING "a"::numeric(8, 2), ALTER b TYPE float USING (b::text::double precision)`, "rewrite_repeats(4, o)", true},
		{"ALTER TABLE t ALTER a TYPE int USING a::int + f()", "rewrite_repeats(4, o)", false},
		{"ALTER TABLE t ALTER a TYPE date USING current_date", "rewrite_repeats(4, o)", false},
		{"ALTER TABLE t ALTER a TYPE date USING 'now'::date", "rewrite_repeats(4, o)", false},
		{"ALTER TABLE t ALTER a TYPE date USING a::pg_catalog.date", "rewrite_repeats(4, o)", false},
		{`ALTER TABLE t ALTER a TYPE "timestamptz" USING a::"timestamptz"`, "rewrite_repeats(4, o)", false},
		{"ALTER TABLE t ALTER a TYPE float USING t.f", "rewrite_repeats(4, o)", false},
		{"ALTER TABLE t ADD a timestamptz NOT NULL DEFAULT now()", "looks_additive(o, '{}')", true},
		{"ALTER TABLE t ALTER a DROP DEFAULT", "looks_additive(o, '{}')", true},
		{"ALTER TABLE t ALTER a SET DEFAULT f(), DROP b", "looks_additive(o, '{}')", false},
		{"ALTER TABLE t ADD a int NOT NULL", "looks_additive(o, '{}')", false},
		{"ALTER TABLE t ADD a uuid DEFAULT gen_random_uuid()", "looks_additive(o, '{}')", false},
		{"CREATE UNIQUE INDEX ON t (a)", "looks_additive(o, '{}')", false},
	} {
		got := testpg.Value[bool](t, conn, "SELECT mm_private."+c.question+" FROM mm_private.lex(convert_to($1, 'UTF8'), 0) l(s, o)", c.sql)
		if got != c.want {
			t.Errorf("%s: %s is %t", c.sql, c.question, got)
		}
	}
}
