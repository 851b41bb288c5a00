-- Decides what becomes of a statement that has run, and sends it.

CREATE FUNCTION mm_private.refuse_to_replicate(what text, why text, fix text DEFAULT NULL) RETURNS void LANGUAGE sql
RETURN mm_private.refuse('pgmm cannot replicate ' || what, why,
                         coalesce(fix, 'A superuser can run it on this node alone after SET mm.local_ddl = on.'));

-- Refuses what the text gives away, before any work is done.
CREATE FUNCTION mm_private.refuse_early(frame mm_private.frames) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF octet_length(frame.sql) > (SELECT statement_bytes FROM mm.ddl_limits) THEN
        PERFORM mm_private.refuse(format('this %s is longer than the limit of %s', frame.tag, pg_size_pretty(statement_bytes::bigint)), NULL,
                                  'Load data with INSERT or COPY, which have no such limit.', '54000') FROM mm.ddl_limits;
    ELSIF frame.tag LIKE '% SUBSCRIPTION' THEN
        PERFORM mm_private.refuse_to_replicate(frame.tag, 'Every node would subscribe, and each row would arrive once for each.');
    ELSIF frame.outline ~ '^(alter|(comment|security|grant|revoke) (.* )?on) large object \d' THEN
        PERFORM mm_private.refuse_to_replicate('DDL on a large object', 'Large objects stay on the node where they were made.');
    ELSIF frame.outline ~ '^alter table .* detach partition \S+ (concurrently|finalize)$' THEN
        PERFORM mm_private.refuse_to_replicate('DETACH PARTITION CONCURRENTLY', 'It commits halfway.', 'Leave out CONCURRENTLY.');
    ELSIF frame.tag ~ 'TRIGGER|^ALTER TABLE|PUBLICATION' AND EXISTS (
        SELECT FROM mm_private.names_after(frame.outline, 'trigger|publication|exists|to|,') parts
        WHERE parts[1] = ANY (mm_private.our_triggers() || '{mm_tables, mm_control}')) THEN
        PERFORM mm_private.refuse('this trigger or publication belongs to pgmm', 'Rows replicate through it.',
                                  'To keep a table from replicating, run mmctl table exclude.');
    ELSIF frame.tag IN ('DROP TABLE', 'GRANT', 'REVOKE', 'COMMENT') AND frame.outline NOT LIKE 'drop table if exists %' THEN
        PERFORM mm_private.check_tables(frame.named, '{}');
    ELSIF frame.outline ~ '^drop schema (.* )?mm(_private)?( |$)|^(drop|alter) (table|view) (if exists |only )*mm(_private)?\.' THEN
        -- Its locks would stop the workers, or deadlock with them, before the refusal at its end.
        PERFORM mm_private.refuse('this object belongs to pgmm', NULL, 'mmctl leave removes what pgmm has installed.');
    ELSIF frame.outline LIKE 'drop index concurrently %' AND EXISTS (
        SELECT FROM pg_index i JOIN pg_class c ON c.oid = indexrelid JOIN mm.tables ON rel = indrelid AND key_index = relname
        WHERE indexrelid = ANY (frame.named)) THEN
        PERFORM mm_private.refuse_to_replicate('DROP INDEX CONCURRENTLY of a table''s key',
            'Rows are matched by this index, so its table must be fenced.', 'Leave out CONCURRENTLY.');
    END IF;
END $$;

-- The frame that a concurrent index command would have had. A peer runs the
-- plain command, inside its transaction, and under the name that was chosen here.
CREATE FUNCTION mm_private.concurrent_frame(frame mm_private.frames, made mm_private.object[]) RETURNS mm_private.frames LANGUAGE plpgsql AS $$
DECLARE
    index pg_index := (SELECT i FROM pg_index i WHERE indexrelid = made[1].id);
BEGIN
    frame.author := mm_private.author();
    frame.before := '{}';
    frame.prepare := '{}';
    IF frame.tag = 'CREATE INDEX' THEN
        frame.sql := pg_get_indexdef(index.indexrelid);
        frame.outline := coalesce((mm_private.lex(convert_to(frame.sql, 'UTF8'), 0)).outline, 'create index if not exists');
        frame.author := jsonb_set(frame.author, '{settings,search_path}', '"pg_catalog"');
        frame.author := jsonb_set(frame.author, '{settings,default_tablespace}', to_jsonb(coalesce((
            SELECT spcname FROM pg_class c JOIN pg_tablespace t ON t.oid = reltablespace WHERE c.oid = index.indexrelid), '')));
        IF index.indisunique THEN
            frame.before := jsonb_build_object(index.indrelid, ARRAY(
                SELECT fact FROM unnest(mm_private.facts(index.indrelid)) fact WHERE fact NOT LIKE format('unique %s %%', index.indexrelid)));
            IF (SELECT key_index FROM mm.tables WHERE rel = index.indrelid) IS DISTINCT FROM (mm_private.key_of(index.indrelid)).key_index THEN
                frame.before := jsonb_insert(frame.before, ARRAY[index.indrelid::text, '0'], '"key before"');
            END IF;
        END IF;
    ELSE
        frame.outline := 'drop index if exists';
    END IF;
    RETURN frame;
