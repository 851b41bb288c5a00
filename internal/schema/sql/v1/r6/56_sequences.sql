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
