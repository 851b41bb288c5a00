package doctor

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"pgmm/internal/testpg"
)

func TestNotesNameWhatBehavesDifferently(t *testing.T) {
	server, dsn := testpg.Shared(t), testpg.Database(t)
	db := testpg.Connect(t, dsn)
	if clean := Examine(t.Context(), dsn, ""); len(clean.Problems)+len(clean.Notes) > 0 {
		t.Errorf("an empty database has findings: %+v", clean)
	}
	testpg.Exec(t, db, `
		CREATE TABLE fine (id bigserial PRIMARY KEY);
		CREATE TABLE keyed_by_index (id int NOT NULL, extra int, UNIQUE (id) INCLUDE (extra));
		CREATE TABLE users (id serial PRIMARY KEY, email text UNIQUE, fine bigint REFERENCES fine);
		CREATE TABLE "Log" (line text);
		CREATE UNLOGGED TABLE cache (id int);
		CREATE MATERIALIZED VIEW totals AS SELECT 1;
		CREATE TRIGGER quiet BEFORE UPDATE ON fine FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
		ALTER TABLE fine ENABLE ALWAYS TRIGGER quiet;
		DO $$ BEGIN EXECUTE (SELECT format('ALTER TRIGGER %I ON users RENAME TO refers', tgname) FROM pg_trigger
			WHERE tgrelid = 'users'::regclass AND tgfoid = '"RI_FKey_check_ins"'::regproc); END $$;
		ALTER TABLE users ENABLE REPLICA TRIGGER refers;
		CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w; CREATE FOREIGN TABLE remote (id int) SERVER s;
		CREATE EXTENSION citext; CREATE TABLE seeded (id int); ALTER EXTENSION citext ADD TABLE seeded;
		SELECT lo_create(0);
		CREATE SUBSCRIPTION feed CONNECTION '' PUBLICATION p WITH (connect = false, slot_name = NONE)`)
	defer testpg.Exec(t, db, "DROP SUBSCRIPTION feed")
	want := map[string][]string{
		"keyless": {`public."Log"`}, "second_unique": {"public.users_email_key on public.users"}, "foreign_key": {"users_fine_fkey on public.users"},
		"replica_trigger": {"quiet on public.fine", "refers on public.users"}, "unlogged": {"public.cache"}, "foreign_table": {"public.remote"},
		"extension_table": {"public.seeded"}, "materialized_view": {"public.totals"}, "small_sequence": {"public.users_id_seq (integer)"},
		"large_object": {"1 in pg_largeobject"}, "subscription": {"feed"},
	}

	testpg.Role(t, server, "doctor_reader")
	checkup := Examine(t.Context(), server.DSNAs("doctor_reader", db.Config().Database), "")
	got := map[string][]string{}
	for _, note := range checkup.Notes {
		got[note.Kind] = note.Objects
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if len(checkup.Problems) != 1 || !strings.Contains(checkup.Problems[0].What, "not a superuser") {
		t.Errorf("problems = %+v, want only the role's", checkup.Problems)
	}
}
