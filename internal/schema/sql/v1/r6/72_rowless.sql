-- A view or foreign table has no rows to replicate. But DDL on it reaches
-- the tables that use its row type in a column, and a foreign table's children.

CREATE FUNCTION mm_private.may_reshape(outline text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN outline ~ '^alter ((foreign )?table|(materialized )?view) |^create or replace (recursive )?view ';

CREATE FUNCTION mm_private.row_type_users(rels oid[]) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT mm_private.dependent_tables(array_agg('pg_type'::regclass::oid), array_agg(reltype)) FROM pg_class WHERE oid = ANY (rels));
END $$;

-- The views and foreign tables whose columns, constraints or names the statement has changed.
CREATE FUNCTION mm_private.reshaped(frame mm_private.frames) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT oid FROM jsonb_each(frame.before) JOIN pg_class ON oid = key::oid
                 WHERE CASE WHEN relkind IN ('v', 'm', 'f') THEN (
                     SELECT fenced OR added <> '{}' FROM mm_private.effect_on(oid, ARRAY(SELECT jsonb_array_elements_text(value)))) END);
END $$;

-- The replicated tables that a statement will reach by way of views and foreign tables, as far as its text tells.
CREATE FUNCTION mm_private.tables_beyond(outline text, schemas name[]) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    rels oid[];
BEGIN
    IF mm_private.may_reshape(outline) AND outline !~ '^alter [^(,]* (owner to \S+|(options|set|reset) \([^()]*\))$' THEN
        rels := mm_private.with_descendants((mm_private.named_relations(outline, schemas))[1:1]);
        rels := mm_private.with_descendants(ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (rels) AND relkind IN ('v', 'm', 'f')));
    END IF;
    RETURN CASE WHEN rels <> '{}' THEN mm_private.replicated(rels) || mm_private.row_type_users(rels) ELSE '{}' END;
END $$;

ALTER FUNCTION mm_private.locked_tables RENAME TO tables_locked_by_name;

CREATE FUNCTION mm_private.locked_tables(outline text, schemas name[]) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN mm_private.tables_locked_by_name(outline, schemas) || mm_private.tables_beyond(outline, schemas);
END $$;

ALTER FUNCTION mm_private.open_frame RENAME TO open_tables_frame;

-- The kind that a statement names says little: ALTER VIEW renames a table's column too.
CREATE FUNCTION mm_private.open_frame(frame mm_private.frames, rest bytea, alone boolean) RETURNS mm_private.frames LANGUAGE plpgsql AS $$
BEGIN
    -- A new column only looks additive if it widens a row type.
    IF alone AND frame.outline ~ ' add ' THEN
        alone := mm_private.tables_beyond(frame.outline, mm_private.schemas_of(frame)) = '{}';
    END IF;
    frame := mm_private.open_tables_frame(frame, rest, alone);
    IF mm_private.may_reshape(frame.outline) AND NOT frame.before ? frame.named[1]::text THEN
        frame.before := frame.before || (
            SELECT coalesce(jsonb_object_agg(oid, mm_private.facts(oid)), '{}') FROM pg_class
            WHERE oid = ANY (ARRAY(SELECT unnest(mm_private.with_descendants(frame.named[1:1])))) AND relkind IN ('r', 'p', 'v', 'm', 'f')
              AND (relkind NOT IN ('v', 'm') OR mm_private.row_type_users(ARRAY[oid]) <> '{}')
              -- A child that was made on this node alone is not the peers' concern.
              AND (mm_private.replicated(ARRAY[oid]) <> '{}' OR NOT mm_private.should_replicate(oid)));
        IF frame.tag = 'ALTER FOREIGN TABLE' AND mm_private.replicated(mm_private.with_descendants(frame.named[1:1])) <> '{}' THEN
            frame.tag := 'ALTER TABLE'; -- which it is to the children
        END IF;
    END IF;
    RETURN frame;
END $$;

ALTER FUNCTION mm_private.tables_to_fence RENAME TO usual_tables_to_fence;

CREATE FUNCTION mm_private.tables_to_fence(frame mm_private.frames, made mm_private.object[], effects mm_private.effect[], created oid[])
RETURNS oid[] LANGUAGE plpgsql AS $$
DECLARE
    -- Those that are new or unused, or whose names could not be read.
    unwatched oid[] := ARRAY(SELECT id FROM unnest(made) WHERE mm_private.may_reshape(frame.outline)
                             AND type ~ '^(view|foreign table)' AND NOT frame.before ? id::text);
BEGIN
    PERFORM mm_private.refuse_to_replicate(format('this %s', frame.tag), 'The name of its table could not be read.', 'Write the name without Unicode escapes.')
    WHERE unwatched <> '{}' AND mm_private.replicated(mm_private.with_descendants(unwatched)) <> '{}';
    RETURN mm_private.usual_tables_to_fence(frame, made, effects, created) || mm_private.row_type_users(
        unwatched || mm_private.reshaped(frame)
        || ARRAY(SELECT id FROM jsonb_to_recordset(frame.dropped) d(id oid, type text) WHERE type LIKE '% column'));
END $$;

REVOKE ALL ON FUNCTION mm_private.may_reshape, mm_private.row_type_users, mm_private.reshaped, mm_private.tables_beyond,
    mm_private.locked_tables, mm_private.open_frame, mm_private.tables_to_fence FROM PUBLIC;
