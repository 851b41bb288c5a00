package schema_test

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
	"pgmm/internal/schema"
	"pgmm/internal/testpg"
)

const (
	moveFunction = `CREATE FUNCTION move() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.id := NEW.id + 10; RETURN NEW; END';`
	moveTrigger  = `CREATE TRIGGER move BEFORE UPDATE ON public.t FOR EACH ROW EXECUTE FUNCTION public.move();`
	local        = `SET LOCAL mm.local_ddl = on;`
	// recorderCalls counts them in the open transaction.
	recorderCalls = `SELECT coalesce(sum(pg_stat_get_xact_function_calls(oid)), 0) FROM pg_proc WHERE proname LIKE 'record\_change\_%'`
)

func TestAnUpdateThatSetsNoKeyColumnCallsNoRowTrigger(t *testing.T) {
	t.Parallel()
	_, app := adopted(t, `CREATE TABLE t (v int, id int, part text, PRIMARY KEY (part, id)); INSERT INTO t VALUES (0, 1, 'a')`)
	testpg.Exec(t, app, `SET track_functions = 'all'; BEGIN; UPDATE t SET v = 1; SET LOCAL session_replication_role = replica; UPDATE t SET v = 2`)
	testpg.WantRows(t, app, recorderCalls, "0")
	testpg.Exec(t, app, `UPDATE t SET id = 2; RESET session_replication_role; UPDATE t SET part = 'b'`)
	testpg.WantRows(t, app, recorderCalls, "2")
}

func TestEveryWayToChangeAKeyLeavesATombstone(t *testing.T) {
	t.Parallel()
	const plain = `CREATE TABLE t (id int PRIMARY KEY, v int);`
	const parted = `CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id); CREATE TABLE p (v int, id int PRIMARY KEY);`
	const attach = `ALTER TABLE public.t ATTACH PARTITION public.p DEFAULT;`
	for name, c := range map[string]struct{ tables, later, update string }{
		"a plain update": {tables: plain, update: `UPDATE t SET id = 2`},
		"an upsert":      {tables: parted + attach, update: `INSERT INTO t VALUES (1, 0) ON CONFLICT (id) DO UPDATE SET id = 2`},
		"a merge":        {tables: parted + attach, update: `MERGE INTO t USING (SELECT) s ON true WHEN MATCHED THEN UPDATE SET id = 2`},
		"a view":         {tables: plain + `CREATE VIEW w AS SELECT v, id AS k FROM t`, update: `UPDATE w SET k = 2`},
		"a parent":       {tables: `CREATE TABLE up (v int, id int);` + plain + `ALTER TABLE t INHERIT up`, update: `UPDATE up SET id = 2`},
		"a cascade": {
			tables: `CREATE TABLE up (k int PRIMARY KEY); INSERT INTO up VALUES (1); CREATE TABLE t (id int PRIMARY KEY REFERENCES up ON UPDATE CASCADE, v int)`,
			later:  `SELECT mm.disown('public.up')`, update: `UPDATE up SET k = 2`,
		},
		"a trigger":               {tables: plain + moveTrigger},
		"a later trigger":         {tables: plain, later: moveTrigger},
		"a trigger enabled later": {tables: plain + moveTrigger + `ALTER TABLE t DISABLE TRIGGER move`, later: `ALTER TABLE public.t ENABLE TRIGGER move`},
		"a replaced trigger": {
			tables: plain + `CREATE TRIGGER move AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION move()`,
			later:  `CREATE OR REPLACE TRIGGER move BEFORE UPDATE ON public.t FOR EACH ROW EXECUTE FUNCTION public.move()`,
		},
		"a later trigger on the root": {tables: parted + attach, later: moveTrigger},
		"a later partition":           {tables: parted + moveTrigger, later: attach},
		"a column made again":         {tables: plain, later: `ALTER TABLE public.t DROP id, ADD id int PRIMARY KEY`, update: `UPDATE t SET id = 2`},
		"another key": {
			tables: `CREATE TABLE t (id int NOT NULL, v int PRIMARY KEY)`,
			later:  `ALTER TABLE public.t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id); SELECT mm.adopt('public.t')`, update: `UPDATE t SET id = 2`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			ours, app := adopted(t, moveFunction+c.tables)
			// The session has read the triggers as they were.
			testpg.Exec(t, app, `UPDATE t SET v = 1; DO $$ BEGIN UPDATE p SET v = 1; EXCEPTION WHEN undefined_table THEN END $$`)
			testpg.Exec(t, ours, local+c.later)
			if c.update == "" {
				c.update = `UPDATE t SET v = 1`
			}
			testpg.Exec(t, app, `INSERT INTO t (id, v) VALUES (1, 0);`+c.update)
			testpg.WantRows(t, ours, `SELECT key FROM mm.tombstones`, "(1)")
		})
	}
}

