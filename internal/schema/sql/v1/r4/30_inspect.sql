-- The users' types that stored expressions have to do with.
CREATE FUNCTION mm_private.types_in(trees text) RETURNS oid[] LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp AS $$
    SELECT mm_private.types_within(ARRAY(SELECT DISTINCT m[1]::oid FROM regexp_matches(trees, 'type(?:id)? (\d{5,})', 'g') m))
$$;

CREATE FUNCTION mm_private.is_harmless(func oid) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
               WHERE p.oid = func AND p.provolatile = 'i' AND (p.oid < 16384 OR l.lanname IN ('internal', 'c')));

-- An expression that is printed and read again picks up the casts that were made after
-- it: where it converts a value, and implicit ones anywhere.
CREATE FUNCTION mm_private.casts_run_user_code(trees text) RETURNS boolean LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(trees, '') !~ 'type(id)? \d{5}' THEN
        RETURN false;
    END IF;
    RETURN EXISTS (
        SELECT FROM unnest(mm_private.types_in(trees)) used(id) JOIN pg_type t ON t.oid = used.id AND t.oid >= 16384
        JOIN pg_cast c ON c.oid >= 16384 AND ARRAY[t.oid, t.typarray] && ARRAY[castsource, casttarget]
        WHERE (trees ~ 'COERCE(VIAIO|EXPR)|CONVERTROWTYPE|:funcformat [12]' OR castcontext = 'i' AND castsource IN (t.oid, t.typarray))
          AND castfunc <> 0 AND NOT mm_private.is_harmless(castfunc)
          AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e')));
END $$;

-- The expressions that the search for a clash reads again.
CREATE FUNCTION mm_private.clash_trees(rel oid) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT string_agg(tree, ' ') FROM (
    SELECT concat(indexprs, indpred) FROM pg_index WHERE indrelid = rel AND (indisunique OR indisexclusion)
    UNION ALL SELECT adbin::text FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
              WHERE adrelid = rel AND attgenerated <> '') expression(tree));

REVOKE ALL ON FUNCTION mm_private.types_in, mm_private.is_harmless, mm_private.casts_run_user_code, mm_private.clash_trees FROM PUBLIC;

CREATE OR REPLACE FUNCTION mm_private.runs_user_code(rel regclass) RETURNS boolean LANGUAGE plpgsql STABLE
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
                         UNION SELECT rngsubdiff::oid FROM pg_range WHERE rngtypid = ANY (types || mm_private.types_in(trees)) AND rngsubdiff <> 0) f(id)
            WHERE NOT mm_private.is_harmless(f.id))
        OR mm_private.casts_run_user_code(mm_private.clash_trees(rel));
END $$;

CREATE OR REPLACE FUNCTION mm_private.calls_user_code(tree text) RETURNS boolean LANGUAGE sql STABLE STRICT
SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM regexp_matches(tree, ':(?:op)?funcid ([1-9]\d*)', 'g') m WHERE NOT mm_private.is_harmless(m[1]::oid))
        OR mm_private.casts_run_user_code(tree)
        OR EXISTS (SELECT FROM regexp_matches(tree, ':(?:resulttype|row_typeid|consttype) (\d{5,})', 'g') m
                   JOIN pg_constraint ON contypid = ANY (mm_private.types_within(ARRAY[m[1]::oid])) AND contype = 'c')
$$;

CREATE OR REPLACE FUNCTION mm_private.types_changed() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    types oid[] := ARRAY(
        SELECT coalesce(c.casttarget, r.reltype, d.objid)
        FROM pg_event_trigger_ddl_commands() d
        LEFT JOIN pg_cast c ON d.classid = 'pg_cast'::regclass AND c.oid = d.objid
        LEFT JOIN pg_class r ON d.classid = 'pg_class'::regclass AND r.oid = d.objid);
BEGIN
    IF TG_TAG = 'CREATE STATISTICS' THEN
        UPDATE mm.tables SET rel = rel WHERE rel IN (
            SELECT stxrelid FROM pg_event_trigger_ddl_commands() d JOIN pg_statistic_ext s ON s.oid = d.objid WHERE stxexprs IS NOT NULL);
        RETURN;
    END IF;
    -- ALTER TABLE changes a row type, which few tables use.
    IF TG_TAG = 'ALTER TABLE' AND NOT EXISTS (
        SELECT FROM pg_type t JOIN pg_depend d ON d.refclassid = 'pg_type'::regclass AND d.refobjid IN (t.oid, t.typarray)
        WHERE t.oid = ANY (types) AND d.deptype = 'n') THEN
        RETURN;
    END IF;
    UPDATE mm.tables SET rel = rel
    WHERE CASE WHEN TG_TAG = 'CREATE CAST' AND mm_private.casts_run_user_code(mm_private.clash_trees(rel)) THEN true
               WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND atttypid >= 16384)
               THEN mm_private.types_of(rel) && types END;
END $$;
