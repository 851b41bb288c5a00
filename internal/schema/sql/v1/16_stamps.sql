-- Stamps that cannot be trusted. sync/repair_misdated.go says what is done about them.

-- Rows that may have been given a false version here, and so a false verdict.
CREATE TABLE mm.misdated (
    id     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    rel    oid NOT NULL,
    -- A key as a literal, and the author of the change that lost to its row.
    -- Both are NULL if it may be any row.
    key    text,
    author integer,
    since  timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- A transaction that is older than all that are not settled. PostgreSQL discards
-- stamps oldest first, so while this one has its stamp they all have theirs.
CREATE TABLE mm.stamp_mark (
    only_row      boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    xid           xid8 NOT NULL,
    -- The next mark, and a time by which all transactions up to it had ended.
    next_xid      xid8 NOT NULL,
    next_ended_at timestamptz
);
INSERT INTO mm.stamp_mark (xid, next_xid) VALUES (pg_current_xact_id(), pg_current_xact_id());

CREATE FUNCTION mm_private.stamps_lost() RETURNS boolean LANGUAGE sql
RETURN (SELECT pg_xact_commit_timestamp(xid::xid) IS NULL FROM mm.stamp_mark);

-- Moves the mark on. If it has lost its stamp, every table is in doubt.
CREATE FUNCTION mm_private.watch_stamps(has_peers boolean) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM mm.stamp_mark FOR UPDATE;
    IF mm_private.stamps_lost() THEN
        INSERT INTO mm.misdated (rel) SELECT rel FROM mm.tables WHERE has_peers;
        UPDATE mm.stamp_mark SET xid = pg_current_xact_id(), next_xid = pg_current_xact_id(), next_ended_at = NULL;
        RETURN;
    END IF;
    UPDATE mm.stamp_mark SET next_ended_at = clock_timestamp()
    WHERE next_ended_at IS NULL AND next_xid < pg_snapshot_xmin(pg_current_snapshot());
    UPDATE mm.stamp_mark SET xid = next_xid, next_xid = pg_current_xact_id(), next_ended_at = NULL
    WHERE next_ended_at < (SELECT before FROM mm.settled);
    DELETE FROM mm.misdated m WHERE NOT EXISTS (SELECT FROM mm.tables t WHERE t.rel = m.rel);
END $$;
