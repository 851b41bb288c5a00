-- What a statement did to tables, read from the catalog before and after it.

-- All that a change in flight relies on, one fact an element.
CREATE FUNCTION mm_private.facts(rel oid) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT format('table %s %s %s %s', relnamespace, relname, relpersistence, pg_get_expr(relpartbound, 0)) FROM pg_class WHERE oid = rel
        -- What a default partition may hold. Asking for its constraint would run the functions in the partition key.
        UNION ALL SELECT format('beside %s', array_agg(inhrelid ORDER BY inhrelid)) FROM pg_partitioned_table JOIN pg_inherits ON inhparent = partrelid
                  WHERE partdefid IN (SELECT relid FROM pg_partition_ancestors(rel)) HAVING count(*) > 0
        UNION ALL SELECT format('parent %s', inhparent) FROM pg_inherits
                  WHERE inhrelid = rel OR inhrelid IN (SELECT relid FROM pg_partition_ancestors(rel))
        UNION ALL SELECT fact FROM pg_attribute, LATERAL (
            SELECT format('column %s %s %s %s %s %s', attnum, atttypid, atttypmod, attcollation, attgenerated, attname)
            UNION ALL SELECT format('not null %s', attnum) WHERE attnotnull) f(fact)
        WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT format('unique %s %s', indexrelid, indisprimary) FROM pg_index WHERE indrelid = rel AND indisvalid AND (indisunique OR indisexclusion)
        UNION ALL SELECT CASE contype WHEN 'f' THEN format('references %s %s %s', confrelid, oid, convalidated)
                                      ELSE format('constraint %s %s', oid, convalidated) END
        FROM pg_constraint WHERE conrelid = rel AND (contype IN ('c', 'f') OR NOT convalidated)
        UNION ALL SELECT format('key %s', array_agg(ARRAY[attnum, atttypid, atttypmod::oid, attcollation] ORDER BY place))
        FROM unnest((mm_private.key_of(rel)).key_columns) WITH ORDINALITY k(name, place) JOIN pg_attribute ON attrelid = rel AND attname = name);
END $$;

CREATE TYPE mm_private.effect AS (
    rel     oid,
    -- A change that was written before the statement may not apply after it.
    fenced  boolean,
    rekeyed boolean,
    added   smallint[],
    -- The tables that a new foreign key was checked against.
    checked oid[]
);

CREATE FUNCTION mm_private.effect_on(rel oid, before text[]) RETURNS mm_private.effect LANGUAGE plpgsql STABLE AS $$
DECLARE
    after  text[] := mm_private.facts(rel);
    gained text[] := ARRAY(SELECT unnest(after) EXCEPT SELECT unnest(before));
    lost   text[] := ARRAY(SELECT unnest(before) EXCEPT SELECT unnest(after));
    effect mm_private.effect;
BEGIN
    effect.rel := rel;
    effect.rekeyed := EXISTS (SELECT FROM unnest(lost) fact WHERE fact LIKE 'key %');
    effect.added := ARRAY(SELECT split_part(fact, ' ', 2)::smallint FROM unnest(gained) fact WHERE fact LIKE 'column %'
                          EXCEPT SELECT split_part(fact, ' ', 2)::smallint FROM unnest(lost) fact WHERE fact LIKE 'column %');
    effect.checked := ARRAY(SELECT split_part(fact, ' ', 2)::oid FROM unnest(gained) fact WHERE fact LIKE 'references % t');
    effect.fenced := lost <> '{}' OR EXISTS (
        SELECT unnest(gained)
        EXCEPT SELECT fact FROM unnest(gained) fact, pg_attribute
        WHERE attrelid = rel AND attnum = ANY (effect.added) AND attgenerated = ''
          AND (fact LIKE format('column %s %%', attnum) OR fact = format('not null %s', attnum) AND atthasmissing));
    RETURN effect;
END $$;

-- What existing rows got in the columns that were added.
CREATE FUNCTION mm_private.added_columns(rel oid, added smallint[]) RETURNS SETOF jsonb LANGUAGE sql STABLE
SET DateStyle = 'ISO, YMD' SET IntervalStyle = postgres SET TimeZone = 'UTC' SET extra_float_digits = 3
SET bytea_output = hex SET lc_monetary = 'C' SET quote_all_identifiers = off AS $$
    SELECT jsonb_build_object('table', mm_private.name_of(rel), 'column', attname,
                              'value', CASE WHEN atthasmissing THEN array_to_string(attmissingval, '') END,
                              'array', CASE WHEN atthasmissing THEN attmissingval::text END)
    FROM pg_attribute JOIN pg_class c ON c.oid = attrelid WHERE attrelid = rel AND attnum = ANY (added) AND c.relkind = 'r'
$$;

