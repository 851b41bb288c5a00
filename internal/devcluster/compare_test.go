package devcluster_test

import (
	"strings"
	"testing"

	"pgmm/internal/devcluster"
	"pgmm/internal/testpg"
)

// Every cluster test rests on these comparisons, so they must be able to fail.
func TestComparisonsFindPlantedDifferences(t *testing.T) {
	t.Parallel()
	server := testpg.Server(t)
	testpg.Must(t, server.CreateDatabase(t.Context(), "other"))
	left, right := server.DSN("postgres"), server.DSN("other")
	const schema = `
		CREATE TABLE bag (whole text, n serial);
		INSERT INTO bag VALUES ('x', 1), ('', 2);
		CREATE FUNCTION noop() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'`
	testpg.Exec(t, testpg.Connect(t, left), schema)
	conn := testpg.Connect(t, right)
	testpg.Exec(t, conn, schema)
	compare := func() string {
		var found string
		for _, err := range []error{devcluster.CompareRows(t.Context(), left, right), devcluster.CompareSchemas(t.Context(), server.Install, server.PrintableDSN("postgres"), server.PrintableDSN("other"))} {
			if err != nil {
				found += err.Error()
			}
		}
		return found
	}
	for _, c := range []struct{ plant, want, undo string }{
		{"INSERT INTO bag VALUES ('x', 1), ('x', 1)", "> 2x (x,1)", "DELETE FROM bag WHERE n = 1; INSERT INTO bag VALUES ('x', 1)"},
		{"DELETE FROM bag WHERE n = 1", "< 1x (x,1)", "INSERT INTO bag VALUES ('x', 1)"},
		{"UPDATE bag SET whole = NULL WHERE n = 2", "> 1x (,2)", "UPDATE bag SET whole = '' WHERE n = 2"},
		{"CREATE TABLE extra ()", "> 1x public.extra", "DROP TABLE extra"},
		{"CREATE TRIGGER theirs AFTER INSERT ON bag EXECUTE FUNCTION noop()", "CREATE TRIGGER theirs", "ALTER TRIGGER theirs ON bag RENAME TO mm_ours"},
		{"ALTER SEQUENCE bag_n_seq INCREMENT 2", "INCREMENT BY 2", "ALTER SEQUENCE bag_n_seq INCREMENT 1 MINVALUE 50 MAXVALUE 99 START 50 RESTART"},
	} {
		testpg.Exec(t, conn, c.plant)
		if found := compare(); !strings.Contains(found, c.want) {
			t.Errorf("after %s: found %q, want %q", c.plant, found, c.want)
		}
		testpg.Exec(t, conn, c.undo)
	}
	if found := compare(); found != "" {
		t.Errorf("equal databases: %s", found)
	}
	testpg.Must(t, devcluster.CompareRows(t.Context(), left, right, "bag"))
}
