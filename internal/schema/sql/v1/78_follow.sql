-- What every node does around a statement, the author's included, given its message.

CREATE FUNCTION mm_private.should_replicate(target oid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_class WHERE oid = target AND relkind IN ('r', 'p') AND relpersistence = 'p'
                     AND relnamespace::regnamespace::text NOT IN ('mm', 'mm_private', 'pg_catalog', 'information_schema'))
       AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = target AND deptype = 'e')
       AND NOT EXISTS (SELECT FROM mm.excluded WHERE rel = target);
END $$;

CREATE FUNCTION mm_private.before_statement(message jsonb) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM mm.disown(name::regclass) FROM jsonb_array_elements_text(message -> 'disown') name;
    PERFORM mm_private.widen_sequence(name::regclass, nullif(message -> 'sequences' -> (place::integer - 1) -> 'plan', 'null'))
    FROM jsonb_array_elements_text(message -> 'widen') WITH ORDINALITY s(name, place);
END $$;

-- Drops what we keep about objects that are gone, and the functions that would
-- keep a role that owns no table from being dropped.
CREATE FUNCTION mm_private.forget_dropped() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET mm.local_ddl = on AS $$
DECLARE
    runner regprocedure;
BEGIN
    PERFORM mm_private.forget(rel) FROM (SELECT rel FROM mm.tables UNION ALL SELECT rel FROM mm.excluded) t
    WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = rel);
    PERFORM mm_private.forget_sequence(seq) FROM mm.sequence_ranges WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = seq);
    DELETE FROM mm.added_columns WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = rel);
    FOR runner IN SELECT oid FROM pg_proc WHERE proname LIKE 'run\_as\_%' AND pronamespace = 'mm_private'::regnamespace
                  AND NOT EXISTS (SELECT FROM pg_class WHERE relowner = proowner AND relkind = 'r') LOOP
        EXECUTE format('DROP FUNCTION %s', runner);
    END LOOP;
END $$;

-- Gives existing rows the value that the author's got, where a default such as
-- now() gave them another, and keeps it for the changes that lack the column.
CREATE FUNCTION mm_private.add_column(added jsonb) RETURNS void LANGUAGE plpgsql
SET DateStyle = 'ISO, YMD' SET IntervalStyle = postgres SET TimeZone = 'UTC' SET extra_float_digits = 3
SET bytea_output = hex SET lc_monetary = 'C' SET quote_all_identifiers = off AS $$
DECLARE
    target regclass := added ->> 'table';
    name   name := added ->> 'column';
BEGIN
    PERFORM mm_private.refuse_to_replicate(format('the default of the new column %I', name),
        'Its type holds a domain that is checked by a function, which would run with pgmm''s rights.',
        'Add the column without a default; then SET DEFAULT, and UPDATE the rows.')
    FROM pg_attribute WHERE attrelid = target AND attname = name AND added ->> 'array' IS NOT NULL AND mm_private.input_runs_user_code(atttypid);
    UPDATE pg_attribute SET atthasmissing = added ->> 'array' IS NOT NULL, attmissingval = array_in((added ->> 'array')::cstring, atttypid, atttypmod)
    WHERE attrelid = target AND attname = name AND CASE WHEN atthasmissing THEN attmissingval::text END IS DISTINCT FROM added ->> 'array';
    INSERT INTO mm.added_columns SELECT target, attnum, added ->> 'value' FROM pg_attribute WHERE attrelid = target AND attname = name
    ON CONFLICT (rel, attnum) DO UPDATE SET value = excluded.value;
END $$;

CREATE FUNCTION mm_private.after_statement(message jsonb) RETURNS void LANGUAGE plpgsql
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
            INSERT INTO mm.excluded VALUES (target);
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
        UNION SELECT (added ->> 'table')::regclass FROM jsonb_array_elements(message -> 'added') added
    ), missed AS (DELETE FROM mm.misses WHERE rel IN (TABLE reshaped) RETURNING rel)
    INSERT INTO mm.doubts (rel) SELECT rel::regclass FROM missed UNION SELECT rel FROM mm.doubts JOIN reshaped USING (rel);
    -- Workers read these tables' types again.
    UPDATE mm.tables SET rel = rel WHERE (message -> 'fenced')::boolean
      AND rel = ANY (ARRAY(SELECT jsonb_array_elements_text(message -> 'tables')::regclass));
    PERFORM mm_private.add_column(added) FROM jsonb_array_elements(message -> 'added') added;
    PERFORM mm_private.narrow_sequence((s ->> 'name')::regclass, nullif(s -> 'plan', 'null'))
    FROM jsonb_array_elements(message -> 'sequences') s WHERE s ->> 'name' IS NOT NULL;
END $$;
