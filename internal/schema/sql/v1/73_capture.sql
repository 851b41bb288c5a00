-- The event triggers that capture DDL.
--
--   start    finds the statement's text, takes the turn, fences what it guesses
--            will need it, and notes the facts of the tables that it names.
--   rewrite  fences, as a rewrite is never additive, before the work is done.
--   drop     notes what went.
--   end      judges by effect: refuses, or fences what still needs it, and sends.
--
-- Each statement has a frame from start to end. A rollback takes frames and
-- messages along. The concurrent index commands commit on the way, so they have
-- no frame and take the turn at their end.

CREATE UNLOGGED TABLE mm_private.frames (
    xid       xid8    NOT NULL,
    depth     integer NOT NULL,
    -- open: to be judged. nested: inside another, so it must be temporary.
    -- ignored: a peer does it by itself, or it is local. ours: we are at work.
    -- replay: the next statement is a peer's.
    state     text    NOT NULL,
    tag       text    NOT NULL,
    author    jsonb,
    sql       text,
    outline   text,
    -- The epoch at the start, if the turn was not taken then.
    epoch     bigint,
    named     oid[],
    guessed   oid[],
    -- By table: its facts, and why it was rewritten.
    before    jsonb,
    rewritten jsonb,
    -- What a peer has to do before the statement, and the sequences in that.
    prepare   jsonb,
    widened   oid[],
    dropped   jsonb,
    PRIMARY KEY (xid, depth)
);

-- One thing that a statement created or altered.
CREATE TYPE mm_private.object AS (catalog oid, id oid, tag text, type text, schema text, identity text, temporary boolean);

CREATE FUNCTION mm_private.top_frame() RETURNS mm_private.frames LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT f FROM mm_private.frames f WHERE xid = pg_current_xact_id_if_assigned() ORDER BY depth DESC LIMIT 1);
END $$;

CREATE FUNCTION mm_private.ddl_is_local() RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('mm.local_ddl', true) IS NOT DISTINCT FROM 'on'
   AND (SELECT rolsuper FROM pg_catalog.pg_roles WHERE rolname = session_user);

-- Any code can set mm.local_ddl, also an owner's that runs with the owner's rights
-- in a superuser's session. It counts only for a role that the superuser has chosen.
CREATE FUNCTION mm_private.may_stay_local() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN mm_private.ddl_is_local() AND EXISTS (
        SELECT FROM pg_authid WHERE rolname = (current_setting('mm.ddl_author')::jsonb ->> 'role')::name
        AND (rolsuper OR rolname = current_setting('role')));
END $$;

-- Runs as the author, just before the trigger that reads what it sets, so
-- nothing that the author set can get through. It must leave search_path alone.
CREATE FUNCTION mm_private.note_author() RETURNS event_trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_catalog.set_config('mm.ddl_author', pg_catalog.jsonb_build_object(
        'role', current_user, 'search_path', pg_catalog.current_setting('search_path'),
        'schemas', pg_catalog.current_schemas(true))::pg_catalog.text, true);
END $$;

