-- Which objects DDL replicates, in a cluster that shares less than the whole database.

CREATE TABLE mm.scope (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    scope    text NOT NULL CHECK (scope IN ('tables', 'dependents', 'database'))
);
INSERT INTO mm.scope (scope) VALUES ('database');

-- The user-defined functions that the shared parts of these tables and types call, innermost first.
CREATE FUNCTION mm_private.functions_needed(tables oid[], types oid[]) RETURNS SETOF oid LANGUAGE plpgsql STABLE AS $$
DECLARE
    dependents boolean := (SELECT scope <> 'tables' FROM mm.scope);
BEGIN
    RETURN QUERY
    WITH RECURSIVE used(catalog, id, depth) AS (
        SELECT *, 0 FROM (
            SELECT tableoid, oid FROM pg_attrdef WHERE adrelid = ANY (tables)
            UNION ALL SELECT tableoid, oid FROM pg_class WHERE oid = ANY (tables)
            UNION ALL SELECT tableoid, oid FROM pg_type WHERE oid = ANY (types)
            UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE (conrelid = ANY (tables) OR contypid = ANY (types)) AND contype <> 't'
            UNION ALL SELECT 'pg_class'::regclass, indexrelid FROM pg_index WHERE indrelid = ANY (tables) AND (dependents OR indisunique OR indisexclusion)
            UNION ALL SELECT tableoid, oid FROM pg_trigger WHERE dependents AND tgrelid = ANY (tables) AND tgname NOT LIKE 'mm\_%'
            UNION ALL SELECT tableoid, oid FROM pg_policy WHERE dependents AND polrelid = ANY (tables)
            UNION ALL SELECT tableoid, oid FROM pg_rewrite WHERE dependents AND ev_class = ANY (tables)) parts
        UNION
        SELECT refclassid, refobjid, depth + 1 FROM used JOIN pg_depend ON (classid, objid) = (catalog, id)
        WHERE refclassid = 'pg_proc'::regclass AND depth < 20)
    SELECT id FROM used
    WHERE depth > 0 AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = (catalog, id) AND deptype IN ('e', 'i'))
    GROUP BY id ORDER BY max(depth) DESC;
END $$;

-- Whether a statement is about something that the nodes do not share. A function
-- is shared from the time that a table needs it. Types, sequences, schemas and
-- extensions always are, so that they are there when one does.
CREATE FUNCTION mm_private.outside_scope(frame mm_private.frames) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    scope text := (SELECT s.scope FROM mm.scope s);
    kind  text := substring(frame.outline FROM
        '^(?:(?:create|alter|drop|refresh)(?: or replace| unique| unlogged| constraint| recursive)*|(?:comment|security|grant|revoke)(?: .*)? on(?: all)?) (\S+)');
    names name[];
BEGIN
    IF scope = 'database' OR frame.outline IS NULL OR frame.outline ~ '^drop .* cascade$' AND frame.guessed <> '{}' AND kind = 'function' THEN
        RETURN false;
    ELSIF kind IN ('function', 'routine') THEN
        names := ARRAY(SELECT parts[cardinality(parts)] FROM mm_private.names_after(frame.outline, 'function|routine|exists') parts);
        RETURN NOT EXISTS (SELECT FROM mm_private.functions_needed(ARRAY(SELECT mm_private.user_tables()::oid), ARRAY(SELECT oid FROM pg_type WHERE typtype = 'd')) f
                           JOIN pg_proc p ON p.oid = f WHERE proname = ANY (names));
    ELSIF kind IN ('index', 'trigger', 'rule', 'policy', 'statistics') AND scope = 'tables' THEN
        RETURN frame.outline NOT LIKE 'create unique %' AND frame.tag <> 'DROP INDEX'
           AND NOT (kind = 'index' AND EXISTS (SELECT FROM pg_index WHERE indexrelid = ANY (frame.named) AND (indisunique OR indisexclusion)));
    END IF;
    RETURN kind IN ('view', 'materialized', 'procedure', 'aggregate', 'operator', 'cast', 'conversion', 'text', 'foreign', 'server', 'user',
                    'publication', 'language', 'transform', 'access', 'functions', 'procedures', 'routines') OR frame.tag = 'IMPORT FOREIGN SCHEMA'
        OR frame.tag NOT LIKE 'CREATE TABLE%' AND EXISTS (SELECT FROM pg_class WHERE oid = frame.named[1] AND relkind IN ('v', 'm', 'f'));
END $$;

-- Gives the peers the functions that a statement may have made its tables need.
CREATE FUNCTION mm_private.send_functions(frame mm_private.frames, tables oid[], made mm_private.object[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    func pg_proc;
BEGIN
    IF (SELECT scope FROM mm.scope) = 'database' OR frame.tag LIKE 'DROP %' THEN
        RETURN;
    END IF;
    FOR func IN SELECT p.* FROM mm_private.functions_needed(tables || frame.named, ARRAY(SELECT id FROM unnest(made) WHERE catalog = 'pg_type'::regclass))
                WITH ORDINALITY f(id, place) JOIN pg_proc p ON p.oid = f.id ORDER BY place LOOP
        PERFORM mm_private.send(jsonb_build_object('step', 'function', 'signature', func.oid::regprocedure::text,
            'owner', pg_get_userbyid(func.proowner), 'sql', pg_get_functiondef(func.oid)));
    END LOOP;
END $$;