func TestATriggerIsHeededInTheTransactionThatMakesIt(t *testing.T) {
	t.Parallel()
	ours, _ := adopted(t, moveFunction+`CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0)`)
	// This runs before our event trigger, and has the session read the table's triggers.
	const reader = `CREATE FUNCTION public.peek() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM FROM public.t; END';
		CREATE EVENT TRIGGER early ON ddl_command_end EXECUTE FUNCTION public.peek();`
	testpg.Exec(t, ours, local+reader+moveTrigger+`UPDATE public.t SET v = 2`)
	testpg.WantRows(t, ours, `SELECT key FROM mm.tombstones`, "(1)")
}

func TestNarrowingWaitsForATriggerThatIsBeingMade(t *testing.T) {
	t.Parallel()
	ours, app := adopted(t, moveFunction+`CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0);`+moveTrigger)
	testpg.Exec(t, ours, local+`DROP TRIGGER move ON public.t`)
	pid := testpg.Value[int](t, ours, `SELECT pg_backend_pid()`)
	testpg.Exec(t, app, `BEGIN;`+local+moveTrigger)
	done := make(chan error, 1)
	go func() {
		done <- schema.Local(t.Context(), ours, func(tx pgx.Tx) error {
			_, err := tx.Exec(t.Context(), `SELECT mm.adopt('public.t')`)
			return err
		})
	}()
	testpg.Eventually(t, "mm.adopt waits", func() bool { return testpg.Value[bool](t, app, `SELECT pg_blocking_pids($1) <> '{}'`, pid) })
	testpg.Exec(t, app, `COMMIT`)
	testpg.Must(t, <-done)
	testpg.Exec(t, app, `UPDATE t SET v = 1`)
	testpg.WantRows(t, ours, `SELECT key FROM mm.tombstones`, "(1)")
}

const oldSnapshot = `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT`

func TestATriggerMadeUnderAnOldSnapshotFailsIfThatHidesOurRowTrigger(t *testing.T) {
	t.Parallel()
	const plain = `CREATE TABLE public.t (id int PRIMARY KEY, v int)`
	for name, c := range map[string]struct{ tables, meanwhile, code string }{
		"narrowed since":    {plain + `;` + moveTrigger, `DROP TRIGGER move ON public.t; SELECT mm.adopt('public.t')`, "40001"},
		"made since":        {``, plain + `; SELECT mm.adopt('public.t')`, "40001"},
		"a partition since": {plain + ` PARTITION BY RANGE (id)`, `CREATE TABLE public.p PARTITION OF public.t DEFAULT; SELECT mm.adopt('public.p')`, "40001"},
		"nothing hidden":    {plain, ``, ""},
		"not replicated":    {``, plain, ""},
	} {
		t.Run(name, func(t *testing.T) {
			ours, app := adopted(t, moveFunction+c.tables)
			testpg.Exec(t, app, oldSnapshot)
			testpg.Exec(t, ours, local+c.meanwhile)
			if _, err := app.Exec(t.Context(), local+moveTrigger); pg.Code(err) != c.code || (err == nil) != (c.code == "") {
				t.Errorf("got %v, want code %q", err, c.code)
			}
		})
	}
}

func TestAdoptingUnderAnOldSnapshotHeedsATriggerThatItHides(t *testing.T) {
	t.Parallel()
	ours, app := adopted(t, moveFunction)
	testpg.Exec(t, ours, local+`CREATE TABLE public.t (id int PRIMARY KEY, v int)`)
	testpg.Exec(t, app, oldSnapshot)
	testpg.Exec(t, ours, local+moveTrigger)
	testpg.Exec(t, app, local+`CREATE TABLE fresh (id int PRIMARY KEY); SELECT mm.adopt('public.t'), mm.adopt('public.fresh'); COMMIT`)
	testpg.Exec(t, app, `INSERT INTO t VALUES (1, 0); UPDATE t SET v = 1`)
	testpg.WantRows(t, ours, `SELECT key FROM mm.tombstones`, "(1)")
	testpg.WantRows(t, ours, `SELECT tgattr::text FROM pg_trigger WHERE tgrelid = 'public.fresh'::regclass AND tgname = 'mm_change'`, "1")
}
