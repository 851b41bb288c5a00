-- Questions about users' tables. Nothing here writes or needs our tables, so
-- that it can also be asked, as temporary functions, before we install.

-- The tables whose rows replicate unless excluded, and their partitioned parents.
CREATE FUNCTION mm_private.user_tables() RETURNS SETOF regclass LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp AS $$
    SELECT c.oid::regclass
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND c.relpersistence = 'p'
      AND n.nspname NOT IN ('mm', 'mm_private', 'pg_catalog', 'information_schema')
      AND NOT EXISTS (SELECT FROM pg_depend d
                      WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e')
    ORDER BY c.oid
$$;

-- Some types, and every type inside those.
CREATE FUNCTION mm_private.types_within(types oid[]) RETURNS oid[] LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE used(id) AS (
        SELECT unnest(types)
        UNION
        SELECT part.id FROM used JOIN pg_type t ON t.oid = used.id AND t.oid >= 16384,
        LATERAL (SELECT t.typbasetype UNION ALL SELECT t.typelem
                 UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
                 UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
                 UNION ALL SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid) part(id)
        WHERE part.id <> 0)
    SELECT ARRAY(SELECT id FROM used)
$$;

CREATE FUNCTION mm_private.types_of(rel regclass) RETURNS oid[] LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp AS $$
    SELECT mm_private.types_within(ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped))
$$;

-- Whether a write in the replica role can run code that a user chose. Only
-- immutable functions that are built in, or written in C, count as harmless.
CREATE FUNCTION mm_private.runs_user_code(rel regclass) RETURNS boolean LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    types oid[] := ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND atttypid >= 16384);
    trees text;
BEGIN
    -- Most tables have only built-in types and no expressions, and are spared the costly queries.
    IF types <> '{}' THEN
        types := mm_private.types_of(rel);
    END IF;
    IF EXISTS (SELECT FROM pg_rewrite WHERE ev_class = rel AND ev_enabled IN ('A', 'R'))
    OR EXISTS (SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid JOIN pg_namespace n ON n.oid = p.pronamespace
               WHERE t.tgrelid = rel AND t.tgenabled IN ('A', 'R') AND NOT t.tgisinternal
                 AND (n.nspname NOT IN ('mm', 'mm_private') OR t.tgqual::text ~ '\{VAR |:(op)?funcid \d{5}')) THEN
        RETURN true;
    END IF;
    SELECT string_agg(tree, ' ') INTO trees FROM (
        SELECT conbin::text FROM pg_constraint WHERE conrelid = rel
        UNION ALL SELECT conbin::text FROM pg_constraint WHERE contypid = ANY (types)
        UNION ALL SELECT concat(indexprs, indpred) FROM pg_index WHERE indrelid = rel
        UNION ALL SELECT s.stxexprs::text FROM pg_statistic_ext s WHERE s.stxrelid = rel
        UNION ALL SELECT d.adbin::text FROM pg_attrdef d JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.adrelid, d.adnum)
                  WHERE d.adrelid = rel AND a.attgenerated <> ''
        UNION ALL SELECT p.partexprs::text FROM pg_partition_ancestors(rel) a JOIN pg_partitioned_table p ON p.partrelid = a.relid
    ) expression(tree);
    IF types = '{}' AND coalesce(trees, '') !~ '\S' THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM regexp_matches(trees, ':(?:resulttype|row_typeid|consttype) (\d+)', 'g') m
                   WHERE m[1]::oid >= 16384 AND m[1]::oid <> ALL (types)
                     AND (SELECT typelem FROM pg_type WHERE oid = m[1]::oid) <> ALL (types))
        OR EXISTS (
            SELECT FROM (SELECT m[1]::oid FROM regexp_matches(trees, ':(?:op)?funcid (\d+)', 'g') m
                         UNION SELECT castfunc FROM pg_cast
                               WHERE casttarget = ANY (types) AND casttarget >= 16384 AND castfunc <> 0
                                 AND castsource IN ('text'::regtype, casttarget)
                         UNION SELECT rngsubdiff::oid FROM pg_range WHERE rngtypid = ANY (types) AND rngsubdiff <> 0) f(id)
            WHERE NOT EXISTS (SELECT FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
                              WHERE p.oid = f.id AND p.provolatile = 'i'
                                AND (p.oid < 16384 OR l.lanname IN ('internal', 'c'))));
END $$;

-- Why a table cannot replicate, if it cannot.
CREATE FUNCTION mm_private.obstacles(rel regclass) RETURNS TABLE (what text, why text, fix text) LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('column %I of table %s is a virtual generated column', attname, rel),
           'PostgreSQL refuses UPDATE and DELETE on such a table once it publishes whole rows',
           format('drop the column and add it again as GENERATED ALWAYS AS (%s) STORED', pg_get_expr(adbin, adrelid))
    FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = rel AND attgenerated = 'v' AND NOT attisdropped
    UNION ALL
    SELECT format('table %s forces row security on its owner and runs user-defined code on each write', rel),
           'such a table is written with its owner''s rights, and its policies would hide rows from replication',
           format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY; or ALTER ROLE %I BYPASSRLS', rel, r.rolname)
    FROM pg_class c JOIN pg_roles r ON r.oid = c.relowner
    WHERE c.oid = rel AND c.relkind = 'r' AND c.relrowsecurity AND c.relforcerowsecurity
      AND NOT (r.rolsuper OR r.rolbypassrls) AND mm_private.runs_user_code(c.oid)
    UNION ALL
    SELECT format('publication %I lists columns of table %s', p.pubname, rel),
           'PostgreSQL refuses UPDATE and DELETE under a column list once the replica identity is FULL',
           format('ALTER PUBLICATION %I: publish the table without a column list', p.pubname)
    FROM pg_publication_rel pr JOIN pg_publication p ON p.oid = pr.prpubid
    WHERE pr.prrelid = rel AND pr.prattrs IS NOT NULL AND (p.pubupdate OR p.pubdelete)
    UNION ALL
    SELECT format('publication %I does not publish the generated columns of table %s', p.pubname, rel),
           'PostgreSQL then refuses UPDATE and DELETE once the replica identity is FULL',
           format('ALTER PUBLICATION %I SET (publish_generated_columns = stored)', p.pubname)
    FROM pg_publication p
    WHERE to_jsonb(p) ->> 'pubgencols' = 'n' AND (p.pubupdate OR p.pubdelete)
      AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND attgenerated = 's' AND NOT attisdropped)
      AND EXISTS (SELECT FROM pg_get_publication_tables(p.pubname::text) t WHERE t.relid = rel)
$$;
