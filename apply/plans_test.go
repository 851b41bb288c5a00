package apply_test

import (
	"fmt"
	"testing"

	"pgmm/internal/testpg"
)

const allReads = `seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'items')`

// wantAtMost checks a figure of the target's statistics, once those of the table items meet a condition.
func (r *rig) wantAtMost(limit int, figure, once string) {
	r.t.Helper()
	const items = ` FROM pg_stat_user_tables WHERE relname = 'items'`
	app := r.nodes[1].app
	testpg.Eventually(r.t, once, func() bool { return testpg.Value[bool](r.t, app, `SELECT `+once+items) })
	if got := testpg.Value[int](r.t, app, `SELECT (`+figure+`)::int`+items); got > limit {
		r.t.Errorf("%s is %d, want at most %d", figure, got, limit)
	}
}

// Statistics say that each column is unique by itself, and then all rows get the same value in one.
func TestAKeyIsNotSoughtInAnIndexOnPartOfIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ columns, key, index, first, later string }{
		"first":        {"a int, b bigint", "a, b", "a", "-n, -n", "1, n"},
		"last":         {"a uuid, b varchar(9)", "a, b", "b", "md5(-n || '')::uuid, -n", "md5(n || '')::uuid, 'x'"},
		"cast":         {"a uuid, b varchar(9)", "a, b", "(b::text)", "md5(-n || '')::uuid, -n", "md5(n || '')::uuid, 'x'"},
		"none":         {"a int, b bigint", "a, b", "v", "-n, -n", "1, n"},
		"none of four": {"a mood, b int, c text COLLATE \"POSIX\", d boolean", "a, b, c, d", "n", "'sad', -n, -n, false", "'glad', 1, n, true"},
		"middle":       {"a mood, b int, c text COLLATE \"POSIX\", d boolean", "a, b, c, d", "b", "'sad', -n, -n, false", "'glad', 1, n, true"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2, fmt.Sprintf(`
				CREATE TYPE mood AS ENUM ('sad', 'glad');
				CREATE TABLE items (n int, v int, %s, PRIMARY KEY (%s)) WITH (autovacuum_enabled = off);
				CREATE INDEX ON items (%s);
				INSERT INTO items SELECT -n, 0, %s FROM generate_series(1, 20) n;
				ANALYZE items`, c.columns, c.key, c.index, c.first))
			r.exec(0, `INSERT INTO items SELECT n, 0, `+c.later+` FROM generate_series(1, 2000) n`)
			r.deliver(0, 1)
			r.exec(1, `UPDATE items SET v = 5 WHERE n BETWEEN 1 AND 500`)
			r.exec(0, `UPDATE items SET v = 1 WHERE n > 1; DELETE FROM items WHERE n > 1500`)
			r.deliver(0, 1)
			r.wantAtMost(30_000, allReads, "n_tup_del >= 500")
			r.settle()
			r.wantEverywhere(`SELECT v, count(*) FROM items GROUP BY v ORDER BY v`, "0|20", "1|1499", "5|1")
		})
	}
}

// Statistics say that the table is tiny, for which any way of reading it looks good, and the database turns the good ones off.
func TestManyKeysAreFoundInOnePass(t *testing.T) {
	t.Parallel()
	const fetchedByIndex = `SELECT idx_tup_fetch FROM pg_stat_user_indexes WHERE relname = 'items'`
	for name, c := range map[string]struct {
		which       string
		mostByIndex int
	}{
		"a range, page by page": {"id BETWEEN 1 AND 2000", 0},
		"scattered":             {"id % 10 = 0", 4000},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2, `
				CREATE TABLE items (id int PRIMARY KEY, v int) WITH (autovacuum_enabled = off);
				INSERT INTO items VALUES (1, 0);
				ANALYZE items;
				INSERT INTO items SELECT n, 0 FROM generate_series(2, 20000) n`)
			for _, way := range []string{"mergejoin", "hashjoin", "indexscan", "bitmapscan", "sort"} {
				r.exec(1, `DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET enable_`+way+` = off', current_database()); END $$`)
			}
			for _, change := range []string{`UPDATE items SET v = 1`, `DELETE FROM items`} {
				r.exec(0, change+` WHERE `+c.which)
				r.deliver(0, 1)
			}
			r.wantAtMost(7000, allReads, "n_tup_upd = 2000 AND n_tup_del = 2000")
			r.wantAtMost(c.mostByIndex, fetchedByIndex, "true")
			r.wantEqual("items")
		})
	}
}

