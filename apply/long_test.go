package apply_test

import (
	"fmt"
	"slices"
	"testing"

	"pgmm/internal/testpg"
)

func TestLongValuesAreComparedAndKept(t *testing.T) {
	// Each has a type, and an expression for a long value of it that depends on x.
	kinds := map[string][2]string{
		"text":    {"text", "x"},
		"padded":  {"char(4000)", "x"},
		"bytes":   {"bytea", "x::bytea"},
		"json":    {"json", "to_json(x)"},
		"array":   {"text[]", "ARRAY[x, NULL]"},
		"row":     {"pair", "ROW(x, NULL)::pair"},
		"checked": {"filled", "x"},
	}
	setup := `CREATE TYPE pair AS (a text, b text); CREATE DOMAIN filled AS text NOT NULL CHECK (VALUE <> '');`
	for name, kind := range kinds {
		setup += fmt.Sprintf(`
			CREATE TABLE t_%[1]s (id int PRIMARY KEY, n int, v %[2]s); ALTER TABLE t_%[1]s ALTER v SET STORAGE EXTERNAL;
			CREATE FUNCTION long_%[1]s(seed int) RETURNS %[2]s RETURN (SELECT %[3]s FROM repeat(seed || ' "a", (b)', 300) x);
			INSERT INTO t_%[1]s SELECT id, 0, long_%[1]s(id) FROM generate_series(1, 4) id;`, name, kind[0], kind[1])
	}
	r := newRig(t, 2, setup)
	toast := testpg.Value[string](t, r.nodes[1].app, `SELECT reltoastrelid::regclass::text FROM pg_class WHERE relname = 't_text'`)
	storedValues := func() []string { return testpg.Rows(t, r.nodes[1].app, `SELECT DISTINCT chunk_id FROM `+toast) }
	before := storedValues()

	for name := range kinds {
		r.exec(1, fmt.Sprintf(`UPDATE t_%[1]s SET v = long_%[1]s(8) WHERE id = 3`, name))
		r.exec(0, fmt.Sprintf(`UPDATE t_%[1]s SET n = 1; UPDATE t_%[1]s SET v = long_%[1]s(9) WHERE id = 4`, name))
	}
	r.settle()
	for name := range kinds {
		r.wantEqual("t_" + name)
		r.wantEverywhere(fmt.Sprintf(`SELECT id FROM t_%[1]s WHERE n = 1 AND v::text = long_%[1]s(id)::text ORDER BY id`, name), "1", "2", "3")
		r.wantEverywhere(`SELECT kind, loser_row ->> 'id' FROM mm.conflicts WHERE table_name = 't_`+name+`'`, "update_update|3")
	}
	if kept := slices.DeleteFunc(storedValues(), func(id string) bool { return !slices.Contains(before, id) }); len(kept) != 2 {
		t.Errorf("%d of the two values that nobody changed were left in place", len(kept))
	}
}

func TestNullIsNotEmptyAmongLongValues(t *testing.T) {
	r := newRig(t, 2, `
		CREATE TABLE t (id int PRIMARY KEY, n int, v text);
		INSERT INTO t VALUES (1, 0, repeat('x', 9000)), (2, 0, NULL), (3, 0, ''), (4, 0, 'a'), (5, 0, 'a')`)
	r.exec(1, `UPDATE t SET v = CASE id WHEN 2 THEN '' END WHERE id IN (2, 3)`)
	r.exec(0, `UPDATE t SET n = 1, v = CASE id WHEN 4 THEN NULL WHEN 5 THEN '' ELSE v END`)
	r.settle()
	r.wantEverywhere(`SELECT coalesce(length(v), -1) FROM t ORDER BY id`, "9000", "-1", "0", "-1", "0")
	r.wantEverywhere(`SELECT loser_row ->> 'id' FROM mm.conflicts ORDER BY 1`, "2", "3")
}
