package test

import (
	"testing"

	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

const joinRoles = "CREATE ROLE alice; CREATE ROLE bob;"

const joinSchema = `
	CREATE EXTENSION citext;
	CREATE TABLE seeded (n int); INSERT INTO seeded VALUES (1); ALTER EXTENSION citext ADD TABLE seeded;
	CREATE SCHEMA "Shop" AUTHORIZATION alice;
	CREATE TYPE mood AS ENUM ('sad', 'glad');
	CREATE TYPE unused AS ENUM ();
	CREATE FUNCTION positive(int) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN
		IF current_user = 'postgres' AND current_setting('session_replication_role') = 'replica'
		   AND (SELECT relowner <> 10 FROM pg_catalog.pg_class WHERE relname = 'parent') THEN
			RAISE 'user code ran as the node';
		END IF;
		RETURN $1 > 0;
	END $$;
	CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.note := ''fired''; RETURN NEW; END';
	CREATE TABLE "Shop".parent (id serial PRIMARY KEY CHECK (positive(id)), name citext UNIQUE, moods mood[]);
	ALTER TABLE "Shop".parent OWNER TO alice;
	GRANT SELECT ON "Shop".parent TO bob;
	CREATE TABLE child (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, parent int REFERENCES "Shop".parent, note text, rel regclass, m mood);
	CREATE TABLE area (id int PRIMARY KEY) PARTITION BY HASH (id);
	CREATE TABLE area_0 PARTITION OF area FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE area_1 PARTITION OF area FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	CREATE TABLE event (id int PRIMARY KEY, parent int REFERENCES "Shop".parent, area int REFERENCES area) PARTITION BY RANGE (id);
	CREATE TABLE event_low PARTITION OF event FOR VALUES FROM (0) TO (10);
	CREATE TABLE event_high PARTITION OF event FOR VALUES FROM (10) TO (20) PARTITION BY LIST (id);
	CREATE TABLE event_rest PARTITION OF event_high DEFAULT;
	CREATE INDEX ON event (parent);
	CREATE TABLE base (n int); CREATE TABLE heir () INHERITS (base); CREATE TABLE nothing ();
	INSERT INTO "Shop".parent (name, moods) VALUES ('Ann', '{sad,glad}');
	INSERT INTO base VALUES (1); INSERT INTO heir VALUES (2); INSERT INTO nothing DEFAULT VALUES;
	SET session_replication_role = replica; -- orphans
	INSERT INTO child (parent, note, rel, m) VALUES (1, 'kept', 'area', 'sad'), (99, 'orphan', NULL, NULL);
	INSERT INTO event VALUES (1, 99, 99), (11, 99, 99);
	RESET session_replication_role;
	CREATE INDEX child_note ON child (note);
	COMMENT ON INDEX child_note IS E'\n\\restrict x\n';
	CREATE TRIGGER child_stamp BEFORE INSERT ON child FOR EACH ROW EXECUTE FUNCTION stamp();
	ALTER TABLE child ENABLE ROW LEVEL SECURITY;
	CREATE POLICY child_policy ON child USING (true);
	CREATE RULE child_rule AS ON DELETE TO child DO ALSO NOTIFY gone;
	CREATE VIEW child_view AS SELECT id, note FROM child GROUP BY id;
	CREATE MATERIALIZED VIEW child_count AS SELECT count(*) FROM child;
	CREATE UNIQUE INDEX ON child_count (count);
	CREATE MATERIALIZED VIEW broken AS SELECT 1 / (n - 3) AS q FROM base;
	INSERT INTO base VALUES (3);
	CREATE FUNCTION sound(base) RETURNS boolean LANGUAGE sql RETURN (SELECT count(*) FROM base WHERE n < 0) = 0;
	ALTER TABLE base ADD CHECK (sound(NULL)); -- pg_dump adds this one after the rows
	CREATE PUBLICATION theirs FOR TABLE base`

var joinTables = []string{`"Shop".parent`, "child", "area_0", "area_1", "event_low", "event_rest", "base", "heir", "nothing"}

// joinObjects lists what scopes differ in.
const joinObjects = `
	SELECT relname FROM pg_class WHERE relname IN ('child_pkey', 'child_note', 'child_view', 'child_count')
	UNION ALL SELECT typname FROM pg_type WHERE typname IN ('mood', 'unused', 'citext')
	UNION ALL SELECT proname FROM pg_proc WHERE proname IN ('positive', 'stamp')
	UNION ALL SELECT tgname FROM pg_trigger WHERE tgname = 'child_stamp'
	UNION ALL SELECT polname FROM pg_policy
	UNION ALL SELECT rulename FROM pg_rewrite WHERE rulename = 'child_rule' ORDER BY 1`

func TestJoinCopiesTheSchema(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, Schema: joinRoles + joinSchema})
	a := c.Nodes[0]
	beside := testcluster.NodeOptions{Server: a.Server}

	t.Run("two joins at once, on the donor's server", func(t *testing.T) {
		first, second := c.AddNode(t, beside), c.AddNode(t, beside)
		one, two := inBackground(t, first, "join", a.Address), inBackground(t, second, "join", a.Address)
		testpg.Must(t, one().Err())
		testpg.Must(t, two().Err())
		wantText(t, one().Stderr, "materialized view is left unpopulated", "division by zero")
		c.Wait(t)
		c.Equal(t, joinTables...)
		c.EqualSchemas(t)
		c.WantRows(t, "TABLE child_count", "2")
		c.WantRows(t, "SELECT count(*) FROM pg_constraint WHERE NOT convalidated", "0")
		wantRefusedWrite(t, first, "INSERT INTO event VALUES (12, 1, 5)", "violates foreign key")
		first.Join(t, a) // joining twice is success
	})

	t.Run("the donor has yet to apply a peer's DDL", func(t *testing.T) {
		b := c.Nodes[1]
		a.Pause(t, b)
		b.Exec(t, "ALTER TABLE area ADD name text DEFAULT 'new'; INSERT INTO area VALUES (1)")
		joiner := c.AddNode(t, beside)
		result := inBackground(t, joiner, "join", a.Address)
		awaitStatusText(t, joiner, "apply the latest DDL")
		a.Resume(t, b)
		testpg.Must(t, result().Err())
		joiner.WantRows(t, "TABLE area", "1|new")
		joiner.Exec(t, "ALTER TABLE area DROP name")
		c.Wait(t)
	})

	for scope, want := range map[string][]string{
		"tables":     {"child_pkey", "citext", "mood", "positive"},
		"dependents": {"child_note", "child_pkey", "child_policy", "child_rule", "child_stamp", "citext", "mood", "positive", "stamp"},
	} {
		t.Run("another cluster on that server, with scope "+scope, func(t *testing.T) {
			other := testcluster.New(t)
			donor := other.AddNode(t, testcluster.NodeOptions{Server: a.Server, Database: scope + "_a"})
			joiner := other.AddNode(t, testcluster.NodeOptions{Server: a.Server, Database: scope + "_b"})
			donor.Session(t, joinSchema)
			donor.Ctl(t, "init", "--scope", scope)
			joiner.Join(t, donor)
			joiner.WantRows(t, joinObjects, want...)
			joiner.WantRows(t, `SELECT pg_get_userbyid(relowner), has_table_privilege('bob', oid, 'SELECT') FROM pg_class WHERE relname = 'parent'`, "alice|t")
			other.Equal(t, joinTables...)
			donor.Exec(t, `CREATE FUNCTION late() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
				CREATE CONSTRAINT TRIGGER late AFTER INSERT ON base FOR EACH ROW EXECUTE FUNCTION late()`)
			donor.Exec(t, `CREATE FUNCTION answer() RETURNS int LANGUAGE sql AS 'SELECT 1'; CREATE TABLE answers (n int DEFAULT answer())`)
			donor.Exec(t, `ALTER TABLE answers ALTER n DROP DEFAULT; CREATE OR REPLACE FUNCTION answer() RETURNS int LANGUAGE sql AS 'SELECT 2'`)
			donor.Exec(t, `ALTER TABLE answers ALTER n SET DEFAULT answer()`)
			other.Wait(t)
			joiner.WantRows(t, `SELECT answer()`, "2")
			donor.Ctl(t, "verify")
			joiner.Session(t, `SET mm.local_ddl = on; ALTER TYPE mood ADD VALUE 'odd'; ALTER FUNCTION positive STRICT; ALTER TABLE child FORCE ROW LEVEL SECURITY`)
			wantText(t, donor.CtlFails(t, "verify"), "type public.mood differs", "function public.positive(integer) differs", "row security of public.child differs")
		})
	}

	elsewhere := c.AddNode(t, testcluster.NodeOptions{})
	const userObjects = `SELECT relname FROM pg_class WHERE oid >= 16384 UNION ALL SELECT proname FROM pg_proc WHERE oid >= 16384
		UNION ALL SELECT typname FROM pg_type WHERE oid >= 16384 UNION ALL SELECT nspname FROM pg_namespace WHERE oid >= 16384 AND nspname !~ '^pg_'
		UNION ALL SELECT pubname FROM pg_publication UNION ALL SELECT roname FROM pg_replication_origin`
	t.Run("all that is missing is listed before anything changes", func(t *testing.T) {
		conn := a.Connect(t)
		testpg.Exec(t, conn, "SET allow_in_place_tablespaces = on; SET mm.local_ddl = on")
		testpg.Exec(t, conn, "CREATE TABLESPACE fast LOCATION ''")
		testpg.Exec(t, conn, "ALTER INDEX child_pkey SET TABLESPACE fast; UPDATE pg_extension SET extname = 'rare' WHERE extname = 'citext'")
		wantText(t, elsewhere.CtlFails(t, "join", a.Address), `CREATE ROLE "alice"`, `CREATE ROLE "bob"`, `lacks the extension "rare"`, `CREATE TABLESPACE "fast"`)
		testpg.Exec(t, conn, "UPDATE pg_extension SET extname = 'citext' WHERE extname = 'rare'")
		elsewhere.WantRows(t, userObjects)
		if nodes := a.Status(t).Nodes; len(nodes) != 4 {
			t.Errorf("the cluster has %+v", nodes)
		}
	})

	t.Run("leave abandons a join", func(t *testing.T) {
		slots := a.Rows(t, linkNames)
		a.Exec(t, "INSERT INTO pg_seclabel VALUES ('child'::regclass, 'pg_class'::regclass, 0, 'absent', 'secret')")
		wantText(t, elsewhere.CtlFails(t, "join", a.Address, "--no-owner", "--no-privileges", "--no-tablespaces"), "the join cannot go on", "security label provider")
		elsewhere.Ctl(t, "leave", elsewhere.Name, "--yes")

		a.Pause(t)
		result := inBackground(t, elsewhere, "join", a.Address, "--no-owner", "--no-privileges", "--no-tablespaces", "--no-security-labels")
		awaitStatusText(t, elsewhere, "waiting for a to apply")
		elsewhere.WantRows(t, `SELECT pg_get_userbyid(relowner), relacl FROM pg_class WHERE relname = 'parent'`, "postgres|NULL")
		a.Ctl(t, "leave", elsewhere.Name, "--yes")
		wantText(t, result().Stderr, "was told to leave")
		elsewhere.WantRows(t, userObjects)
		a.WantRows(t, linkNames, slots...)
		a.Resume(t)
	})

	t.Run("a prepared database is checked against the donor", func(t *testing.T) {
		elsewhere.Session(t, joinRoles+joinSchema+`; ALTER TABLE base ADD extra int; DROP TABLE nothing; CREATE TABLE own ()`)
		wantText(t, elsewhere.CtlFails(t, "join", a.Address, "--schema-exists"), "only this node has column extra integer",
			"table public.nothing is missing", "table public.own is not on the donor", "table public.child is not empty")
		elsewhere.Session(t, `ALTER TABLE base DROP extra; CREATE TABLE nothing (); DROP TABLE own; TRUNCATE "Shop".parent, base CASCADE`)
		a.Pause(t)
		result := inBackground(t, elsewhere, "join", a.Address, "--schema-exists")
		awaitStatusText(t, elsewhere, "waiting for a to apply")
		elsewhere.Session(t, `SET mm.local_ddl = on; CREATE VIEW made_meanwhile AS SELECT 1`)
		a.Ctl(t, "leave", elsewhere.Name, "--yes")
		wantText(t, result().Stderr, "was told to leave")
		a.Resume(t)
		elsewhere.Exec(t, `DROP VIEW made_meanwhile`)

		elsewhere.Join(t, a, "--schema-exists")
		elsewhere.Exec(t, `INSERT INTO "Shop".parent (name) VALUES ('Bea')`)
		c.Wait(t)
		c.Equal(t, joinTables...)
		c.WantRows(t, "SELECT note FROM child ORDER BY id", "kept", "orphan")
	})
}

