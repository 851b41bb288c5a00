-- The state of a join. These tables are empty on a node that has joined.

-- The donor's schema, as transactions still to run. Each deletes its own row.
CREATE TABLE mm.sync_steps (
    seq        integer PRIMARY KEY,
    stage      text NOT NULL,
    title      text NOT NULL,
    statements text NOT NULL
);

CREATE TABLE mm.sync_tables (
    table_schema name    NOT NULL,
    table_name   name    NOT NULL,
    state        text    NOT NULL DEFAULT 'INIT'
        CHECK (state IN ('INIT', 'DATASYNC', 'FINISHEDCOPY', 'CATCHUP', 'SYNCDONE', 'READY')),
    bytes        bigint  NOT NULL,
    parts_done   integer NOT NULL DEFAULT 0,
    started_at   timestamptz,
    PRIMARY KEY (table_schema, table_name)
);

-- Has a row from the moment that the two tables above were filled.
CREATE TABLE mm.sync_plan (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- What the database held before, and keeps if the join is abandoned.
    found      text[]  NOT NULL
);

-- Everything that can be dropped by name and is not a part of something else,
-- in the words of DROP. Extensions come first, as they take their members along.
CREATE FUNCTION mm_private.top_objects() RETURNS SETOF text LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp AS $$
    SELECT replace(replace(replace(o.type, 'foreign-data', 'foreign data'), 'statistics object', 'statistics'), 'composite ', '')
           || ' ' || o.identity
    FROM (SELECT 1, tableoid, oid FROM pg_event_trigger
          UNION SELECT 2, tableoid, oid FROM pg_extension
          UNION SELECT 3, tableoid, oid FROM pg_publication
          UNION SELECT CASE classid WHEN 'pg_class'::regclass THEN 4 ELSE 5 END, classid, objid FROM pg_depend
                WHERE refclassid = 'pg_namespace'::regclass AND deptype = 'n' AND classid <> 'pg_extension'::regclass
          UNION SELECT 6, tableoid, oid FROM pg_foreign_data_wrapper
          UNION SELECT 7, tableoid, oid FROM pg_namespace) t(rank, catalog, oid),
         pg_identify_object(t.catalog, t.oid, 0) o
    WHERE t.oid >= 16384 AND coalesce(o.schema, o.name, '') !~ '^(mm|mm_private|pg_.*)$'
      AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = (t.catalog, t.oid) AND objsubid = 0 AND deptype IN ('e', 'i'))
    ORDER BY t.rank, t.oid DESC
$$;

-- Rows on their way into a table without a key. Never committed.
CREATE UNLOGGED TABLE mm.sync_rows (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    literal text NOT NULL,
    theirs  boolean NOT NULL DEFAULT true
);

CREATE FUNCTION mm_private.unpublish(target regclass) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET mm.local_ddl = on AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
               WHERE p.pubname = 'mm_tables' AND r.prrelid = target) THEN
        EXECUTE format('ALTER PUBLICATION mm_tables DROP TABLE ONLY %s', target);
    END IF;
END $$;

CREATE FUNCTION mm_private.exclude(target regclass) RETURNS void LANGUAGE sql
SET search_path = pg_catalog, pg_temp AS $$
    SELECT mm.disown(target);
    INSERT INTO mm.excluded VALUES (target);
$$;

-- Keeps applications out of tables that are still being copied.
CREATE FUNCTION mm_private.guard_tables() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET mm.local_ddl = on AS $$
BEGIN
    PERFORM mm_private.put_trigger(t, 'mm_guard', 'mm.guard()',
        'BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s FOR EACH STATEMENT', 'ALWAYS')
    FROM mm_private.user_tables() t
    WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = t AND tgname = 'mm_guard');
END $$;

-- Marks a constraint of a table or domain as validated, as it is on the donor,
-- along with the copies that PostgreSQL made of it for partitions and children.
CREATE FUNCTION mm_private.mark_validated(owner text, name name) RETURNS void LANGUAGE sql
SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE tree AS (
        SELECT oid, conrelid FROM pg_constraint
        WHERE conname = name AND (conrelid, contypid) = (coalesce(to_regclass(owner), 0), CASE WHEN to_regclass(owner) IS NULL THEN to_regtype(owner) ELSE 0 END)
        UNION
        SELECT c.oid, c.conrelid FROM tree, LATERAL (
            SELECT oid, conrelid FROM pg_constraint WHERE conparentid = tree.oid
            UNION SELECT oid, conrelid FROM pg_inherits JOIN pg_constraint ON (conrelid, conname, contype) = (inhrelid, name, 'c')
                  WHERE inhparent = tree.conrelid AND coninhcount > 0) c)
    UPDATE pg_constraint SET convalidated = true WHERE oid IN (SELECT oid FROM tree)
$$;
