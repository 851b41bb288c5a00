package apply_test

import (
	"fmt"
	"strings"
	"testing"

	"pgmm/apply"
	"pgmm/internal/testpg"
)

// A cast from text need not undo the type's printing.
const pairWithCast = `
	CREATE TYPE pair AS (a text, b text); CREATE DOMAIN named AS pair;
	CREATE FUNCTION split(text) RETURNS pair IMMUTABLE RETURN ROW(split_part($1, '/', 1), split_part($1, '/', 2))::pair;
	CREATE CAST (text AS pair) WITH FUNCTION split(text);`

func TestValuesPassByUsersCasts(t *testing.T) {
	r := newRig(t, 2, pairWithCast+`
		CREATE TYPE mood AS ENUM ('up', 'down');
		CREATE FUNCTION flip(text) RETURNS mood IMMUTABLE RETURN CASE $1 WHEN 'up' THEN 'down'::mood ELSE 'up' END;
		CREATE FUNCTION flip(varchar) RETURNS mood IMMUTABLE RETURN flip($1::text);
		CREATE CAST (text AS mood) WITH FUNCTION flip(text); CREATE CAST (varchar AS mood) WITH FUNCTION flip(varchar);
		CREATE TABLE t (id pair PRIMARY KEY, v named UNIQUE, list pair[], m mood);
		CREATE TABLE moods (m mood, n int, v int, PRIMARY KEY (m, n)); INSERT INTO moods VALUES ('up', 1, 0), ('down', 1, 0)`)
	r.exec(1, `INSERT INTO t VALUES ('(0,0)', '(x,"y ")')`)
	r.exec(0, `INSERT INTO t VALUES ('(1,1)', '(x,"y ")', '{"(a,b)"}', 'up'), ('(2,2)', NULL, NULL, 'up'), ('(3,3)', NULL, NULL, NULL)`)
	r.settle()
	r.exec(0, `UPDATE t SET v = '(p,q)', m = 'down' WHERE (id).a = '2'; DELETE FROM t WHERE (id).a = '3'; UPDATE moods SET v = 1 WHERE m = 'up'`)
	r.settle()
	r.wantEverywhere(`TABLE t ORDER BY id`, `(1,1)|(x,"y ")|{"(a,b)"}|up`, `(2,2)|(p,q)|NULL|down`)
	r.wantEverywhere(`SELECT m FROM moods WHERE v = 1`, "up")
}

func TestValuesPassByACastToABuiltInType(t *testing.T) {
	r := newRig(t, 2, `CREATE CAST (text AS bytea) WITHOUT FUNCTION; CREATE EXTENSION citext; CREATE TABLE t (id citext PRIMARY KEY, v bytea)`)
	r.exec(0, `INSERT INTO t VALUES ('Key ', '\x00ff')`)
	r.settle()
	r.wantEverywhere(`TABLE t`, `Key |\x00ff`)
}

// A value that went through char would lose its trailing spaces. Statistics change the plan that picks the way.
func TestTextKeepsItsSpacesBesideUsersCasts(t *testing.T) {
	r := newRig(t, 2, pairWithCast+`CREATE EXTENSION citext;
		CREATE TABLE t (id text PRIMARY KEY, v text, w varchar); INSERT INTO t VALUES ('old ', '', ''); ANALYZE`)
	r.exec(0, `UPDATE t SET v = 'v ', w = 'w '; INSERT INTO t VALUES ('new ', 'v ', 'w ')`)
	r.settle()
	r.wantEverywhere(`TABLE t ORDER BY id`, "new |v |w ", "old |v |w ")
}

func TestCastsFromEveryStringTypeStallTheLink(t *testing.T) {
	r := newRig(t, 2, pairWithCast+`
		CREATE FUNCTION split(varchar) RETURNS pair RETURN split($1::text); CREATE CAST (varchar AS pair) WITH FUNCTION split(varchar);
		CREATE FUNCTION split(bpchar) RETURNS pair RETURN split($1::text); CREATE CAST (bpchar AS pair) WITH FUNCTION split(bpchar);
		CREATE TABLE t (id int PRIMARY KEY, v pair)`)
	r.exec(0, `INSERT INTO t VALUES (1, '(x,y)')`)
	w, _ := r.start(0, 1)
	testpg.Eventually(t, "the link stalls", func() bool { return w.Status().State == apply.Stalled })
	if what := w.Status().Problem.What; !strings.Contains(what, "drop one of those casts") {
		t.Errorf("it says: %s", what)
	}
	r.exec(1, `SET mm.local_ddl = on; DROP CAST (bpchar AS pair)`)
	r.catchUp(0, w)
	r.wantEverywhere(`TABLE t`, "1|(x,y)")
}

func TestAValueThatNobodyChangedIsNotCheckedAgain(t *testing.T) {
	r := newRig(t, 2, `
		CREATE DOMAIN positive AS int;
		CREATE TABLE t (id int PRIMARY KEY, n int, v positive); INSERT INTO t VALUES (1, 0, -1), (2, 0, 1), (3, 0, 1), (4, 0, -1), (5, 0, 1);
		ALTER DOMAIN positive ADD CHECK (VALUE > 0) NOT VALID`)
	r.exec(1, `UPDATE t SET n = 9 WHERE id > 3`)
	r.exec(0, `UPDATE t SET n = 1 WHERE v < 0; UPDATE t SET v = nullif(id, 3) WHERE v > 0`)
	r.settle()
	r.wantEverywhere(`TABLE t ORDER BY id`, "1|1|-1", "2|0|2", "3|0|NULL", "4|1|-1", "5|0|5")
}

func TestTheWidestRowsMayHaveManyLongValues(t *testing.T) {
	var columns, sets []string
	for i := range 1598 {
		column, set := "c%d smallint DEFAULT 0", "c%d = 1"
		if i < 99 {
			column, set = "c%d text DEFAULT repeat(md5('a'), 100)", "c%[1]d = CASE id WHEN 1 THEN repeat(md5('b'), 100) ELSE c%[1]d END"
		}
		columns, sets = append(columns, fmt.Sprintf(column, i)), append(sets, fmt.Sprintf(set, i))
	}
	r := newRig(t, 2, `CREATE TABLE t (id int, part int DEFAULT 0, `+strings.Join(columns, ", ")+`, PRIMARY KEY (id, part));
		INSERT INTO t VALUES (1), (2), (3)`)
	r.exec(1, `UPDATE t SET c98 = repeat(md5('c'), 100) WHERE id = 3`)
	r.exec(0, `UPDATE t SET `+strings.Join(sets, ", "))
	r.settle()
	r.wantEqual("t")
	r.wantEverywhere(`SELECT loser_row ->> 'id' FROM mm.conflicts`, "3")
}
