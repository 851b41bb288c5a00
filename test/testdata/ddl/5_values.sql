-- additive: a counter that a default advances
CREATE TABLE tally (id int PRIMARY KEY, n int NOT NULL); INSERT INTO tally VALUES (1, 0);
CREATE FUNCTION next_number() RETURNS int LANGUAGE sql AS 'UPDATE public.tally SET n = n + 1 RETURNING n';
CREATE TABLE invoices (id int PRIMARY KEY); INSERT INTO invoices VALUES (1), (2), (3)
-- fenced: a default that writes
CREATE TABLE payments (invoice int REFERENCES invoices); INSERT INTO payments VALUES (2);
ALTER TABLE invoices ADD number int DEFAULT next_number()
-- fenced: a USING that writes
ALTER TABLE invoices ALTER number TYPE bigint USING number + 0 * next_number()
-- rows: 6|6
SELECT (SELECT n FROM tally), sum(number)::int FROM invoices
-- rows: 0
SELECT count(*) FROM mm.doubts
-- fenced: a USING on a key that others refer to
ALTER TABLE invoices ALTER id TYPE bigint USING id + 0
-- refused: under REPEATABLE READ or SERIALIZABLE
BEGIN ISOLATION LEVEL REPEATABLE READ; ALTER TABLE invoices ADD made timestamptz DEFAULT now(), ADD UNIQUE (made, id); COMMIT
-- fenced: the same in two statements, and a rewrite
BEGIN ISOLATION LEVEL REPEATABLE READ; ALTER TABLE invoices ADD made timestamptz DEFAULT now(); ALTER TABLE invoices ADD UNIQUE (made, id);
ALTER TABLE invoices ADD luck float DEFAULT random(); COMMIT
-- fenced: a unique column of a user's type, with no default
BEGIN ISOLATION LEVEL REPEATABLE READ; CREATE TYPE stage AS ENUM ('due'); ALTER TABLE invoices ADD stage stage UNIQUE; COMMIT
-- fenced: a domain's default beside a rewrite
CREATE DOMAIN moment AS timestamptz DEFAULT now(); ALTER TABLE invoices ADD sent moment, ALTER number TYPE numeric
-- additive: a default that reads a setting
SET app.tenant = '42'; ALTER TABLE invoices ADD tenant int NOT NULL DEFAULT current_setting('app.tenant')::int,
ADD branch text DEFAULT current_setting('app.unset', true)
-- rows: 3|42|NULL
SELECT count(*), min(tenant), min(branch) FROM invoices
-- additive: bounds from the clock
CREATE TABLE moments (at timestamptz, kind text, CHECK (kind <> ')')) PARTITION BY RANGE (at);
CREATE TABLE moments_soon PARTITION OF moments (kind DEFAULT (' for values in (')) FOR VALUES -- from (
FROM (now() /* ) */) TO ((now() + interval '1 day')) PARTITION BY LIST (lower(kind));
CREATE TABLE moments_kind PARTITION OF moments_soon FOR VALUES IN ('é)', random()::text, NULL) WITH (fillfactor = 90);
INSERT INTO moments VALUES (now(), NULL)
-- additive: bounds from the clock, attached
CREATE TABLE moments_past (LIKE moments INCLUDING ALL);
SET DateStyle = 'German'; ALTER TABLE moments ATTACH PARTITION moments_past FOR VALUES FROM (MINVALUE) TO (timestamptz 'now' - interval '1 h')
-- rows: 1
SELECT count(*) FROM moments
-- additive: an enum as a key, with a tombstone
CREATE TYPE temper AS ENUM ('old'); CREATE TABLE tempers (m temper PRIMARY KEY)
-- local: a row that comes and goes
INSERT INTO tempers VALUES ('old'); DELETE FROM tempers
-- fenced: its label is renamed
ALTER TYPE temper RENAME VALUE 'old' TO 'new'
-- rows: 0
SELECT count(*) FROM mm.tombstones WHERE rel = 'tempers'::regclass AND key = '(old)'
-- refused: hash of an enum
CREATE TABLE hashed (m temper) PARTITION BY HASH (m)
-- additive: a table partitioned by a sum
CREATE TABLE sums (id int, n int NOT NULL) PARTITION BY RANGE (abs(n));
CREATE TABLE sums_low PARTITION OF sums (PRIMARY KEY (id)) FOR VALUES FROM (0) TO (100)
-- refused: column n is in the partition key of public.sums
SELECT mm_private.set_counters('sums', '{n}', false)
-- additive: texts that will be converted
CREATE TABLE notes (id int PRIMARY KEY, due text, body text, doc json); INSERT INTO notes VALUES (1, 'now', 'a', '"x"'), (2, NULL, '', NULL)
-- fenced: a text that says now
ALTER TABLE notes ALTER due TYPE timestamptz USING due::timestamptz
-- fenced: a cast that differs each time
CREATE TYPE sealed AS (salt uuid, body text);
CREATE FUNCTION seal(text) RETURNS sealed RETURN ROW(gen_random_uuid(), $1)::sealed; CREATE CAST (text AS sealed) WITH FUNCTION seal(text);
ALTER TABLE notes ALTER body TYPE sealed USING body::sealed
-- rows: 1|a|"x" / 2||NULL
SELECT id, (body).body, doc::text FROM notes ORDER BY id
-- fenced: a check that a row breaks
ALTER TABLE notes ADD CONSTRAINT high CHECK (id > num_nonnulls(id)) NOT VALID
-- refused: one breaks the constraint high
CREATE FUNCTION public.num_nonnulls(int) RETURNS int RETURN 9;
ALTER TABLE notes ADD token uuid DEFAULT gen_random_uuid()
-- fenced: the same once no row does
DELETE FROM notes WHERE id = 1; ALTER TABLE notes ADD token uuid DEFAULT gen_random_uuid()
-- fenced: the same where a policy needs a setting
GRANT CREATE ON SCHEMA public TO app; SET LOCAL ROLE app;
CREATE TABLE rented (id int PRIMARY KEY); INSERT INTO rented VALUES (1); ALTER TABLE rented ADD CHECK (id > 0) NOT VALID;
ALTER TABLE rented ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY mine ON rented USING (id = current_setting('app.nobody')::int);
ALTER TABLE rented ADD token uuid DEFAULT gen_random_uuid(); RESET ROLE; ALTER TABLE notes ALTER id TYPE bigint
-- additive: a cast that no index of such a table can pick up
CREATE TYPE lease AS ENUM ('long'); CREATE FUNCTION lease_of(varchar) RETURNS lease RETURN 'long'::lease;
CREATE CAST (varchar AS lease) WITH FUNCTION lease_of AS IMPLICIT;
CREATE TABLE leased (id int PRIMARY KEY, l lease, name text); CREATE UNIQUE INDEX ON leased (lower(name)) WHERE l = 'long';
ALTER TABLE leased OWNER TO app, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY
-- additive: a column that a function computes
CREATE FUNCTION tidy(text) RETURNS text IMMUTABLE RETURN lower($1);
CREATE TABLE labels (id int PRIMARY KEY, name text, tidied text GENERATED ALWAYS AS (tidy(name)) STORED); INSERT INTO labels VALUES (1, ' A ')
-- fenced: the function is replaced, and the column computed anew
CREATE OR REPLACE FUNCTION tidy(text) RETURNS text IMMUTABLE RETURN lower(trim($1)); UPDATE labels SET name = name
-- rows: a
SELECT tidied FROM labels
