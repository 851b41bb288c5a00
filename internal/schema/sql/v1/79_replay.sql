-- Applies the steps of a peer's DDL transaction, inside the worker's transaction.
-- The worker calls begin_step and, if that returns a role, run_step; it then scrubs
-- its session, where the author's code may have left anything, and calls end_step.
--
-- Waits for locks stay below an application's deadlock_timeout, so that it is
-- the worker that gives way and tries again.

-- The role whose rights a step runs with, or NULL if it runs no statement.
CREATE FUNCTION mm_private.step_role(message jsonb) RETURNS name LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE
        WHEN message ->> 'step' = 'statement' THEN message ->> 'role'
        WHEN message ->> 'step' = 'unseen' AND message ->> 'server' IS DISTINCT FROM mm_private.server_id() THEN message ->> 'role'
        WHEN message ->> 'step' = 'function' AND to_regprocedure(message ->> 'signature') IS NULL THEN message ->> 'owner'
        WHEN message ->> 'step' IN ('empty', 'rows') THEN (
            SELECT CASE WHEN mm_private.runs_user_code(oid) THEN pg_get_userbyid(relowner) ELSE current_user END
            FROM pg_class WHERE oid = (message ->> 'table')::regclass)
    END;
END $$;

CREATE FUNCTION mm_private.begin_step(message jsonb) RETURNS oid LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '700ms' SET mm.local_ddl = on AS $$
DECLARE
    target  bigint := message -> 'epoch';
    reached bigint := (SELECT epoch FROM mm.epoch);
    role    name;
BEGIN
    IF (message -> 'version')::integer > 1 THEN
        PERFORM mm_private.refuse('a newer release wrote this DDL', NULL, 'upgrade mmnode on this node');
    ELSIF reached NOT IN (target - 1, target) THEN
        PERFORM mm_private.refuse(format('DDL of epoch %s arrived at epoch %s', target, reached), NULL, NULL, '55000');
    ELSIF reached < target AND EXISTS (SELECT FROM mm.held) THEN
        PERFORM mm_private.take_over_plugs();
        PERFORM mm_private.lift_backstop();
    END IF;
    PERFORM mm_private.record_message(message);
    CASE message ->> 'step'
    WHEN 'statement' THEN
        PERFORM mm_private.before_statement(message);
    WHEN 'unseen' THEN
        PERFORM mm_private.forget_dropped();
    WHEN 'counters' THEN
        PERFORM mm_private.store_counters(t::regclass, ARRAY(SELECT jsonb_array_elements_text(message -> 'columns'))::name[])
        FROM jsonb_array_elements_text(message -> 'tables') t;
    WHEN 'fence', 'function', 'empty', 'rows' THEN
        NULL;
    END CASE;
    role := mm_private.step_role(message);
    IF role IS NULL THEN
        RETURN NULL;
    END IF;
    -- A table with a deferred check pending cannot be altered.
    SET CONSTRAINTS ALL IMMEDIATE;
    -- Unlike SET ROLE, this cannot be left by the code that it runs.
    CREATE FUNCTION mm_private.run_as_author(statement text, settings jsonb, rows jsonb) RETURNS void LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = pg_catalog, public, pg_temp AS $f$
    BEGIN
        PERFORM pg_catalog.set_config(key, value, true) FROM pg_catalog.jsonb_each_text(settings);
        IF rows IS NULL THEN EXECUTE statement; ELSE EXECUTE statement USING rows; END IF;
    END $f$;
    EXECUTE format('ALTER FUNCTION mm_private.run_as_author OWNER TO %I', role);
    INSERT INTO mm_private.frames (xid, depth, state, tag) SELECT pg_current_xact_id(), 1, 'replay', ''
    WHERE message ->> 'step' IN ('statement', 'function');
    RETURN quote_ident(role)::regrole;
END $$;

CREATE FUNCTION mm_private.step_statement(message jsonb) RETURNS text LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target regclass := message ->> 'table';
BEGIN
    RETURN CASE message ->> 'step'
        WHEN 'empty' THEN format('DELETE FROM ONLY %s', mm_private.name_of(target))
        -- Through a row literal, since the owner may have no right to name a column's type.
        WHEN 'rows' THEN (
            SELECT format($i$INSERT INTO %1$s %2$s OVERRIDING SYSTEM VALUE SELECT %3$s FROM (
                              SELECT ('(' || array_to_string(ARRAY[%4$s]::text[], ',', '') || ')')::%1$s FROM jsonb_array_elements($1) r OFFSET 0) s(whole)$i$,
                mm_private.name_of(target),
                '(' || string_agg(quote_ident(attname), ', ' ORDER BY attnum) FILTER (WHERE attgenerated = '') || ')',
                string_agg(format('(whole).%I', attname), ', ' ORDER BY attnum) FILTER (WHERE attgenerated = ''),
                string_agg(format($v$'"' || replace(replace(r ->> %s, '\', '\\'), '"', '""') || '"'$v$, place - 1), ', ' ORDER BY attnum))
            FROM pg_attribute LEFT JOIN jsonb_array_elements_text(message -> 'columns') WITH ORDINALITY c(name, place) ON attname = name
            WHERE attrelid = target AND attnum > 0 AND NOT attisdropped)
        ELSE message ->> 'sql'
    END;
END $$;

-- Nothing may follow the author's code here: it can have changed any setting.
CREATE FUNCTION mm_private.run_step(message jsonb) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '700ms' SET mm.local_ddl = on SET check_function_bodies = off
SET enable_seqscan = on SET plan_cache_mode = auto AS $$
BEGIN
    IF message ->> 'server' IS NULL THEN
        PERFORM mm_private.run_as_author(mm_private.step_statement(message), message -> 'settings', message -> 'rows');
        RETURN;
    END IF;
    BEGIN
        PERFORM mm_private.run_as_author(message ->> 'sql', message -> 'settings', NULL);
    EXCEPTION WHEN duplicate_object OR undefined_object THEN
        -- Another node on this server may have got there first.
        IF message ->> 'sql' !~* '^(create|drop)\M|\mrename\M' OR SQLSTATE = '42704' AND message ->> 'sql' ~* '^create' THEN
            RAISE;
        END IF;
    END;
END $$;

-- Returns whether the step can have deferred triggers, which the role's runner must then fire.
CREATE FUNCTION mm_private.end_step(message jsonb, role oid) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '700ms' SET mm.local_ddl = on AS $$
BEGIN
    DELETE FROM mm_private.frames WHERE xid = pg_current_xact_id();
    DROP FUNCTION IF EXISTS mm_private.run_as_author;
    IF message ->> 'step' = 'statement' THEN
        PERFORM mm_private.after_statement(message);
    ELSIF message ->> 'step' = 'unseen' THEN
        PERFORM mm_private.forget_dropped();
    END IF;
    SET CONSTRAINTS ALL DEFERRED;
    PERFORM mm_private.runner(role) FROM pg_trigger WHERE tgdeferrable AND tgenabled IN ('A', 'R') LIMIT 1;
    RETURN FOUND;
END $$;
