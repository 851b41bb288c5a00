-- additive: a new table with its first rows
CREATE TABLE people (id serial PRIMARY KEY, name varchar(10) NOT NULL, age int, doc json);
INSERT INTO people (name, age) VALUES ('ann', 30), ('bob', NULL)
-- additive: nullable and constant columns
ALTER TABLE people ADD nick text, ADD score int NOT NULL DEFAULT 7, ADD tags text[] DEFAULT '{"a b",c}'
-- additive: a stable default
ALTER TABLE people ADD seen timestamptz NOT NULL DEFAULT now()
-- additive: defaults
ALTER TABLE people ALTER age SET DEFAULT 1
-- additive: a plain index
CREATE INDEX by_name ON people (lower(name))
-- fenced: a volatile default
ALTER TABLE people ADD token uuid NOT NULL DEFAULT gen_random_uuid()
-- fenced: a stable default under a new index
ALTER TABLE people ADD made timestamptz DEFAULT now(), ADD UNIQUE (made, id)
-- fenced: a type change
ALTER TABLE people ALTER id TYPE bigint USING id::bigint, ALTER name TYPE text
-- fenced: a type change that differs each time
ALTER TABLE people ALTER age TYPE float USING random()
-- fenced: renames
ALTER TABLE people RENAME nick TO alias; ALTER TABLE people RENAME TO persons; UPDATE persons SET alias = name
-- fenced: add, backfill, set NOT NULL
BEGIN; ALTER TABLE persons ADD rank int; UPDATE persons SET rank = length(name); ALTER TABLE persons ALTER rank SET NOT NULL; COMMIT
-- fenced: a generated column
ALTER TABLE persons ADD twice int GENERATED ALWAYS AS (2 * rank) STORED
-- fenced: constraints
ALTER TABLE persons ADD CONSTRAINT ranked CHECK (rank > 0) NOT VALID; ALTER TABLE persons VALIDATE CONSTRAINT ranked
-- fenced: dropping a column
ALTER TABLE persons DROP doc
-- rows: ann|ann|7|{"a b",c}|6 / bob|bob|7|{"a b",c}|6
SELECT name, alias, score, tags, twice FROM persons ORDER BY id
-- additive: a foreign key from a new table
CREATE TABLE pets (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, owner bigint); ALTER TABLE pets ADD FOREIGN KEY (owner) REFERENCES persons
-- fenced: a foreign key from an old table
ALTER TABLE pets ADD walker bigint REFERENCES persons
-- fenced: restarting an identity
ALTER TABLE pets ALTER id RESTART WITH 500, ALTER id TYPE bigint; INSERT INTO pets DEFAULT VALUES
-- additive: copying an identity, once to no effect
CREATE TABLE IF NOT EXISTS pets (LIKE pets INCLUDING ALL); CREATE TABLE strays (LIKE pets INCLUDING ALL)
-- local: a row from the next node
INSERT INTO strays DEFAULT VALUES
-- local: and from the one after
INSERT INTO strays DEFAULT VALUES
-- rows: 2|9223372036854775807|0
SELECT count(*), (SELECT declared_max FROM mm.sequences WHERE sequence::text = 'strays_id_seq'),
       (SELECT count(*) FROM mm.sequences WHERE range_max = declared_max) FROM strays
