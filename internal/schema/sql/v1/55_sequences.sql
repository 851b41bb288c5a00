-- Each node's copy of a sequence is bounded to a range that no other node has.
-- All numbers here are positions: values times the sign of the increment, so
-- that every sequence ascends.

CREATE TABLE mm.sequence_ranges (
    seq       regclass PRIMARY KEY,
    -- The same on every node, across renames; raft knows the sequence by it.
    key       uuid     NOT NULL,
    direction integer  NOT NULL,
    -- The declared bounds and start, which the catalog no longer shows.
    first     numeric  NOT NULL,
    last      numeric  NOT NULL,
    start     numeric  NOT NULL,
    -- A position on the sequence's steps.
    grid      numeric  NOT NULL,
    -- Nothing below this is free. Raft may know that it has moved on.
    frontier  numeric  NOT NULL,
    -- The range in use, its size when it was new, and the one that follows it.
    -- The first range has no lower bound; a sequence that is not split has neither.
    own       numrange,
    size      numeric,
    spare     numrange,
    ceiling   numeric,
    -- The transaction that split the sequence, before which nobody could use it.
    split_in  xid8,
    -- Between widen_sequence and narrow_sequence: the next position as it was,
    -- the step that led there, and the last_value and is_called that a RESTART would change.
    held       numeric,
    held_step  numeric,
    widened_at bigint[]
);
CREATE INDEX ON mm.sequence_ranges (key);

-- The nodes among which a new sequence is split. One that is missing asks raft.
CREATE TABLE mm.sequence_nodes (node_id integer PRIMARY KEY);

CREATE FUNCTION mm_private.user_sequences() RETURNS SETOF regclass LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT c.oid::regclass FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind = 'S' AND c.relpersistence <> 't' AND n.nspname NOT IN ('mm', 'mm_private')
      AND NOT EXISTS (SELECT FROM pg_depend d WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e');
END;

-- The integer columns that own the sequence or take their default from it.
CREATE FUNCTION mm_private.sequence_columns(target regclass) RETURNS TABLE (rel regclass, name name, greatest_value numeric)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT a.attrelid::regclass, a.attname, 2::numeric ^ (8 * a.attlen - 1) - 1
    FROM (SELECT refobjid, refobjsubid FROM pg_depend
          WHERE classid = 'pg_class'::regclass AND objid = target AND refclassid = 'pg_class'::regclass
          UNION
          SELECT f.adrelid, f.adnum FROM pg_depend d JOIN pg_attrdef f ON f.oid = d.objid
          WHERE d.classid = 'pg_attrdef'::regclass AND d.refclassid = 'pg_class'::regclass AND d.refobjid = target) used(rel, attnum)
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (used.rel, used.attnum)
    JOIN pg_class c ON c.oid = a.attrelid AND c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
    JOIN pg_type t ON t.oid = a.atttypid
    WHERE coalesce(nullif(t.typbasetype, 0), t.oid) IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype);
END $$;

-- The position at which ranges end. The last two declared values are kept for
-- nodes without a range to rest on, and JavaScript counts exactly up to 2^53.
CREATE FUNCTION mm_private.sequence_ceiling(r mm.sequence_ranges) RETURNS numeric LANGUAGE sql STABLE
RETURN trunc(least(r.last - 1, CASE WHEN r.grid < 2::numeric ^ 53 THEN 2::numeric ^ 53 END,
                   (SELECT min(greatest_value) + 1 FROM mm_private.sequence_columns(r.seq))));

-- The next range is one part of what is left below the ceiling, and at least
-- least_size. A sequence that no column names may feed an integer all the same,
-- so it stays below 2^31 for as long as it can.
CREATE FUNCTION mm_private.sequence_share(r mm.sequence_ranges, OUT ceiling numeric, OUT parts integer, OUT least_size numeric)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    step numeric := (SELECT abs(seqincrement::numeric) FROM pg_sequence WHERE seqrelid = r.seq);
BEGIN
    ceiling := mm_private.sequence_ceiling(r);
    IF 2 ^ 31 - r.frontier > greatest(2 ^ 28, step * 2 ^ 16) AND NOT EXISTS (SELECT FROM mm_private.sequence_columns(r.seq)) THEN
        ceiling := least(ceiling, 2147483648);
    END IF;
    parts := CASE WHEN ceiling - r.frontier < step * 2 ^ 20 THEN 4 WHEN ceiling - r.frontier < step * 2 ^ 36 THEN 16 ELSE 1024 END;
    least_size := least(4 * step, 9223372036854775807);
