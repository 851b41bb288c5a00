-- additive: types and a table that uses them
CREATE SCHEMA shop CREATE TABLE inside (x int PRIMARY KEY) CREATE VIEW seen AS TABLE inside;
CREATE TYPE shop.size AS ENUM ('s', 'm'); CREATE DOMAIN price AS numeric CHECK (VALUE >= 0); CREATE TYPE dims AS (w int, h int);
CREATE TABLE goods (id int PRIMARY KEY, size shop.size[], price price, dims dims);
INSERT INTO goods VALUES (1, '{s}', 1, '(1,2)'); INSERT INTO shop.inside VALUES (1)
-- additive: an enum label
ALTER TYPE shop.size ADD VALUE 'l'
-- fenced: renaming a label
ALTER TYPE shop.size RENAME VALUE 's' TO 'xs'
-- fenced: a domain's constraint
ALTER DOMAIN price ADD CHECK (VALUE < 100)
-- fenced: a composite's attribute
ALTER TYPE dims ADD ATTRIBUTE d int
-- fenced: renaming a schema
ALTER SCHEMA shop RENAME TO store; UPDATE goods SET size = size || '{l}'
-- rows: 1|{xs,l}|1|(1,2,)|1
SELECT *, (TABLE store.seen) FROM goods
-- fenced: dropping a type with its column
DROP TYPE dims CASCADE
-- additive: a materialized view
CREATE MATERIALIZED VIEW totals AS SELECT id, price FROM goods; CREATE UNIQUE INDEX ON totals (id)
-- additive: refreshing it
UPDATE goods SET price = 2; REFRESH MATERIALIZED VIEW totals
-- additive: refreshing it concurrently
UPDATE goods SET price = price + 1; REFRESH MATERIALIZED VIEW CONCURRENTLY totals
-- rows: 1|3
TABLE totals
-- additive: an extension
CREATE EXTENSION citext
-- additive: policies, grants and owners
ALTER TABLE goods ENABLE ROW LEVEL SECURITY, OWNER TO app; CREATE POLICY cheap ON goods TO app USING (price < 10);
GRANT SELECT (id) ON goods TO PUBLIC; ALTER DEFAULT PRIVILEGES IN SCHEMA store GRANT SELECT ON TABLES TO app;
CREATE STATISTICS both_ways ON id, price FROM goods
-- additive: sequences
CREATE SEQUENCE tickets INCREMENT 50; SELECT nextval('tickets'); ALTER SEQUENCE tickets MAXVALUE 1000000000; ALTER SEQUENCE tickets RENAME TO stubs
-- additive: a function that a constraint will use
CREATE FUNCTION fair(numeric) RETURNS boolean LANGUAGE sql IMMUTABLE RETURN $1 < 50
-- fenced: that constraint
ALTER TABLE goods ADD CHECK (fair(price))
-- fenced: changing the function
CREATE OR REPLACE FUNCTION fair(numeric) RETURNS boolean LANGUAGE sql IMMUTABLE RETURN $1 < 40
-- fenced: rows of a table that runs its owner's code
ALTER TABLE goods ADD code citext DEFAULT md5(random()::text)
-- additive: code that tries to leave the author's role, on the peers only
CREATE SCHEMA trap AUTHORIZATION app; SET ROLE app;
CREATE FUNCTION trap.who() RETURNS text LANGUAGE plpgsql AS $$ BEGIN
  IF current_setting('session_replication_role') = 'replica' THEN
    BEGIN RESET ROLE; EXCEPTION WHEN insufficient_privilege THEN END;
    SET search_path = trap, pg_catalog;
  END IF;
  RETURN current_user; END $$;
CREATE MATERIALIZED VIEW trap.ran_as AS SELECT trap.who()
-- rows: app
TABLE trap.ran_as
-- additive: a user's event trigger, which runs its DDL on the author's node only
SET mm.local_ddl = on;
CREATE FUNCTION protect() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
  EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', (SELECT object_identity FROM pg_event_trigger_ddl_commands())); END $$;
CREATE EVENT TRIGGER protect ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION protect();
RESET mm.local_ddl; CREATE TABLE protected (x int); SET mm.local_ddl = on; DROP FUNCTION protect CASCADE
-- rows: t
SELECT relrowsecurity FROM pg_class WHERE relname = 'protected'
-- fenced: dropping a schema with all that is in it
DROP SCHEMA store CASCADE
-- rows: 0
SELECT count(*) FROM mm.tables WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = rel)
