-- Keeps RESTART WITH from taking a node back over values that are in use.

CREATE OR REPLACE FUNCTION mm_private.restart_sequence(r mm.sequence_ranges, restart numeric) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- A longer step counts from the last value given.
    upcoming numeric := greatest(r.held, (SELECT r.held - r.held_step + abs(seqincrement::numeric) FROM pg_sequence WHERE seqrelid = r.seq));
    -- A statement that raises START along with RESTART means to go forward, not to begin again.
    start    numeric := least(r.start, (SELECT was.start FROM mm.sequence_ranges was WHERE seq = r.seq));
BEGIN
    r.grid := coalesce(restart, r.grid);
    r.frontier := greatest(r.frontier, r.first, CASE WHEN restart IS NOT NULL THEN least(restart, r.last) END);
    IF restart > lower(r.spare) THEN
        r.spare := NULL;
    END IF;
    IF restart <= start THEN
        upcoming := restart;
    ELSIF r.own @> restart THEN
        -- The author cannot know how far a peer has got, and not every value given is in a column.
        upcoming := greatest(restart, CASE WHEN mm.is_applying() THEN upcoming END);
        -- Rows may have come since the number was chosen. Those of a cycle may be from its last round.
        IF NOT (SELECT seqcycle FROM pg_sequence WHERE seqrelid = r.seq) THEN
            upcoming := greatest(upcoming, mm_private.past_used(r));
        END IF;
    ELSIF restart >= upper(r.own) THEN
        -- Rows may have been loaded with numbers from anywhere below.
        upcoming := greatest(upcoming, mm_private.past_used(r));
    END IF;
    PERFORM mm_private.place_sequence(r, upcoming);
END $$;

-- Reads each partition by itself, as a policy on their parent could hide rows from its owner.
-- A foreign one is read through the parent, whose owner has the user mapping, and which may rule it out.
CREATE OR REPLACE FUNCTION mm_private.past_used(r mm.sequence_ranges) RETURNS numeric LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
DECLARE
    step  numeric := (SELECT abs(seqincrement::numeric) FROM pg_sequence WHERE seqrelid = r.seq);
    ends  numeric[] := ARRAY[r.direction * coalesce(lower(r.own), r.first), r.direction * least(upper(r.own) - 1, r.last)];
    c     record;
    query text;
    used  numeric;
    past  numeric;
BEGIN
    FOR c IN SELECT DISTINCT t.oid::regclass AS rel, s.name, t.relkind, t.relowner
             FROM mm_private.sequence_columns(r.seq) s LEFT JOIN pg_partition_tree(s.rel) ON true
             JOIN pg_class leaf ON leaf.oid = coalesce(relid, s.rel) AND leaf.relkind <> 'p'
             JOIN pg_class t ON t.oid = CASE leaf.relkind WHEN 'r' THEN leaf.oid ELSE s.rel END LOOP
        query := format('SELECT %s(%I)::numeric FROM %s %s WHERE %2$I BETWEEN SYMMETRIC %5$L::bigint AND %6$L::bigint',
                        CASE r.direction WHEN 1 THEN 'max' ELSE 'min' END, c.name, CASE c.relkind WHEN 'r' THEN 'ONLY' END,
                        c.rel, ends[1]::bigint, ends[2]::bigint);
        -- Planning a query can run the functions in a table's indexes.
        IF c.relkind = 'p' OR mm_private.runs_user_code(c.rel) THEN
            query := format('SELECT * FROM %s(%L, NULL, true) t(used numeric)', mm_private.runner(c.relowner), query);
        END IF;
        -- The rollback undoes what such a function leaves behind.
        BEGIN
            EXECUTE query INTO used;
            RAISE SQLSTATE 'MM001';
        EXCEPTION WHEN SQLSTATE 'MM001' THEN
            PERFORM mm_private.drop_new_statements();
        WHEN OTHERS OR query_canceled OR assert_failure THEN
            PERFORM mm_private.drop_new_statements();
            RAISE;
        END;
        past := greatest(past, r.direction * used + step);
    END LOOP;
    RETURN past + mod(mod(r.grid - past, step) + step, step);
END $$;