func TestAClashIsNotSoughtInAnIndexOnPartOfItsColumns(t *testing.T) {
	r := newRig(t, 2, `
		CREATE TABLE items (id int PRIMARY KEY, tenant int, name text) WITH (autovacuum_enabled = off);
		CREATE UNIQUE INDEX ON items (tenant, lower(name)) WHERE id <> 0;
		CREATE INDEX ON items (tenant);
		INSERT INTO items SELECT -n, -n, n FROM generate_series(1, 20) n;
		ANALYZE items`)
	r.exec(0, `INSERT INTO items SELECT n, 1, 'x' || n FROM generate_series(1, 1000) n`)
	r.deliver(0, 1)
	r.exec(1, `INSERT INTO items VALUES (9999, 1, 'X1500'), (9998, 1, NULL), (0, 1, 'x1501')`)
	r.exec(0, `INSERT INTO items SELECT n, 1, 'x' || nullif(n, 2000) FROM generate_series(1001, 2000) n`)
	r.deliver(0, 1)
	r.wantAtMost(10_000, allReads, "n_tup_del = 1")
	r.settle()
	r.wantEverywhere(`SELECT count(*), max(id) FROM items`, "2022|9998")
}

func TestAClashWithNullsIsSoughtByAllItsColumns(t *testing.T) {
	r := newRig(t, 2, `
		CREATE DOMAIN number AS int;
		CREATE TABLE items (id int PRIMARY KEY, tenant number, parent int, name varchar(9), UNIQUE NULLS NOT DISTINCT (tenant, parent, name))
		WITH (autovacuum_enabled = off);
		CREATE INDEX ON items (tenant);
		INSERT INTO items SELECT -n, -n, -n, n FROM generate_series(1, 20) n;
		ANALYZE items`)
	const insert = `INSERT INTO items SELECT n, 1, nullif(n %% 2, 0), n FROM generate_series(%d, %d) n`
	r.exec(0, fmt.Sprintf(insert, 1, 1000))
	r.deliver(0, 1)
	r.exec(1, `INSERT INTO items VALUES (9999, 1, NULL, '1500'), (9998, 1, NULL, '1501')`)
	r.exec(0, fmt.Sprintf(insert, 1001, 2000))
	r.deliver(0, 1)
	r.wantAtMost(10_000, allReads, "n_tup_del = 1")
	r.settle()
	r.wantEverywhere(`SELECT count(*), max(id) FROM items`, "2021|9998")
}

func TestInsertsReadOnlyTheTombstonesOfTheirKeys(t *testing.T) {
	r := newRig(t, 2, `CREATE TABLE items (id uuid PRIMARY KEY)`)
	const insert = `INSERT INTO items SELECT gen_random_uuid() FROM generate_series(1, 100)`
	r.exec(1, `INSERT INTO mm.tombstones (rel, hash, key) VALUES ('items'::regclass, 7, '(few)'); ANALYZE mm.tombstones`)
	w, stop := r.start(0, 1)
	r.exec(0, insert)
	r.catchUp(0, w)
	r.exec(0, `DELETE FROM items`)
	r.catchUp(0, w)
	for range 10 {
		r.exec(0, insert)
		r.catchUp(0, w)
	}
	stop()
	r.wantAtMost(500, `SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 'tombstones_rel_hash_idx'`, "n_tup_ins = 1100")
}

func TestRowsWithoutAKeyAreSoughtInTheBestIndex(t *testing.T) {
	r := newRig(t, 2, `
		DO $$ BEGIN
			CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		EXCEPTION WHEN feature_not_supported THEN -- a server without ICU
			CREATE COLLATION caseless FROM "C";
		END $$;
		CREATE TABLE items (kind int, name text COLLATE caseless, v int) WITH (autovacuum_enabled = off);
		CREATE INDEX ON items (kind);
		CREATE INDEX ON items (name);
		INSERT INTO items SELECT n % 2, letter || n, 0 FROM generate_series(1, 10000) n, unnest('{x,X,x}'::text[]) letter;
		ANALYZE items`)
	r.exec(0, `UPDATE items SET v = 1 WHERE length(name) = 3`)
	r.exec(0, `DELETE FROM items WHERE ctid = (SELECT min(ctid) FROM items WHERE name = 'x1')`)
	r.deliver(0, 1)
	r.wantAtMost(1000, allReads, "n_tup_del = 271")
	r.wantEqual("items")
}