END $$;

-- Returns false for a statement that stays local, and refuses one that can neither stay nor go.
CREATE FUNCTION mm_private.must_replicate(frame mm_private.frames, made mm_private.object[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    from_query boolean := frame.tag IN ('CREATE TABLE AS', 'SELECT INTO');
    temporary  boolean;
    permanent  boolean;
    ours       text;
BEGIN
    SELECT bool_or(o.temporary), bool_or(NOT o.temporary),
           min(identity) FILTER (WHERE schema IN ('mm', 'mm_private') OR type = 'schema' AND identity IN ('mm', 'mm_private'))
    INTO temporary, permanent, ours FROM (
        SELECT m.temporary, type, schema, identity FROM unnest(made) m WHERE id IS NOT NULL
        UNION ALL SELECT d.temporary, type, schema, identity
                  FROM jsonb_to_recordset(frame.dropped) d(temporary boolean, type text, schema text, identity text, original boolean)
                  WHERE (original OR schema IN ('mm', 'mm_private')) AND identity NOT LIKE 'mm\_private.run\_as\_%'
        UNION ALL SELECT relpersistence = 't', NULL, NULL, NULL FROM pg_class WHERE oid = ANY (frame.named) AND frame.tag IN ('GRANT', 'REVOKE')) o;
    IF temporary AND NOT permanent
    OR permanent IS NULL AND made = '{}' AND (from_query OR frame.outline ~ ' if (not )?exists( |$)')
    OR permanent IS NULL AND made = '{}' AND frame.outline IS NULL AND frame.tag ~ '^(CREATE|DROP) (TABLE|INDEX|VIEW|SEQUENCE)$' THEN
        RETURN false;
    ELSIF ours IS NOT NULL THEN
        PERFORM mm_private.refuse(format('%s belongs to pgmm', ours), NULL, 'mmctl leave removes what pgmm has installed.');
    ELSIF frame.state = 'nested' THEN
        PERFORM mm_private.refuse_to_replicate(format('%s from inside another DDL statement', frame.tag), 'A peer could not tell whether to run it again.',
            'Run it by itself. If an event trigger runs it, use ddl_command_end and a name that sorts after mm_ddl_end.');
    ELSIF mm_private.ddl_is_local() THEN
        PERFORM mm_private.refuse(format('code that runs as role %I cannot use mm.local_ddl', frame.author ->> 'role'), NULL,
                                  'Run the statement yourself, after SET ROLE if need be.', '42501');
    ELSIF frame.sql IS NULL AND NOT from_query THEN
        PERFORM mm_private.refuse_to_replicate(format('this %s', frame.tag), 'PostgreSQL does not give its text, as for DDL in a function written in SQL.',
                                               'Run it by itself, or from PL/pgSQL.');
    ELSIF temporary OR NOT from_query AND (frame.outline ~ ' pg_temp\.'
        OR frame.tag = 'CREATE TABLE' AND EXISTS (SELECT FROM pg_class WHERE oid = ANY (frame.named) AND relpersistence = 't' AND frame.outline ~ ' like ')) THEN
        PERFORM mm_private.refuse_to_replicate('a statement on both temporary and permanent objects', 'The other nodes do not have the temporary ones.',
                                               'Use a statement for each kind, or CREATE TABLE AS.');
    ELSIF frame.tag = 'ALTER TABLE' AND frame.before = '{}' AND mm_private.tables_of(ARRAY(SELECT id FROM unnest(made) WHERE type LIKE 'table%')) <> '{}' THEN
        PERFORM mm_private.refuse_to_replicate('this ALTER TABLE', 'The name of its table could not be read.', 'Write the name without Unicode escapes.');
    ELSIF mm_private.outside_scope(frame) THEN
        RAISE NOTICE '% stays on this node: the cluster''s scope is "%"', frame.tag, (SELECT scope FROM mm.scope);
        RETURN false;
    END IF;
    RETURN true;
END $$;

-- The tables that the statement may have changed, other than by dropping them.
CREATE FUNCTION mm_private.touched_tables(frame mm_private.frames, made mm_private.object[]) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND oid = ANY (
            ARRAY(SELECT jsonb_object_keys(frame.before)::oid)
            || mm_private.with_descendants(mm_private.tables_of(ARRAY(
                SELECT id FROM unnest(made) WHERE catalog = 'pg_class'::regclass AND tag NOT IN ('COMMENT', 'SECURITY LABEL')
                UNION ALL SELECT tgrelid FROM unnest(made) JOIN pg_trigger ON oid = id WHERE catalog = 'pg_trigger'::regclass AND tag <> 'COMMENT'
                UNION ALL SELECT ev_class FROM unnest(made) JOIN pg_rewrite ON oid = id WHERE catalog = 'pg_rewrite'::regclass AND tag <> 'COMMENT')))));
END $$;

-- The tables that have to be fenced for what the statement did.
CREATE FUNCTION mm_private.tables_to_fence(frame mm_private.frames, made mm_private.object[], effects mm_private.effect[], created oid[])
RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    reshaped oid[] := ARRAY(SELECT reltype FROM unnest(effects) e JOIN pg_class ON oid = e.rel WHERE e.fenced OR e.added <> '{}');
BEGIN
    RETURN mm_private.replicated(
        ARRAY(SELECT rel FROM unnest(effects) WHERE fenced UNION SELECT jsonb_object_keys(frame.rewritten)::oid)
        -- A foreign key from a table that is new and empty checked no row.
        || ARRAY(SELECT unnest(checked) FROM unnest(effects) WHERE checked <> '{}' AND (rel <> ALL (created)
                 OR EXISTS (SELECT FROM unnest(mm_private.with_descendants(ARRAY[rel])) t WHERE pg_relation_size(t) > 0)))
        || mm_private.dependent_tables(array_fill('pg_type'::regclass::oid, ARRAY[cardinality(reshaped)]), reshaped)
        || CASE WHEN mm_private.reaches_dependents(frame.outline) THEN
               CASE WHEN frame.tag LIKE 'DROP %' THEN frame.guessed END
               || (SELECT mm_private.dependent_tables(array_agg(catalog), array_agg(id)) FROM unnest(made)) END)
        || ARRAY(SELECT id FROM jsonb_to_recordset(frame.dropped) d(id oid, type text)
                 WHERE type IN ('table', 'table column') AND EXISTS (SELECT FROM mm.tables WHERE rel = id));
END $$;

CREATE FUNCTION mm_private.check_tables(tables oid[], created oid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM mm_private.refuse(format('the replica identity of table %s must stay FULL', t.rel), 'Conflicts are decided on whole rows.',
                              'To keep a table from replicating, run mmctl table exclude.')
    FROM mm.tables t JOIN pg_class c ON c.oid = t.rel WHERE t.rel = ANY (tables::regclass[]) AND relreplident <> 'f';
    PERFORM mm_private.refuse_to_replicate(format('DDL on table %s', t::regclass), 'It was made on this node alone.')
    FROM unnest(tables) t WHERE t <> ALL (created) AND mm_private.should_replicate(t) AND mm_private.replicated(ARRAY[t]) = '{}';
END $$;

CREATE FUNCTION mm_private.replicate(frame mm_private.frames, made mm_private.object[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    turn    mm_private.turn := mm_private.take_turn();
    queried boolean := frame.tag IN ('CREATE TABLE AS', 'SELECT INTO');
    created oid[] := ARRAY(SELECT id FROM unnest(made) WHERE type = 'table' AND tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO'));
    -- A table that has become logged is as good as new.
    logged  oid[] := ARRAY(SELECT key::oid FROM jsonb_each(frame.rewritten) WHERE value::integer & 1 = 1);
    touched oid[] := mm_private.touched_tables(frame, made);
    effects mm_private.effect[] := ARRAY(SELECT mm_private.effect_on(key::oid, ARRAY(SELECT jsonb_array_elements_text(value)))
                                         FROM jsonb_each(frame.before) WHERE key::oid = ANY (touched));
    fenced  oid[];
    resent  oid[];
    message jsonb;
BEGIN
    frame.outline := coalesce(frame.outline, '');
    IF frame.epoch < turn.epoch - 1 THEN
        RAISE serialization_failure USING MESSAGE = 'other DDL has committed while this statement ran', HINT = 'Run the transaction again.';
    END IF;
    PERFORM mm_private.check_tables(ARRAY(SELECT unnest(touched) EXCEPT SELECT unnest(logged)), created);
    PERFORM mm_private.require_on_peers((SELECT oid FROM pg_authid WHERE rolname = frame.author ->> 'role'),
        mm_private.named_needs(frame.outline)
        || mm_private.items('extension', ARRAY(SELECT hashtext(extname)::oid FROM unnest(made) JOIN pg_extension ON oid = id WHERE type = 'extension')));
    PERFORM mm_private.note_created(created) WHERE created <> '{}';
    fenced := ARRAY(SELECT unnest(mm_private.tables_to_fence(frame, made, effects, turn.created)) EXCEPT SELECT unnest(turn.created || created));
    PERFORM mm_private.fence(fenced, true);

    -- A peer builds new indexes before it is given the value of an added column.
    resent := CASE WHEN queried THEN created ELSE ARRAY(
        SELECT rel FROM unnest(effects) e
        WHERE NOT mm_private.rewrite_repeats((frame.rewritten -> rel::text)::integer, frame.outline) AND frame.rewritten ? rel::text
           OR (frame.rewritten ? rel::text OR frame.outline ~ ' (unique|primary|exclude)( |$)')
              AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND attnum = ANY (e.added) AND (atthasdef OR atthasmissing OR atttypid >= 16384))
        UNION SELECT key::oid FROM jsonb_each(frame.rewritten) WHERE NOT frame.before ? key) END;
    message := frame.prepare || jsonb_build_object(
        'step', 'statement', 'role', frame.author -> 'role', 'settings', frame.author -> 'settings',
        'fenced', fenced <> '{}' OR frame.prepare @? '$.disown[*]',
        'sql', CASE WHEN queried THEN mm_private.definition_of(created[1])
                    -- An index whose concurrent build failed exists on one node only.
                    WHEN frame.tag = 'DROP INDEX' THEN (
                        SELECT 'DROP INDEX IF EXISTS ' || string_agg(identity, ', ') || CASE WHEN frame.outline ~ ' cascade$' THEN ' CASCADE' ELSE '' END
                        FROM jsonb_to_recordset(frame.dropped) d(identity text, original boolean) WHERE original)
                    ELSE frame.sql END,
        'shown', CASE WHEN queried OR frame.tag = 'DROP INDEX' THEN frame.sql END,
        'dropped', frame.dropped <> '[]' OR frame.outline ~ ' owner to ',
        'tables', ARRAY(SELECT mm_private.name_of(t) FROM (SELECT unnest(touched) UNION SELECT unnest(mm_private.replicated(fenced))) o(t) ORDER BY t),
        'rekeyed', ARRAY(SELECT mm_private.name_of(rel) FROM unnest(effects) WHERE rekeyed),
        'added', ARRAY(SELECT mm_private.added_columns(rel, added) FROM unnest(effects) WHERE added <> '{}'),
        'sequences', mm_private.plan_sequences(frame.widened, ARRAY(SELECT id FROM unnest(made) WHERE tag = 'CREATE SEQUENCE')));
    PERFORM mm_private.send_functions(frame, touched, made);
    PERFORM mm_private.send(message);
    PERFORM mm_private.as_replica('mm_private.after_statement', message);
    PERFORM mm_private.refuse(format('the limit of %s tables is reached', tables), NULL, 'Drop or exclude a table first.', '54000')
    FROM mm.ddl_limits WHERE created || logged <> '{}' AND (SELECT count(*) FROM mm.tables) > tables;
    PERFORM mm_private.follow_counters(t, CASE WHEN frame.before ? t::text THEN ARRAY(SELECT jsonb_array_elements_text(frame.before -> t::text)) END)
    FROM unnest(touched) t WHERE EXISTS (SELECT FROM mm.tables WHERE counters <> '{}');
    PERFORM mm_private.send_rows(rel) FROM mm.tables WHERE rel = ANY (resent::regclass[]);
END $$;

-- The widened sequences come first, in the order in which a peer widens them.
CREATE FUNCTION mm_private.plan_sequences(widened oid[], created oid[]) RETURNS jsonb LANGUAGE sql
RETURN (SELECT coalesce(jsonb_agg(jsonb_build_object('name', mm_private.name_of(seq),
            'plan', CASE WHEN mm_private.name_of(seq) IS NOT NULL THEN mm_private.plan_sequence(seq) END) ORDER BY place), '[]')
        FROM unnest(widened || created) WITH ORDINALITY s(seq, place));