func TestTheFieldsOfARowTypeKeepTheirPlaces(t *testing.T) {
	t.Parallel()
	const history = `CREATE TABLE history (id int PRIMARY KEY, was child[]);`
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, Schema: `
		CREATE TABLE parent (id int); CREATE TABLE child (owner text) INHERITS (parent); ALTER TABLE parent ADD note text;` + history + `
		INSERT INTO history VALUES (1, ARRAY[ROW(1, 'alice', 'hi')::child])`})
	a := c.Nodes[0]
	b := c.AddNode(t, testcluster.NodeOptions{Server: a.Server})
	wantText(t, b.CtlFails(t, "join", a.Address), "a copy of table public.child would have its inherited columns first")

	b.Session(t, `CREATE TABLE parent (id int, note text); CREATE TABLE child (owner text) INHERITS (parent);`+history)
	wantText(t, b.CtlFails(t, "join", a.Address, "--schema-exists"), "only the donor has type public.child with the fields id, owner, note")

	b.Session(t, `DROP TABLE history, child; CREATE TABLE child (id int, owner text, note text); ALTER TABLE child INHERIT parent;`+history)
	b.Join(t, a, "--schema-exists")
	b.WantRows(t, `SELECT was[1].owner FROM history`, "alice")
	a.Ctl(t, "verify")

	b.Session(t, `SET mm.local_ddl = on; ALTER TABLE child DROP owner; ALTER TABLE child ADD owner text`)
	wantText(t, a.CtlFails(t, "verify"), "order of the fields of type public.child differs")
}