END $$;

-- The position that upcomingval would reach next, with nextval held off until commit.
CREATE FUNCTION mm_private.hold_sequence(target regclass) RETURNS numeric LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET mm.local_ddl = on SET session_replication_role = replica AS $$
DECLARE
    upcoming numeric;
BEGIN
    -- LOCK TABLE takes no sequence; this takes the lock and changes nothing.
    EXECUTE format('ALTER SEQUENCE %s START %s', target, (SELECT seqstart FROM pg_sequence WHERE seqrelid = target));
    EXECUTE format('SELECT sign(d.seqincrement::numeric) * s.last_value + s.is_called::integer * abs(d.seqincrement::numeric)
                    FROM %s s, pg_sequence d WHERE d.seqrelid = $1', target) INTO upcoming USING target;
    RETURN upcoming;
END $$;

-- Sets a sequence's bounds and where it goes on, which may be past its end.
CREATE FUNCTION mm_private.bound_sequence(r mm.sequence_ranges, first numeric, last numeric, start numeric, upcoming numeric) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET mm.local_ddl = on SET session_replication_role = replica AS $$
DECLARE
    step   numeric := (SELECT abs(seqincrement::numeric) FROM pg_sequence WHERE seqrelid = r.seq);
    -- Resting on the step before keeps last_value what tools expect it to be.
    called boolean := upcoming > last OR upcoming - step >= first AND upcoming <> start;
    rest   bigint  := r.direction * least(greatest(upcoming - called::integer * step, first), last);
BEGIN
    EXECUTE format('ALTER SEQUENCE %s MINVALUE %s MAXVALUE %s START %s RESTART %s', r.seq,
                   least(r.direction * first, r.direction * last)::bigint, greatest(r.direction * first, r.direction * last)::bigint,
                   (r.direction * least(greatest(start, first), last))::bigint, rest);
    PERFORM setval(r.seq, rest, called);
END $$;

-- Stores r, and makes the sequence go on at upcoming or else at the start of r.own.
-- A client may treat a value as a block of one step, upward or downward, so a
-- step is kept clear at each end.
CREATE FUNCTION mm_private.place_sequence(r mm.sequence_ranges, upcoming numeric) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    step  numeric := (SELECT abs(seqincrement::numeric) FROM pg_sequence WHERE seqrelid = r.seq);
    first numeric := r.first;
    last  numeric := least(upper(r.own) - step, r.last);
BEGIN
    IF NOT lower_inf(r.own) THEN
        first := greatest(lower(r.own) + step - 1, r.first);
        first := first + mod(mod(r.grid - first, step) + step, step);
    END IF;
    IF r.own IS NULL OR first >= last THEN
        r.own := NULL;
        PERFORM mm_private.bound_sequence(r, r.last - 1, r.last, r.last, r.last + step);
    ELSE
        PERFORM mm_private.bound_sequence(r, first, last, CASE WHEN lower_inf(r.own) THEN r.start ELSE first END, greatest(upcoming, first));
    END IF;
    r.held := NULL;
    r.ceiling := mm_private.sequence_ceiling(r);
    DELETE FROM mm.sequence_ranges WHERE seq = r.seq;
    INSERT INTO mm.sequence_ranges SELECT r.*;
END $$;

-- The first position on the grid that is past every row in the node's own range.
CREATE FUNCTION mm_private.past_used(r mm.sequence_ranges) RETURNS numeric LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
DECLARE
    step  numeric := (SELECT abs(seqincrement::numeric) FROM pg_sequence WHERE seqrelid = r.seq);
    ends  numeric[] := ARRAY[r.direction * coalesce(lower(r.own), r.first), r.direction * least(upper(r.own) - 1, r.last)];
    c     record;
    query text;
    used  numeric;
    past  numeric;
BEGIN
    FOR c IN SELECT s.*, relkind, relowner FROM mm_private.sequence_columns(r.seq) s JOIN pg_class ON oid = s.rel LOOP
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