-- The author, with the settings that change what a statement means.
CREATE FUNCTION mm_private.author() RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    noted jsonb := current_setting('mm.ddl_author');
BEGIN
    RETURN noted - 'search_path' || jsonb_build_object('settings', jsonb_build_object('search_path', noted -> 'search_path') || (
        SELECT jsonb_object_agg(name, current_setting(name)) FROM unnest('{DateStyle, IntervalStyle, TimeZone, timezone_abbreviations,
            standard_conforming_strings, backslash_quote, array_nulls, transform_null_equals, extra_float_digits, bytea_output, xmloption,
            xmlbinary, row_security, default_tablespace, default_table_access_method, default_text_search_config}'::text[]) name));
END $$;

CREATE FUNCTION mm_private.is_concurrent(outline text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN outline ~ '^(create (unique )?|drop )index concurrently ';

-- Whether a statement may be about temporary objects, which need no turn.
CREATE FUNCTION mm_private.may_be_temporary(frame mm_private.frames) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN frame.outline IS NULL
        OR frame.outline ~ '^create (or replace )?(global |local )?temp(orary)? | pg_temp\.'
        OR frame.author -> 'settings' ->> 'search_path' ~ '^"?pg_temp'
        OR pg_my_temp_schema() <> 0 AND EXISTS (
            SELECT FROM pg_depend d JOIN pg_class c ON c.oid = d.objid
            WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = pg_my_temp_schema() AND d.classid = 'pg_class'::regclass
              AND (c.oid = ANY (frame.named || mm_private.tables_of(frame.named))
                   OR frame.tag = 'CREATE VIEW' AND strpos(frame.outline, c.relname) > 0));
END $$;

-- A concurrent index with expressions brings code into its table at its first
-- commit, without a lock that waits for workers who write the table with our rights.
CREATE FUNCTION mm_private.wait_out_workers(frame mm_private.frames) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    target regclass;
BEGIN
    FOR target IN SELECT t.rel FROM mm.tables t JOIN pg_class c ON c.oid = t.rel JOIN pg_authid a ON a.rolname = frame.author ->> 'role'
                  WHERE NOT a.rolsuper AND pg_has_role(a.oid, c.relowner, 'USAGE')
                    AND (c.oid = ANY (frame.named) OR frame.outline ~ '^[^(]*&') -- a name with Unicode escapes can be any
                  ORDER BY t.rel LOOP
        -- The statement's own lock comes first, so that no worker waits for it too.
        EXECUTE format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', target);
        PERFORM FROM mm.tables WHERE rel = target FOR NO KEY UPDATE;
    END LOOP;
END $$;

CREATE FUNCTION mm_private.ddl_start() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lc_messages = 'C' AS $$
DECLARE
    outer_frame mm_private.frames := mm_private.top_frame();
    frame       mm_private.frames;
    context     text;
    rest        bytea;
    alone       boolean := false;
    local       boolean;
BEGIN
    IF outer_frame.state = 'ours' OR TG_TAG = 'REINDEX' THEN
        RETURN;
    END IF;
    IF outer_frame.state = 'replay' THEN
        -- The frame stays for the statements that have others inside.
        UPDATE mm_private.frames SET state = 'ignored', tag = TG_TAG, dropped = '[]' WHERE xid = outer_frame.xid;
        DELETE FROM mm_private.frames WHERE xid = outer_frame.xid AND TG_TAG !~ 'EXTENSION|^REFRESH';
        RETURN;
    END IF;
    local := mm_private.may_stay_local() OR EXISTS (SELECT FROM mm_private.frames WHERE xid = outer_frame.xid AND tag ~ 'EXTENSION');
    GET DIAGNOSTICS context = PG_CONTEXT;
    context := substring(context FROM '\n(.*)$');
    IF TG_TAG = 'SELECT INTO' THEN
        NULL; -- its text is not needed
    ELSIF context IS NULL AND outer_frame.xid IS NULL THEN
        SELECT * INTO frame.sql, frame.outline, rest, alone FROM mm_private.top_statement();
    ELSIF NOT local THEN
        SELECT * INTO frame.sql, frame.outline FROM mm_private.nested_statement(context);
    END IF;
    IF NOT local AND EXISTS (SELECT FROM mm_private.frames WHERE xid = outer_frame.xid AND tag ~ '^REFRESH') THEN
        -- PostgreSQL hides what these do, so only those pass that it runs itself for CONCURRENTLY.
        local := context ~ ('^SQL statement "(CREATE TEMP TABLE '
                            '|(ALTER TABLE pg_temp_\d+\.\w+ ADD COLUMN \w+|DROP TABLE pg_temp_\d+\.\w+,) pg_temp_\d+\.\w+"(\n|$))');
        PERFORM mm_private.refuse_to_replicate(format('%s from inside another DDL statement', TG_TAG), NULL, 'Run it by itself.') WHERE local IS NOT TRUE;
    END IF;
    IF local AND outer_frame.xid IS NULL AND TG_TAG !~ '^REFRESH' THEN
        RETURN;
    ELSIF split_part(frame.outline, ' ', 1) <> lower(split_part(TG_TAG, ' ', 1)) THEN
        frame.sql := NULL;
        frame.outline := NULL;
    END IF;
    frame.depth := coalesce(outer_frame.depth, 0) + 1;
    frame.state := CASE WHEN local THEN 'ignored' WHEN frame.depth > 1 THEN 'nested' ELSE 'open' END;
    frame.tag := TG_TAG;
    frame.rewritten := '{}';
    frame.dropped := '[]';
    IF NOT local THEN
        frame.author := mm_private.author();
        frame.named := mm_private.named_relations(frame.outline, mm_private.schemas_of(frame));
    END IF;
    IF frame.state = 'open' THEN
        PERFORM mm_private.refuse_early(frame);
        IF mm_private.is_concurrent(frame.outline) THEN
            PERFORM mm_private.require_mmnode() WHERE NOT mm_private.may_be_temporary(frame);
            PERFORM mm_private.wait_out_workers(frame) WHERE TG_TAG = 'CREATE INDEX' AND frame.outline !~ '^[^(]*\([^(]*\)$';
            RETURN;
        END IF;
        frame := mm_private.open_frame(frame, rest, alone AND statement_timestamp() = transaction_timestamp());
    END IF;
    frame.xid := pg_current_xact_id();
    INSERT INTO mm_private.frames SELECT frame.*;
END $$;

CREATE FUNCTION mm_private.schemas_of(frame mm_private.frames) RETURNS name[] LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT jsonb_array_elements_text(frame.author -> 'schemas'))::name[];

-- A statement that is not alone in its transaction fences whatever it locks:
-- a later one may need a fence, which those locks would then stand in the way of.
CREATE FUNCTION mm_private.guess_fence(frame mm_private.frames, rest bytea, alone boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    author   oid := (SELECT oid FROM pg_authid WHERE rolname = frame.author ->> 'role');
    tables   oid[] := frame.guessed;
    outlines text[] := ARRAY[frame.outline];
    later    text;
BEGIN
    IF alone AND mm_private.looks_additive(frame.outline, tables) THEN
        RETURN;
    END IF;
    FOR later IN SELECT outline FROM mm_private.statements(rest) LOOP
        EXIT WHEN later ~ '^(commit|end|rollback|abort)( (work|transaction))?$';
        IF later ~ '^(create|alter|drop) ' THEN
            tables := tables || mm_private.locked_tables(later, mm_private.schemas_of(frame));
            outlines := outlines || later;
        END IF;
    END LOOP;
    -- PostgreSQL has not yet checked the author's rights.
    tables := ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (tables)
                    AND (pg_has_role(author, relowner, 'USAGE') OR has_table_privilege(author, oid, 'REFERENCES, TRIGGER')));
    PERFORM mm_private.fence(tables, false, EXISTS (SELECT FROM unnest(outlines) o WHERE o ~ '^(alter|drop) | partition of '));
END $$;

CREATE FUNCTION mm_private.open_frame(frame mm_private.frames, rest bytea, alone boolean) RETURNS mm_private.frames LANGUAGE plpgsql AS $$
DECLARE
    watched oid[];
BEGIN
    IF mm_private.may_be_temporary(frame) OR mm_private.outside_scope(frame) THEN
        frame.epoch := (SELECT epoch FROM mm.epoch);
    ELSIF (mm_private.my_turn()).xid IS NULL THEN
        PERFORM mm_private.take_turn();
        -- Waiting for the turn may have brought in a peer's DDL.
        frame.named := mm_private.named_relations(frame.outline, mm_private.schemas_of(frame));
    END IF;
    frame.guessed := mm_private.locked_tables(frame.outline, mm_private.schemas_of(frame));
    IF frame.epoch IS NULL THEN
        PERFORM mm_private.guess_fence(frame, rest, alone);
    END IF;
    watched := CASE
        WHEN frame.outline ~ '^alter (table|index) |^create unique index |^drop index ' THEN mm_private.tables_of(frame.named)
        WHEN frame.tag = 'CREATE TABLE' THEN ARRAY(SELECT partdefid FROM pg_partitioned_table WHERE partrelid = ANY (frame.guessed) AND partdefid <> 0)
    END;
    frame.before := (SELECT coalesce(jsonb_object_agg(rel, mm_private.facts(rel)), '{}') FROM unnest(mm_private.with_descendants(watched)) rel);

    frame.widened := ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (mm_private.altered_sequences(frame.outline, frame.named)) AND relpersistence <> 't');
    frame.prepare := jsonb_build_object(
        'widen', ARRAY(SELECT mm_private.name_of(s) FROM unnest(frame.widened) s),
        -- PostgreSQL does not let a published table become unlogged.
        'disown', ARRAY(SELECT mm_private.name_of(oid) FROM pg_class WHERE oid = frame.named[1] AND frame.outline ~ '^alter table .* set unlogged( |$)'
                        AND relkind = 'r' AND relpersistence = 'p' AND pg_has_role((frame.author ->> 'role')::name, relowner, 'USAGE')));
    IF frame.prepare <> '{"widen": [], "disown": []}' THEN
        INSERT INTO mm_private.frames (xid, depth, state, tag) VALUES (pg_current_xact_id(), frame.depth, 'ours', frame.tag);
        PERFORM mm_private.fence(frame.named[1:1], true) WHERE frame.prepare -> 'disown' <> '[]';
        PERFORM mm_private.as_replica('mm_private.before_statement', frame.prepare);
        DELETE FROM mm_private.frames WHERE xid = pg_current_xact_id() AND depth = frame.depth;
    END IF;
    RETURN frame;
END $$;

-- Calls one of our functions that run DDL. The replica role keeps users' event
-- triggers from running as us, but costs every cached plan, so it is set only for them.
CREATE FUNCTION mm_private.as_replica(func regproc, message jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    role   text := current_setting('session_replication_role');
    others boolean := EXISTS (SELECT FROM pg_event_trigger WHERE evtenabled = 'O');
BEGIN
    PERFORM set_config('session_replication_role', 'replica', true) WHERE others;
    EXECUTE format('SELECT %s($1)', func) USING message;
    PERFORM set_config('session_replication_role', role, true) WHERE others;
END $$;

CREATE FUNCTION mm_private.ddl_rewrite() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    frame mm_private.frames := mm_private.top_frame();
    rel   oid := pg_event_trigger_table_rewrite_oid();
BEGIN
    IF frame.state = 'open' THEN
        PERFORM mm_private.fence(ARRAY[rel], true) WHERE mm_private.replicated(ARRAY[rel]) <> '{}';
        UPDATE mm_private.frames SET rewritten = rewritten || jsonb_build_object(rel, pg_event_trigger_table_rewrite_reason())
        WHERE xid = frame.xid AND depth = frame.depth;
    END IF;
END $$;

CREATE FUNCTION mm_private.our_triggers() RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN '{mm_guard, mm_change, mm_change_replica, mm_truncate}'::text[];

CREATE FUNCTION mm_private.ddl_drop() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    frame mm_private.frames := mm_private.top_frame();
    gone  jsonb;
BEGIN
    IF frame.state = 'ours' THEN
        RETURN;
    END IF;
    gone := (SELECT coalesce(jsonb_agg(jsonb_build_object('id', objid::bigint, 'type', object_type, 'schema', schema_name, 'identity', object_identity,
                     'original', original, 'temporary', is_temporary OR object_identity ~ ' on pg_temp(_\d+)?\.')), '[]')
             FROM pg_event_trigger_dropped_objects() WHERE original OR normal OR object_type IN ('table', 'sequence', 'table column'));
    IF frame.state IN ('open', 'nested') THEN
        PERFORM mm_private.refuse(format('trigger %s belongs to pgmm', d.object_identity), 'Rows replicate through it.',
                                  'To keep a table from replicating, run mmctl table exclude.')
        FROM pg_event_trigger_dropped_objects() d JOIN pg_namespace n ON n.nspname = d.address_names[1]
        JOIN pg_class c ON (c.relnamespace, c.relname) = (n.oid, d.address_names[2]::name)
        WHERE d.object_type = 'trigger' AND d.address_names[3] = ANY (mm_private.our_triggers());
    END IF;
    IF frame.xid IS NOT NULL THEN
        UPDATE mm_private.frames SET dropped = dropped || gone WHERE xid = frame.xid AND depth = frame.depth;
    ELSIF mm_private.ddl_is_local() THEN
        PERFORM mm_private.forget_dropped() WHERE gone @> '[{"type": "table", "temporary": false}]' OR gone @> '[{"type": "sequence", "temporary": false}]';
    ELSE
        INSERT INTO mm_private.frames (xid, depth, state, tag, sql, outline, rewritten, dropped)
        VALUES (pg_current_xact_id(), 1, 'concurrent', TG_TAG, current_query(), 'drop index concurrently', '{}', gone);
    END IF;
END $$;

CREATE FUNCTION mm_private.ddl_end() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    frame mm_private.frames := mm_private.top_frame();
    made  mm_private.object[];
BEGIN
    IF frame.state = 'ours' OR TG_TAG = 'REINDEX' OR frame.xid IS NULL AND mm_private.ddl_is_local() THEN
        RETURN;
    ELSIF frame.xid IS NULL THEN
        INSERT INTO mm_private.frames (xid, depth, state, tag, rewritten, dropped)
        VALUES (pg_current_xact_id(), 1, 'concurrent', TG_TAG, '{}', '[]') RETURNING * INTO frame;
    END IF;
    IF frame.state <> 'ignored' THEN
        made := ARRAY(SELECT (classid, objid, command_tag, object_type, schema_name, object_identity,
                              schema_name IS NOT DISTINCT FROM 'pg_temp' OR coalesce(object_identity ~ ' on pg_temp(_\d+)?\.', false))::mm_private.object
                      FROM pg_event_trigger_ddl_commands() WHERE NOT in_extension OR classid = 'pg_extension'::regclass);
        IF frame.state = 'concurrent' THEN
            frame := mm_private.concurrent_frame(frame, made);
        END IF;
        IF mm_private.must_replicate(frame, made) THEN
            UPDATE mm_private.frames SET state = 'ours' WHERE xid = frame.xid AND depth = frame.depth;
            PERFORM mm_private.replicate(frame, made);
        ELSIF frame.widened <> '{}' THEN
            UPDATE mm_private.frames SET state = 'ours' WHERE xid = frame.xid AND depth = frame.depth;
            PERFORM mm_private.narrow_sequence(seq, mm_private.plan_sequence(seq)) FROM unnest(frame.widened) seq;
        END IF;
    END IF;
    DELETE FROM mm_private.frames WHERE xid = frame.xid AND depth = frame.depth;
END $$;
