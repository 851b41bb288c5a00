-- Applies one step of a peer's DDL transaction, inside the worker's transaction.
-- The wait for a lock stays below an application's deadlock_timeout, so that it
-- is the worker that gives way and tries again.
CREATE FUNCTION mm_private.replay(message jsonb) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '700ms' SET mm.local_ddl = on AS $$
DECLARE
    target  bigint := message -> 'epoch';
    reached bigint := (SELECT epoch FROM mm.epoch);
BEGIN
    IF (message -> 'version')::integer > 1 THEN
        PERFORM mm_private.refuse('a newer release wrote this DDL', NULL, 'upgrade mmnode on this node');
    ELSIF reached NOT IN (target - 1, target) THEN
        PERFORM mm_private.refuse(format('DDL of epoch %s arrived at epoch %s', target, reached), NULL, NULL, '55000');
    ELSIF reached < target AND EXISTS (SELECT FROM mm.held) THEN
        PERFORM mm_private.take_over_plugs();
        PERFORM mm_private.lift_backstop();
    END IF;
    CASE message ->> 'step'
    WHEN 'fence' THEN
        NULL;
    WHEN 'counters' THEN
        PERFORM mm_private.store_counters(t::regclass, ARRAY(SELECT jsonb_array_elements_text(message -> 'columns'))::name[])
        FROM jsonb_array_elements_text(message -> 'tables') t;
    END CASE;
    PERFORM mm_private.record_message(message);
END $$;
