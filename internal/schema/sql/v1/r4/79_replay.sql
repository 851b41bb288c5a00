-- Rows may be written with our own rights, while public is on the search path. So each function
-- is named in full, and JSON hands a row to its type's input function, where a cast could be a user's.
CREATE OR REPLACE FUNCTION mm_private.step_statement(message jsonb) RETURNS text LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target regclass := message ->> 'table';
BEGIN
    RETURN CASE message ->> 'step'
        WHEN 'empty' THEN format('DELETE FROM ONLY %s', mm_private.name_of(target))
        -- Through a row literal, since the owner may have no right to name a column's type.
        WHEN 'rows' THEN (
            SELECT format($i$INSERT INTO %1$s %2$s OVERRIDING SYSTEM VALUE SELECT %3$s
                             FROM pg_catalog.jsonb_array_elements($1) r, pg_catalog.jsonb_to_record(pg_catalog.jsonb_build_object(
                                 'whole', '(' || pg_catalog.array_to_string(ARRAY[%4$s]::text[], ',', '') || ')')) s(whole %1$s)$i$,
                mm_private.name_of(target),
                '(' || string_agg(quote_ident(attname), ', ' ORDER BY attnum) FILTER (WHERE attgenerated = '') || ')',
                string_agg(format('(whole).%I', attname), ', ' ORDER BY attnum) FILTER (WHERE attgenerated = ''),
                string_agg(format($v$'"' || pg_catalog.replace(pg_catalog.replace(r ->> %s, '\', '\\'), '"', '""') || '"'$v$, place - 1), ', ' ORDER BY attnum))
            FROM pg_attribute LEFT JOIN jsonb_array_elements_text(message -> 'columns') WITH ORDINALITY c(name, place) ON attname = name
            WHERE attrelid = target AND attnum > 0 AND NOT attisdropped)
        ELSE message ->> 'sql'
    END;
END $$;
