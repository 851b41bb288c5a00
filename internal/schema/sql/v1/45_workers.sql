-- A statement's parameter is an array of these, one for each column.
CREATE DOMAIN mm_private.column_values AS text[];

-- Returns the function that runs a statement with a role's rights. Unlike SET
-- ROLE, a SECURITY DEFINER function cannot be left by the code that it runs.
CREATE FUNCTION mm_private.runner(owner_id oid) RETURNS text LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET mm.local_ddl = on AS $$
DECLARE
    func      text := format('mm_private.%I', 'run_as_' || owner_id);
    signature text := func || '(text, mm_private.column_values[], boolean)';
BEGIN
    IF (SELECT proowner FROM pg_proc WHERE oid = to_regprocedure(signature)) IS DISTINCT FROM owner_id THEN
        EXECUTE format($f$
            CREATE OR REPLACE FUNCTION %1$s RETURNS SETOF record LANGUAGE plpgsql
            SECURITY DEFINER SET search_path = pg_catalog, public, pg_temp AS $b$
            BEGIN
                IF $3 THEN RETURN QUERY EXECUTE $1 USING $2; ELSE EXECUTE $1 USING $2; END IF;
            END $b$;
            REVOKE ALL ON FUNCTION %1$s FROM PUBLIC;
            ALTER FUNCTION %1$s OWNER TO %2$s $f$, signature, owner_id::regrole);
    END IF;
    RETURN func;
END $$;

-- Changes whenever what a worker knows about a table may have.
CREATE FUNCTION mm_private.fingerprint(table_id oid) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN concat_ws(' ', table_id,
        (SELECT xmin FROM mm.tables WHERE rel = table_id),
        (SELECT xmin FROM pg_class WHERE oid = table_id),
        ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = table_id AND attnum > 0),
        ARRAY(SELECT xmin FROM pg_index WHERE indrelid = table_id),
        ARRAY(SELECT xmin FROM pg_constraint WHERE conrelid = table_id),
        ARRAY(SELECT xmin FROM pg_trigger WHERE tgrelid = table_id),
        ARRAY(SELECT xmin FROM pg_rewrite WHERE ev_class = table_id),
        ARRAY(SELECT xmin FROM pg_statistic_ext WHERE stxrelid = table_id));
END $$;

-- Takes tables for a worker's transaction. It queues behind other workers for
-- as long as it takes, and from then on waits for any lock only briefly.
CREATE FUNCTION mm_private.open_tables(names text[], lock_wait_ms integer)
RETURNS TABLE (fingerprint text, excluded boolean, cut boolean) LANGUAGE plpgsql AS $$
DECLARE
    rels   regclass[] := ARRAY(SELECT to_regclass(n) FROM unnest(names) n);
    locked text;
BEGIN
    PERFORM set_config('lock_timeout', '0', true);
    SELECT string_agg('ONLY ' || t.rel::text, ', ') INTO locked
    FROM (SELECT rel FROM mm.tables WHERE rel = ANY (rels) ORDER BY rel FOR NO KEY UPDATE) t;
    PERFORM set_config('lock_timeout', lock_wait_ms::text, true);
    IF locked IS NOT NULL THEN
        EXECUTE 'LOCK TABLE ' || locked || ' IN ROW EXCLUSIVE MODE';
    END IF;
    RETURN QUERY
    SELECT mm_private.fingerprint(r),
           EXISTS (SELECT FROM mm.excluded e WHERE e.rel = r),
           EXISTS (SELECT FROM mm.cuts c WHERE c.rel = r)
    FROM unnest(names) n, to_regclass(n) r;
END $$;

-- DDL on a type or on statistics can bring user code into a table without locking the table. So
-- it waits here for the workers on such tables, and changes their fingerprints.
CREATE FUNCTION mm_private.types_changed() RETURNS event_trigger LANGUAGE plpgsql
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
    WHERE CASE WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND atttypid >= 16384)
               THEN mm_private.types_of(rel) && types END;
END $$;

CREATE EVENT TRIGGER mm_types_changed ON ddl_command_end
WHEN TAG IN ('CREATE CAST', 'ALTER DOMAIN', 'ALTER TYPE', 'ALTER TABLE', 'CREATE STATISTICS') EXECUTE FUNCTION mm_private.types_changed();
ALTER EVENT TRIGGER mm_types_changed ENABLE ALWAYS;
