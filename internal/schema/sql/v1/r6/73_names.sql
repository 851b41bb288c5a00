-- A worker knows a table's types, functions and operators by name. DDL that changes what such a name
-- means does not lock the table. So it waits here for the workers on it, and changes its fingerprint.

-- The replicated tables that rest on an object, on its members if it is a schema or an extension, or on an operator's classes.
CREATE FUNCTION mm_private.tables_naming(catalog oid, object oid) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF catalog = 'pg_class'::regclass THEN
        RETURN mm_private.row_type_users(mm_private.with_descendants(ARRAY[object]));
    ELSIF catalog = 'pg_cast'::regclass THEN
        -- Values arrive as strings. types_changed has the casts to users' types.
        RETURN ARRAY(SELECT rel::oid FROM pg_cast, mm.tables
                     WHERE oid = object AND castsource = ANY ('{text,varchar,bpchar}'::regtype[]) AND casttarget < 16384
                       AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND attnum > 0
                                   AND casttarget = CASE WHEN atttypid < 16384 THEN atttypid ELSE mm_private.base_type(atttypid) END));
    END IF;
    RETURN (
        WITH named(class, id) AS (
            SELECT catalog, object
            UNION SELECT classid, objid FROM pg_depend
                  WHERE (refclassid, refobjid) = (catalog, object) AND catalog IN ('pg_namespace'::regclass, 'pg_extension'::regclass))
        SELECT mm_private.dependent_tables(array_agg(class), array_agg(id)) FROM (
            TABLE named
            UNION SELECT c.tableoid, c.oid FROM named JOIN pg_amop ON amopopr = id JOIN pg_opclass c ON opcfamily = amopfamily
                  WHERE class = 'pg_operator'::regclass) o);
END $$;

-- The deadlock_timeout outlasts a worker's wait for the author, so that the worker gives way.
ALTER FUNCTION mm_private.types_changed SET deadlock_timeout = '3s';

CREATE FUNCTION mm_private.names_changed() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lc_messages = 'C' SET deadlock_timeout = '3s' AS $$
DECLARE
    context text;
    reached oid[];
    keeps   boolean := current_setting('mm.keeps_names', true) IS NOT DISTINCT FROM TG_TAG;
    -- Text that may lie within one statement: a semicolon in a comment or in quotes does not end it.
    gap CONSTANT text := '(?:[^;]|--[^\n]*|/\*.*\*/|".*"|''.*''|\$.*\$)*';
BEGIN
    PERFORM set_config('mm.keeps_names', '', true);
    GET DIAGNOSTICS context = PG_CONTEXT;
    -- Local DDL and a peer's have no outline, so any text that may hold the statement is searched.
    IF TG_TAG NOT IN ('CREATE CAST', 'CREATE VIEW', 'ALTER FOREIGN TABLE')
    AND (keeps OR concat(current_query(), ';', context)
        !~* format('\m%1$s\M%2$s\m(rename|set\M%2$s\mschema)\M|\nSQL function', split_part(TG_TAG, ' ', 2), gap)) THEN
        RETURN;
    END IF;
    reached := ARRAY(SELECT DISTINCT unnest(mm_private.tables_naming(classid, objid)) FROM pg_event_trigger_ddl_commands());
    IF reached = '{}' THEN
        RETURN;
    END IF;
    -- A later statement may need a fence, which could not drain past these rows.
    IF (mm_private.my_turn()).xid IS NOT NULL
    AND (statement_timestamp() <> transaction_timestamp() OR current_query() ~ ';\s*\S' OR context ~ '\n') THEN
        PERFORM mm_private.fence(reached, false);
    END IF;
    -- In the workers' order.
    PERFORM FROM mm.tables WHERE rel = ANY (reached::regclass[]) ORDER BY rel FOR NO KEY UPDATE;
    UPDATE mm.tables SET rel = rel WHERE rel = ANY (reached::regclass[]);
END $$;

REVOKE ALL ON FUNCTION mm_private.tables_naming, mm_private.names_changed FROM PUBLIC;

-- Its name sorts after mm_ddl_end, so a fence that the statement needs comes first.
CREATE EVENT TRIGGER mm_names_changed ON ddl_command_end
WHEN TAG IN ('CREATE CAST', 'CREATE VIEW', 'ALTER FOREIGN TABLE', 'ALTER VIEW', 'ALTER MATERIALIZED VIEW', 'ALTER TYPE', 'ALTER DOMAIN',
             'ALTER FUNCTION', 'ALTER ROUTINE', 'ALTER OPERATOR', 'ALTER COLLATION', 'ALTER TEXT SEARCH CONFIGURATION',
             'ALTER TEXT SEARCH DICTIONARY', 'ALTER SCHEMA', 'ALTER EXTENSION')
EXECUTE FUNCTION mm_private.names_changed();
ALTER EVENT TRIGGER mm_names_changed ENABLE ALWAYS;
