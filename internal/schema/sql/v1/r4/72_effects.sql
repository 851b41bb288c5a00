-- A user's cast may give another value each time, or be missing on a peer. Text that
-- is read as a time may say "now", and t.f may call a function. An extension's casts,
-- and those of a range to its multirange, are taken to repeat.
CREATE OR REPLACE FUNCTION mm_private.rewrite_repeats(reason integer, outline text) RETURNS boolean LANGUAGE sql STABLE
RETURN reason & 3 = 0
    AND regexp_replace(outline,
        ' using (\( )?(?!current_|local|session_|system_|user |'')[^ .]+( : : \S+( [a-z]+)*( \( [\d ,]+ \))?( \[ \])?)*( \))?(?= ,|$)', '', 'g') !~ ' using '
    AND outline !~ ' using .* : : \S*(date|time|range|64617465|74696d65|72616e6765)' -- a quoted name is in hex
    AND NOT EXISTS (SELECT FROM pg_cast c WHERE c.oid >= 16384 AND NOT EXISTS (
        SELECT FROM pg_depend WHERE (classid, objid) = (c.tableoid, c.oid) AND deptype IN ('e', 'i')));

-- Whether a row breaks a constraint that is NOT VALID. It is false if the table's owner cannot
-- tell, under a search path on which no other role has functions.
CREATE FUNCTION mm_private.is_broken(c pg_constraint) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET extra_float_digits = 3 SET DateStyle = 'ISO' AS $$
DECLARE
    runner text := (SELECT mm_private.runner(relowner) FROM pg_class WHERE oid = c.conrelid);
    query  text := format($q$SET LOCAL search_path = pg_catalog, pg_temp;
                             SELECT set_config('mm.broken', EXISTS (SELECT FROM ONLY %s WHERE (%s) IS FALSE)::text, true)$q$,
        c.conrelid::regclass, coalesce(pg_get_expr(c.conbin, c.conrelid),
            (SELECT format('num_nulls(%I) = 0', attname) FROM pg_attribute WHERE attrelid = c.conrelid AND attnum = c.conkey[1])));
    broken text;
BEGIN
    -- The rollback undoes what the owner's code leaves behind.
    BEGIN
        EXECUTE format('SELECT FROM %s($1, NULL, false) r(nothing text)', runner) USING query;
        broken := pg_catalog.current_setting('mm.broken');
        RAISE SQLSTATE 'MM001';
    EXCEPTION WHEN query_canceled THEN
        PERFORM mm_private.drop_new_statements();
        RAISE;
    WHEN OTHERS OR assert_failure THEN
        PERFORM mm_private.drop_new_statements();
    END;
    RETURN broken IS NOT DISTINCT FROM 'true';
END $$;

ALTER FUNCTION mm_private.send_rows RENAME TO send_rows_unchecked;

-- Refuses rows that the peers could not insert, or that would replace better ones.
CREATE FUNCTION mm_private.send_rows(rel oid) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target regclass := rel;
    what   text := format('this change of table %s', target);
BEGIN
    PERFORM mm_private.refuse_to_replicate(what, format('The peers need its rows, and one breaks the constraint %I, which is NOT VALID.', conname),
        'Mend the rows, or drop the constraint and add it again afterwards.')
    FROM pg_constraint c WHERE conrelid = target AND CASE
        WHEN convalidated OR contype NOT IN ('c', 'n') OR to_jsonb(c) ->> 'conenforced' = 'false' THEN false ELSE mm_private.is_broken(c) END;
    -- Only names are stored, and DDL since may have moved one to this table.
    PERFORM mm_private.refuse_to_replicate(what, 'The peers would get this node''s rows, which may lack a transaction that is set aside here.',
        'Run it on another node, or first retry or discard what mmctl skip list shows.')
    FROM mm.skipped s CROSS JOIN unnest(s.tables) name LEFT JOIN mm.tables t ON t.rel = to_regclass(name)
    WHERE target <> ALL ((mm_private.my_turn()).created::regclass[])
      AND (t.rel IS NULL OR t.rel = target OR age(t.xmin) BETWEEN 0 AND age(s.xmin) OR pg_xact_commit_timestamp(t.xmin) >= s.skipped_at);
    PERFORM mm_private.send_rows_unchecked(rel);
END $$;

REVOKE ALL ON FUNCTION mm_private.is_broken, mm_private.send_rows FROM PUBLIC;