-- Whether a rewrite gives the same rows wherever it runs. reason holds the bits
-- of pg_event_trigger_table_rewrite_reason: 1 persistence, 2 a default.
CREATE FUNCTION mm_private.rewrite_repeats(reason integer, outline text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN reason & 3 = 0 AND regexp_replace(outline,
    ' using (\( )?(?!current_|local|session_|system_|user |'')\S+( : : \S+( [a-z]+)*( \( [\d ,]+ \))?( \[ \])?)*( \))?(?= ,|$)', '', 'g') !~ ' using ';

-- CREATE TABLE for a table that was made from a query.
CREATE FUNCTION mm_private.definition_of(rel oid) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT concat('CREATE ', CASE c.relpersistence WHEN 'u' THEN 'UNLOGGED ' END, 'TABLE ', mm_private.name_of(rel), ' (',
        (SELECT string_agg(concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),
                                     CASE WHEN attcollation <> t.typcollation THEN 'COLLATE ' || attcollation::regcollation END), ', ' ORDER BY attnum)
         FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = rel AND attnum > 0),
        ') USING ', (SELECT quote_ident(amname) FROM pg_am WHERE oid = c.relam),
        (SELECT ' WITH (' || string_agg(format('%s%I = %L', prefix, option_name, option_value), ', ') || ')'
         FROM (SELECT '', * FROM pg_options_to_table(c.reloptions)
               UNION ALL SELECT 'toast.', o.* FROM pg_class, pg_options_to_table(reloptions) o WHERE oid = c.reltoastrelid) o(prefix)),
        (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = c.reltablespace))
    FROM pg_class c WHERE c.oid = rel
$$;

-- Sends a table's rows, to replace those that the statement leaves on a peer.
-- Values are printed by format, since a cast to text could be a user's function.
CREATE FUNCTION mm_private.send_rows(rel oid) RETURNS void LANGUAGE plpgsql
SET DateStyle = 'ISO, YMD' SET IntervalStyle = postgres SET TimeZone = 'UTC' SET extra_float_digits = 3
SET bytea_output = hex SET lc_monetary = 'C' SET quote_all_identifiers = off SET row_security = off AS $$
DECLARE
    columns name[] := ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
    step    jsonb := jsonb_build_object('step', 'rows', 'table', mm_private.name_of(rel), 'columns', columns);
    rows    jsonb[] := '{}';
    source  refcursor := 'mm_rows';
    one     jsonb;
    bytes   bigint := 0;
BEGIN
    PERFORM mm_private.send(step || '{"step": "empty"}');
    PERFORM mm_private.open_rows(mm_private.planner_of(rel::regclass), format('SELECT to_jsonb(ARRAY[%s]::text[]) FROM ONLY %s', (
        SELECT string_agg(format('CASE num_nulls(%1$I) WHEN 0 THEN format(''%%s'', %1$I) END', c), ', ') FROM unnest(columns) c), rel::regclass));
    LOOP
        FETCH source INTO one;
        EXIT WHEN NOT FOUND;
        rows := array_append(rows, one);
        bytes := bytes + pg_column_size(one);
        IF bytes > 1000000 THEN
            PERFORM mm_private.send(step || jsonb_build_object('rows', rows));
            rows := '{}';
            bytes := 0;
        END IF;
    END LOOP;
    CLOSE source;
    IF rows <> '{}' THEN
        PERFORM mm_private.send(step || jsonb_build_object('rows', rows));
    END IF;
END $$;

-- Keeps a table's counters with their columns, gives a new partition those of
-- its siblings, and refuses a statement after which they would not add up.
CREATE FUNCTION mm_private.follow_counters(target oid, before text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    known  name[] := (SELECT counters FROM mm.tables WHERE rel = target);
    wanted name[] := ARRAY(
        SELECT attname FROM unnest(before) fact
        JOIN pg_attribute ON attrelid = target AND NOT attisdropped AND fact LIKE format('column %s %%', attnum)
        WHERE substring(fact FROM '^(?:[^ ]* ){6}(.*)$') = ANY (known) ORDER BY attname);
BEGIN
    IF known = '{}' AND (SELECT relispartition FROM pg_class WHERE oid = target) THEN
        wanted := coalesce((SELECT counters FROM mm.tables
                            WHERE counters <> '{}' AND pg_partition_root(rel) = pg_partition_root(target)
                              AND counters <@ ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = target) LIMIT 1), '{}');
    ELSIF before IS NULL THEN
        wanted := known;
    END IF;
    IF wanted <> '{}' THEN
        PERFORM mm_private.check_counters(target, wanted, 'Run mmctl table counter --remove first.');
    END IF;
    IF wanted <> known THEN
        PERFORM mm_private.store_counters(target, wanted);
        PERFORM mm_private.send(jsonb_build_object('step', 'counters', 'tables', ARRAY[mm_private.name_of(target)], 'columns', wanted));
    END IF;
END $$;
