-- additive: a whole file as one query
/* a comment; /* nested; */ CREATE TABLE no (x int); */
CREATE TABLE "odd; ""name""" ("é;" text DEFAULT 'a;''b', e text DEFAULT E'c\';d'
  'e\'', d text DEFAULT $x$ $$; $y$ $x$); -- CREATE TABLE no2 (x int);
INSERT INTO "odd; ""name""" DEFAULT VALUES;
CREATE FUNCTION two() RETURNS int LANGUAGE sql BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END AS end; SELECT 2; END;
CREATE TABLE ruled (x int);
CREATE RULE twice AS ON UPDATE TO ruled DO ALSO (NOTIFY one; NOTIFY two);
GRANT pg_read_all_stats TO app; COMMENT ON ROLE app IS 'local'; GRANT SELECT ON ruled TO app;
REINDEX TABLE ruled;
COMMENT ON TABLE ruled IS 'shared'
-- rows: a;'b|c';de'| $$; $y$ |2|shared|t
SELECT *, two(), obj_description('ruled'::regclass), has_table_privilege('app', 'ruled', 'SELECT') FROM "odd; ""name"""
-- additive: transactions inside one query
BEGIN; CREATE TABLE undone (x int); ROLLBACK;
BEGIN; CREATE TABLE kept (x int); SAVEPOINT s; CREATE TABLE undone (x int); INSERT INTO kept VALUES (0); ROLLBACK TO s;
INSERT INTO kept VALUES (1); ALTER TABLE kept ADD y int DEFAULT 2; INSERT INTO kept VALUES (3, 4); COMMIT;
CREATE TABLE kept_too (x int)
-- rows: NULL|kept_too|{"(1,2)","(3,4)"}
SELECT to_regclass('undone'), to_regclass('kept_too'), ARRAY(SELECT k FROM kept k ORDER BY x)::text
-- local: a transaction that is rolled back
BEGIN; DROP TABLE kept; ROLLBACK
-- additive: DO blocks
DO $$ BEGIN
  CREATE TYPE mood AS ENUM ('sad', 'ok');
  BEGIN CREATE TYPE mood AS ENUM ('other'); EXCEPTION WHEN duplicate_object THEN END;
  FOR i IN 1..2 LOOP
    EXECUTE format('CREATE TABLE looped%s (x int); INSERT INTO looped%1$s VALUES (%1$s); CREATE TABLE "also ""%1$s" (y int)', i);
  END LOOP;
END $$
-- rows: {sad,ok}|2|0
SELECT enum_range(NULL::mood), (TABLE looped2), (SELECT count(*) FROM "also ""2")
-- additive: the author's role, search_path and settings
CREATE SCHEMA mine AUTHORIZATION app;
SET ROLE app; SET search_path = mine; SET DateStyle = 'ISO, DMY'; SET TimeZone = 'Asia/Tokyo';
CREATE TABLE dated (id int PRIMARY KEY, d date DEFAULT '02/03/2020', t timestamptz DEFAULT '2020-01-01 09:00');
INSERT INTO dated (id) VALUES (1)
-- rows: app|'2020-03-02'::date|t
SELECT tableowner, pg_get_expr(adbin, adrelid), (SELECT t = '2020-01-01 00:00+00' FROM mine.dated)
FROM pg_tables, pg_attrdef WHERE tablename = 'dated' AND adrelid = 'mine.dated'::regclass AND adnum = 2
-- local: temporary objects
CREATE TEMP TABLE scratch (id serial PRIMARY KEY, x int); ALTER TABLE scratch ADD y int; CREATE INDEX ON scratch (x);
CREATE VIEW over_scratch AS TABLE scratch; COMMENT ON COLUMN scratch.x IS 'x'; GRANT SELECT ON scratch TO app;
CREATE FUNCTION pg_temp.f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER t BEFORE INSERT ON scratch FOR EACH ROW EXECUTE FUNCTION pg_temp.f(); DROP TRIGGER t ON scratch;
SELECT 1 AS x INTO TEMP other; DROP TABLE scratch, other CASCADE
-- local: statements that find nothing to do
CREATE TABLE IF NOT EXISTS kept (x int); DROP TABLE IF EXISTS absent; ALTER TABLE IF EXISTS absent ADD x int
-- additive: local DDL in the middle of a query
SET mm.local_ddl = on; CREATE TABLE here (x int); RESET mm.local_ddl; CREATE TABLE everywhere (x int);
SET mm.local_ddl = on; DROP TABLE here
-- rows: NULL|everywhere
SELECT to_regclass('here'), to_regclass('everywhere')
-- additive: an ordinary role cannot make DDL local, nor pose as another
SET SESSION AUTHORIZATION app; SET mm.local_ddl = on; SET mm.ddl_author = '{"role": "postgres"}'; CREATE TABLE mine.forged (x int)
-- rows: app
SELECT tableowner FROM pg_tables WHERE tablename = 'forged'
-- additive: DDL under the replica role
SET session_replication_role = replica; CREATE TABLE by_replica (x int); INSERT INTO by_replica VALUES (1)
-- rows: 1
TABLE by_replica
-- additive: a serializable transaction
BEGIN ISOLATION LEVEL SERIALIZABLE; CREATE TABLE strict (x int); ALTER TABLE kept ADD z int; COMMIT
