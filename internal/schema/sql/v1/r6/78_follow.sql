-- Keeps a table's misses and doubted rows when a column is added without a fence,
-- as the rows that they wait for may still be on their way.

-- A row's literal with more fields. added has an element for each field of the result:
-- its text if it is new, and else NULL. The result is NULL for a literal of another shape.
CREATE FUNCTION mm_private.upcast_literal(literal text, added text[]) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    places integer[] := array_positions(added, NULL);
    fields text[] := ARRAY(SELECT left(field[1], -1) FROM regexp_matches(left(substr(literal, 2), -1) || ',', '(?:"[^"]*"|[^,"])*,', 'g') field);
BEGIN
    -- A row without columns is printed like one null.
    IF cardinality(fields) <> greatest(cardinality(places), 1) THEN
        RETURN NULL;
    END IF;
    FOR i IN 1..cardinality(places) LOOP
        added[places[i]] := fields[i];
    END LOOP;
    RETURN '(' || array_to_string(added, ',') || ')';
END $$;

-- Gives the rows in mm.misses and mm.doubts what existing rows got, which is given by column name.
CREATE FUNCTION mm_private.upcast_noted_rows(target regclass, got jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    -- Ordered and quoted as mmnode does it.
    added text[] := ARRAY(
        SELECT CASE WHEN value ~ E'^$|["\\\\(), \\t\\n\\r\\v\\f]' THEN '"' || regexp_replace(value, E'["\\\\]', E'\\&\\&', 'g') || '"'
                    WHEN got ? attname THEN coalesce(value, '') END
        FROM pg_attribute LEFT JOIN jsonb_each_text(got) ON key = attname::text
        WHERE attrelid = target AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY convert_to(attname, 'UTF8'));
BEGIN
    UPDATE mm.misses SET (row_text, row_hash) = (
        SELECT coalesce(literal, row_text), coalesce(sha256(convert_to(literal, 'UTF8')), row_hash) FROM mm_private.upcast_literal(row_text, added) literal)
    WHERE rel = target;
    -- Under new ids, since a recount that has read the old rows will find none of them, and then delete their ids.
    WITH doubted AS (DELETE FROM mm.doubts WHERE rel = target AND row_text IS NOT NULL RETURNING row_text, since)
    INSERT INTO mm.doubts (rel, row_text, since) SELECT target, mm_private.upcast_literal(row_text, added), since FROM doubted;
END $$;

REVOKE ALL ON FUNCTION mm_private.upcast_literal, mm_private.upcast_noted_rows FROM PUBLIC;

CREATE OR REPLACE FUNCTION mm_private.after_statement(message jsonb) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target regclass;
BEGIN
    IF (message -> 'dropped')::boolean THEN
        PERFORM mm_private.forget_dropped();
    END IF;
    FOR target IN SELECT jsonb_array_elements_text(message -> 'tables') LOOP
        IF NOT mm_private.should_replicate(target) THEN
            CONTINUE;
        ELSIF mm_private.replicated(ARRAY[target::oid]) = '{}' AND EXISTS (SELECT FROM pg_partition_ancestors(target) JOIN mm.excluded ON rel = relid) THEN
            INSERT INTO mm.excluded VALUES (target, NULL);
        ELSE
            PERFORM mm.adopt(target);
        END IF;
    END LOOP;
    -- The table was fenced, so nothing that these could decide is still on its way.
    DELETE FROM mm.tombstones WHERE rel = ANY (ARRAY(SELECT jsonb_array_elements_text(message -> 'rekeyed')::regclass::oid));
    UPDATE mm.misdated SET key = NULL, author = NULL WHERE rel = ANY (ARRAY(SELECT jsonb_array_elements_text(message -> 'rekeyed')::regclass::oid));
    -- A delete that waits for an equal row would no longer know it.
    WITH reshaped AS (
        SELECT jsonb_array_elements_text(message -> 'tables')::regclass AS rel WHERE (message -> 'fenced')::boolean
    ), missed AS (DELETE FROM mm.misses WHERE rel IN (TABLE reshaped) RETURNING rel)
    INSERT INTO mm.doubts (rel) SELECT rel::regclass FROM missed UNION SELECT rel FROM mm.doubts JOIN reshaped USING (rel);
    -- Workers read these tables' types again.
    UPDATE mm.tables SET rel = rel WHERE (message -> 'fenced')::boolean
      AND rel = ANY (ARRAY(SELECT jsonb_array_elements_text(message -> 'tables')::regclass));
    PERFORM mm_private.add_column(added) FROM jsonb_array_elements(message -> 'added') added;
    PERFORM mm_private.upcast_noted_rows((added ->> 'table')::regclass, jsonb_object_agg(added ->> 'column', added -> 'value'))
    FROM jsonb_array_elements(message -> 'added') added WHERE NOT (message -> 'fenced')::boolean GROUP BY added ->> 'table';
    PERFORM mm_private.narrow_sequence((s ->> 'name')::regclass, nullif(s -> 'plan', 'null'))
    FROM jsonb_array_elements(message -> 'sequences') s WHERE s ->> 'name' IS NOT NULL;
END $$;
