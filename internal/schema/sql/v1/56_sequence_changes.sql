-- DDL sees a sequence as it was declared. On the author's node it runs between
-- widen_sequence and plan_sequence; narrow_sequence then follows the plan. A peer
-- is given that plan for both steps, and so needs no word from raft.

CREATE FUNCTION mm_private.widen_sequence(target regclass, plan jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r mm.sequence_ranges;
BEGIN
    IF NOT EXISTS (SELECT FROM mm.sequence_ranges WHERE seq = target AND held IS NULL) THEN
        RETURN;
    END IF;
    -- The sequence's lock comes before the row's, here as everywhere.
    r.held := mm_private.hold_sequence(target);
    UPDATE mm.sequence_ranges s
    SET held = r.held, held_step = CASE WHEN r.held <> s.direction * seqstart::numeric THEN abs(seqincrement::numeric) END
    FROM pg_sequence WHERE seq = target AND seqrelid = target RETURNING s.* INTO r;
    -- From the author's position, a statement that passed there passes here.
    PERFORM mm_private.bound_sequence(r, r.first, r.last, r.start, coalesce((plan ->> 'held')::numeric, r.held));
    EXECUTE format('UPDATE mm.sequence_ranges SET widened_at = (SELECT ARRAY[last_value, is_called::integer] FROM %s) WHERE seq = $1', target)
    USING target;
END $$;

-- Takes the catalog's word for what was declared.
CREATE FUNCTION mm_private.declared(r mm.sequence_ranges) RETURNS mm.sequence_ranges LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT d, least(d * seqmin, d * seqmax), greatest(d * seqmin, d * seqmax), d * seqstart INTO r.direction, r.first, r.last, r.start
    FROM pg_sequence, sign(seqincrement::numeric) d WHERE seqrelid = r.seq;
    RETURN r;
END $$;

-- Deals out first ranges from upcoming on, this node's first: rows that a migration
-- numbers by hand then lie in the range of the node that runs it.
CREATE FUNCTION mm_private.split_sequence(r mm.sequence_ranges, upcoming numeric) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    self   integer := (SELECT node_id FROM mm.identity);
    -- A short cycle is a rota, not a source of keys.
    whole  boolean := (SELECT seqcycle AND r.last - r.first < 1024 * abs(seqincrement::numeric) FROM pg_sequence WHERE seqrelid = r.seq);
    ranges jsonb := '{}';
    node   integer;
    share  record;
    size   numeric;
BEGIN
    r.grid := upcoming;
    r.frontier := least(upcoming, r.last);
    FOR node IN SELECT id FROM (SELECT self UNION SELECT node_id FROM mm.sequence_nodes) n(id) ORDER BY id <> self, id LOOP
        EXIT WHEN whole;
        share := mm_private.sequence_share(r);
        size := greatest(div(share.ceiling - r.frontier, share.parts), share.least_size);
        EXIT WHEN r.frontier + size > share.ceiling AND node <> self;
        ranges := ranges || jsonb_build_object(node, jsonb_build_object(
            'own', numrange(CASE WHEN node <> self THEN r.frontier END, r.frontier + size), 'size', size));
        r.frontier := least(r.frontier + size, r.last);
    END LOOP;
    RETURN jsonb_build_object('key', gen_random_uuid(), 'grid', r.grid, 'frontier', r.frontier, 'ranges', ranges, 'whole', whole);
END $$;

CREATE FUNCTION mm_private.plan_sequence(target regclass) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    upcoming    numeric;
    known   mm.sequence_ranges;
    r       mm.sequence_ranges;
    resting bigint[];
BEGIN
    IF NOT EXISTS (SELECT FROM mm_private.user_sequences() s WHERE s = target) THEN
        RETURN NULL;
    END IF;
    PERFORM mm_private.widen_sequence(target);
    upcoming := mm_private.hold_sequence(target);
    SELECT * INTO known FROM mm.sequence_ranges WHERE seq = target;
    r.seq := target;
    r := mm_private.declared(r);
    IF known.seq IS NULL OR known.direction <> r.direction OR known.split_in = pg_current_xact_id() OR upper_inf(known.own) THEN
        RETURN mm_private.split_sequence(r, upcoming) || jsonb_build_object('held', known.held);
    END IF;
    EXECUTE format('SELECT ARRAY[last_value, is_called::integer] FROM %s', target) INTO resting;
    RETURN jsonb_build_object('held', known.held, 'restart', CASE WHEN resting <> known.widened_at THEN upcoming END);
END $$;

CREATE FUNCTION mm_private.narrow_sequence(target regclass, plan jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mine    jsonb   := plan -> 'ranges' -> (SELECT node_id::text FROM mm.identity);
    restart numeric := plan ->> 'restart';
    r       mm.sequence_ranges;
BEGIN
    IF plan IS NULL THEN
        RETURN;
    END IF;
    PERFORM mm_private.widen_sequence(target, plan);
    SELECT * INTO r FROM mm.sequence_ranges WHERE seq = target;
    IF plan ? 'key' THEN
        r := jsonb_populate_record(NULL::mm.sequence_ranges, plan || coalesce(mine, '{}'));
        r.seq := target;
        r.split_in := pg_current_xact_id();
        r.own := CASE WHEN (plan -> 'whole')::boolean THEN '(,)' ELSE r.own END;
        PERFORM mm_private.place_sequence(mm_private.declared(r), r.grid);
    ELSIF r.seq IS NOT NULL THEN
        PERFORM mm_private.restart_sequence(mm_private.declared(r), restart);
    END IF;
END $$;

-- Follows a RESTART, if there was one, without leaving the node's own range.
CREATE FUNCTION mm_private.restart_sequence(r mm.sequence_ranges, restart numeric) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- A longer step counts from the last value given.
    upcoming numeric := greatest(r.held, (SELECT r.held - r.held_step + abs(seqincrement::numeric) FROM pg_sequence WHERE seqrelid = r.seq));
BEGIN
    r.grid := coalesce(restart, r.grid);
    r.frontier := greatest(r.frontier, r.first, CASE WHEN restart IS NOT NULL THEN least(restart, r.last) END);
    IF restart > lower(r.spare) THEN
        r.spare := NULL;
    END IF;
    IF restart <= r.start OR r.own @> restart THEN
        upcoming := restart;
    ELSIF restart >= upper(r.own) THEN
        -- Rows may have been loaded with numbers from anywhere below.
        upcoming := greatest(upcoming, mm_private.past_used(r));
    END IF;
    PERFORM mm_private.place_sequence(r, upcoming);
END $$;

CREATE FUNCTION mm_private.forget_sequence(target oid) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    DELETE FROM mm.sequence_ranges WHERE seq = target;
END;

-- Takes a range from raft as the spare, or just hears how far raft has dealt.
CREATE FUNCTION mm_private.receive_range(wanted uuid, low numeric, high numeric) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE mm.sequence_ranges SET frontier = high, spare = nullif(numrange(low, high), 'empty')
    WHERE key = wanted AND spare IS NULL AND frontier <= low;
END;

-- Goes on to the spare range: without a jump, if it follows the present one.
CREATE FUNCTION mm_private.use_spare(target regclass) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    upcoming numeric := mm_private.hold_sequence(target);
    r    mm.sequence_ranges := (SELECT s FROM mm.sequence_ranges s WHERE seq = target);
BEGIN
    IF r.spare IS NULL THEN
        RETURN;
    END IF;
    upcoming := CASE WHEN r.own IS NOT NULL THEN upcoming END;
    r.own := CASE WHEN r.own -|- r.spare THEN r.own + r.spare ELSE r.spare END;
    r.size := upper(r.spare) - lower(r.spare);
    r.spare := NULL;
    PERFORM mm_private.place_sequence(r, upcoming);
END $$;

-- Makes a sequence a plain one again, going on past the rows of every node.
CREATE FUNCTION mm_private.release_sequence(target regclass) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    upcoming numeric := mm_private.hold_sequence(target);
    r    mm.sequence_ranges;
BEGIN
    DELETE FROM mm.sequence_ranges WHERE seq = target RETURNING * INTO r;
    IF r.own IS NULL THEN
        upcoming := r.frontier + mod(r.grid - r.frontier, (SELECT seqincrement FROM pg_sequence WHERE seqrelid = target));
    END IF;
    IF r.own IS NULL OR NOT upper_inf(r.own) THEN
        r.own := '(,)';
        upcoming := greatest(upcoming, mm_private.past_used(r));
    END IF;
    PERFORM mm_private.bound_sequence(r, r.first, r.last, r.start, upcoming);
END $$;

-- In values, not positions.
CREATE VIEW mm.sequences AS
SELECT r.seq AS sequence,
       CASE WHEN r.own IS NOT NULL THEN s.seqmin END AS range_min,
       CASE WHEN r.own IS NOT NULL THEN s.seqmax END AS range_max,
       r.spare IS NOT NULL AS has_spare_range,
       least(r.direction * r.first, r.direction * r.last)::bigint AS declared_min,
       greatest(r.direction * r.first, r.direction * r.last)::bigint AS declared_max,
       div(greatest(r.ceiling - r.frontier, 0), abs(s.seqincrement::numeric)) AS unassigned_values,
       -- The share of all its values that those are; NULL if it never runs out.
       CASE WHEN NOT s.seqcycle THEN least(greatest(r.ceiling - r.frontier, 0) / nullif(r.ceiling - r.start, 0), 1)::float8 END AS headroom
FROM mm.sequence_ranges r JOIN pg_sequence s ON s.seqrelid = r.seq;