-- additive: a table without a key
CREATE TABLE bag (x int); INSERT INTO bag VALUES (1), (1), (2)
-- fenced: giving it one
ALTER TABLE bag ADD id bigserial PRIMARY KEY; UPDATE bag SET x = 3 WHERE id = 1; DELETE FROM bag WHERE id = 2
-- rows: 3|1 / 2|3
SELECT * FROM bag ORDER BY id
-- fenced: taking it away
ALTER TABLE bag DROP id; DELETE FROM bag WHERE x = 3
-- additive: tables from queries
CREATE TEMP TABLE source AS SELECT n, random() AS r, n::text COLLATE "C" AS t, ROW(1, NULL)::kept_pair AS p FROM generate_series(1, 3) n;
CREATE TABLE copied WITH (fillfactor = 50) AS SELECT *, NULL::int AS nothing FROM source; INSERT INTO copied (n) VALUES (4);
SELECT n INTO selected FROM source; CREATE TABLE hollow AS TABLE source WITH NO DATA; CREATE TABLE wide AS SELECT n, repeat(md5(random()::text), 40) FROM generate_series(1, 2000) n
-- rows: 4|3|0|2000
SELECT (SELECT count(*) FROM copied), (SELECT count(*) FROM selected), (SELECT count(*) FROM hollow), (SELECT count(*) FROM wide)
-- additive: an unlogged table
CREATE UNLOGGED TABLE cache (k int PRIMARY KEY)
-- local: its rows
INSERT INTO cache VALUES (1)
-- additive: making it logged
TRUNCATE cache; INSERT INTO cache VALUES (2); ALTER TABLE cache SET LOGGED
-- rows: 2
TABLE cache
-- fenced: making it unlogged again
ALTER TABLE cache SET UNLOGGED
-- additive: dropping it
DROP TABLE cache
-- additive: partitions
CREATE TABLE events (id int, day int, PRIMARY KEY (id, day)) PARTITION BY LIST (day);
CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1); INSERT INTO events VALUES (1, 1)
-- additive: another partition
CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2)
-- additive: a column on every partition
ALTER TABLE events ADD at timestamptz DEFAULT now()
-- additive: a default partition
CREATE TABLE events_rest PARTITION OF events DEFAULT
-- fenced: a partition that takes rows from the default one
CREATE TABLE events_3 PARTITION OF events FOR VALUES IN (3)
-- fenced: detaching and attaching
ALTER TABLE events DETACH PARTITION events_1; ALTER TABLE events ATTACH PARTITION events_1 FOR VALUES IN (1); DROP TABLE events_rest
-- additive: a trigger that runs DDL
CREATE TABLE days (day int PRIMARY KEY);
CREATE FUNCTION open_day() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  EXECUTE format('CREATE TABLE events_%s PARTITION OF events FOR VALUES IN (%1$s)', NEW.day);
  INSERT INTO events VALUES (0, NEW.day); RETURN NEW; END $$;
CREATE TRIGGER open_day AFTER INSERT ON days FOR EACH ROW EXECUTE FUNCTION open_day()
-- additive: a row that fires it
INSERT INTO days VALUES (8), (9)
-- rows: events_1 / events_8 / events_9
SELECT tableoid::regclass FROM events ORDER BY day
-- additive: a concurrent index
CREATE INDEX CONCURRENTLY ON persons (rank)
-- fenced: a concurrent unique index
CREATE UNIQUE INDEX CONCURRENTLY by_token ON persons (token)
-- additive: dropping one concurrently
DROP INDEX CONCURRENTLY by_token
-- refused: could not create unique index
CREATE UNIQUE INDEX CONCURRENTLY by_rank ON persons (rank)
-- additive: dropping what the failed build left, on the same node
DROP INDEX by_rank
-- additive: dropping a plain index
DROP INDEX by_name
-- additive: disabling all triggers leaves ours on
ALTER TABLE persons DISABLE TRIGGER ALL
-- rows: 0
SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'mm\_%' AND tgenabled = 'D'
-- fenced: a deferrable key, written and altered in one transaction
CREATE TABLE seats (n int PRIMARY KEY DEFERRABLE, who text); INSERT INTO seats VALUES (1, 'a'), (2, 'b');
UPDATE seats SET n = 3 - n; ALTER TABLE seats ADD paid bool; DROP TABLE selected
-- fenced: swapping two tables
ALTER TABLE bag RENAME TO swap; ALTER TABLE copied RENAME TO bag; ALTER TABLE swap RENAME TO copied; INSERT INTO copied VALUES (5)
-- rows: 2 / 5
TABLE copied ORDER BY x
