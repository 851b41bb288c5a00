-- Keeps a statement from resting on what only this node has.

-- The statement with the name that its unique index got here. A peer that lacks a local
-- index would choose that one's name, and lose the unique one to its DROP INDEX.
CREATE FUNCTION mm_private.with_index_name(sql text, index oid) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    source bytea := convert_to(sql, 'UTF8');
BEGIN
    FOR at IN 1..length(source) LOOP
        CONTINUE WHEN get_byte(source, at - 1) | 32 <> ascii('x');
        IF (mm_private.lex(substr(source, 1, at), 0)).outline = 'create unique index' THEN
            RETURN format('%s %I%s', convert_from(substr(source, 1, at), 'UTF8'), (SELECT relname FROM pg_class WHERE oid = index),
                          convert_from(substr(source, at + 1), 'UTF8'));
        END IF;
    END LOOP;
END $$;

ALTER FUNCTION mm_private.replicate RENAME TO send_statement;

CREATE FUNCTION mm_private.replicate(frame mm_private.frames, made mm_private.object[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- A peer's DDL can change a key until then.
    PERFORM mm_private.take_turn();
    IF frame.outline LIKE 'create unique index on %' THEN
        frame.sql := mm_private.with_index_name(frame.sql, made[1].id);
    ELSIF frame.tag IN ('GRANT', 'REVOKE') AND frame.outline LIKE '% mm\_private.run\_as\_%' THEN -- as in a member's dump
        PERFORM mm_private.refuse('this function belongs to pgmm', 'It has another name on each node.', 'Leave out the schemas mm and mm_private.');
    ELSIF frame.tag = 'CREATE TABLE' AND frame.outline ~ ' like .* including (all|indexes)' THEN
        PERFORM mm_private.refuse_to_replicate(format('a copy of the invalid index %s', indexrelid::regclass),
            'It is on this node only, as after a concurrent build that failed.', 'Drop it first.')
        FROM pg_index JOIN pg_class c ON c.oid = indexrelid
        WHERE indrelid = ANY (frame.named) AND indisunique AND NOT indisvalid AND relkind = 'i';
    ELSIF frame.tag = 'ALTER TABLE' AND frame.outline !~ ' (unique|primary|exclude|attach)( |$)' THEN
        PERFORM mm_private.refuse_to_replicate(format('this change of table %s, which would make an invalid unique index valid', key::oid::regclass),
            'That index is on this node only, as after a concurrent build that failed.', 'Drop it first.')
        FROM jsonb_each(frame.before)
        WHERE (SELECT count(*) FROM pg_index WHERE indrelid = key::oid AND indisvalid AND (indisunique OR indisexclusion))
            > (SELECT count(*) FROM jsonb_array_elements_text(value) fact WHERE fact LIKE 'unique %')
          AND EXISTS (SELECT FROM mm.tables WHERE rel = key::oid);
    END IF;
    -- All of this goes into the message, and end_step reads it.
    frame.prepare := frame.prepare || jsonb_build_object('keys', (
        SELECT coalesce(jsonb_object_agg(mm_private.name_of(oid), (mm_private.key_of(oid)).key_columns), '{}')
        FROM pg_class WHERE oid = ANY (ARRAY(SELECT unnest(mm_private.touched_tables(frame, made)))) AND relkind = 'r'));
    PERFORM mm_private.send_statement(frame, made);
END $$;

REVOKE ALL ON FUNCTION mm_private.with_index_name, mm_private.replicate FROM PUBLIC;
