-- An exclude does not wait for a link that is paused or stalled. The changes in it are dropped only
-- while their table is found, by its name, in mm.excluded. So DDL that would end that drains the links.

-- NULL for a partition that has never replicated, and for a table that an earlier revision excluded.
ALTER TABLE mm.excluded ADD excluded_at timestamptz;
ALTER TABLE mm.excluded ALTER excluded_at SET DEFAULT clock_timestamp();

-- The excluded tables to which a change may still be on its way. The margin is for a peer's fast clock.
CREATE FUNCTION mm_private.lately_excluded() RETURNS oid[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT rel::oid FROM mm.excluded, mm.settled WHERE excluded_at > before - interval '1 min');

-- A fence on no table: every node applies what is in flight, and no writer waits. Once in a turn is enough.
CREATE FUNCTION mm_private.drain() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    turn     mm_private.turn := mm_private.take_turn();
    question mm_private.item[] := mm_private.items('fence', '{0}');
BEGIN
    IF NOT turn.checked @> question THEN
        PERFORM mm_private.ask(question, turn.fenced <> '{}');
        UPDATE mm_private.turn SET checked = checked || question;
    END IF;
END $$;

ALTER FUNCTION mm_private.guess_fence RENAME TO guess_tables_fence;

-- Drains before the statement's locks can hold up a worker, and before SET UNLOGGED has the table forgotten.
CREATE FUNCTION mm_private.guess_fence(frame mm_private.frames, rest bytea, alone boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- They would be forgotten, and the table lose increments once it is logged again.
    IF frame.outline ~ '^alter table .* set unlogged( |$)' THEN
        PERFORM mm_private.refuse(format('table %s has counters', rel), NULL, 'Run mmctl table counter --remove first.')
        FROM mm.tables WHERE rel = frame.named[1] AND counters <> '{}';
    END IF;
    IF frame.tag = 'DROP TABLE' OR frame.outline ~ '^alter table .* (rename to|set schema|set unlogged)( |$)' THEN
        PERFORM mm_private.drain() WHERE mm_private.lately_excluded()
            && CASE frame.tag WHEN 'DROP TABLE' THEN mm_private.with_descendants(frame.named) ELSE frame.named END;
    END IF;
    PERFORM mm_private.guess_tables_fence(frame, rest, alone);
END $$;

ALTER FUNCTION mm_private.replicate RENAME TO check_and_send;

-- Drains for a statement whose text did not give that away, as one on a schema.
CREATE FUNCTION mm_private.replicate(frame mm_private.frames, made mm_private.object[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    renames boolean := frame.outline ~ '^alter .* (rename to|set schema) ';
BEGIN
    IF renames OR frame.dropped <> '[]' THEN
        PERFORM mm_private.take_turn(); -- an exclude can end until then
        PERFORM mm_private.drain() WHERE EXISTS (
            SELECT FROM unnest(mm_private.lately_excluded()) rel
            LEFT JOIN pg_class c ON c.oid = rel LEFT JOIN pg_namespace n ON n.oid = relnamespace
            WHERE c.oid IS NULL OR renames AND least(age(c.xmin), age(n.xmin)) <= 0);
    END IF;
    PERFORM mm_private.check_and_send(frame, made);
    -- For names_changed, which runs next and could else only search the whole query.
    PERFORM set_config('mm.keeps_names', CASE WHEN frame.outline !~ ' (rename|set schema) ' THEN frame.tag ELSE '' END, true);
END $$;

REVOKE ALL ON FUNCTION mm_private.lately_excluded, mm_private.drain, mm_private.guess_fence, mm_private.replicate FROM PUBLIC;
