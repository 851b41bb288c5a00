-- Peers write the rows that came before a step, and can hold only one under each key.

CREATE FUNCTION mm_private.refuse_shared_keys() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k record;
BEGIN
    FOR k IN SELECT rel, connamespace::regnamespace AS schema, conname FROM pg_constraint c JOIN mm.tables ON rel = conrelid AND key_index = conname
             WHERE condeferrable AND contype IN ('p', 'u')
               AND conrelid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock')
               -- A namesake would be fired too, and may be a user's code.
               AND NOT EXISTS (SELECT FROM pg_constraint WHERE (connamespace, conname) = (c.connamespace, c.conname) AND oid <> c.oid) LOOP
        -- The rollback leaves the key deferred.
        BEGIN
            EXECUTE format('SET CONSTRAINTS %s.%I IMMEDIATE', k.schema, k.conname);
            RAISE SQLSTATE 'MM001';
        EXCEPTION WHEN SQLSTATE 'MM001' THEN
            NULL;
        WHEN unique_violation THEN
            PERFORM mm_private.refuse_to_replicate(format('DDL while two rows of table %s share a key', k.rel),
                'Peers would keep only one of them.', 'Run the DDL before those writes, or once the keys are distinct.');
        END;
    END LOOP;
END $$;
REVOKE ALL ON FUNCTION mm_private.refuse_shared_keys FROM PUBLIC;

CREATE OR REPLACE FUNCTION mm_private.send(message jsonb) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    turn mm_private.turn := mm_private.take_turn();
    sent tid;
BEGIN
    PERFORM mm_private.refuse_shared_keys();
    message := jsonb_build_object('version', 1, 'epoch', turn.epoch, 'node', (SELECT node_id FROM mm.identity),
                                  'at', clock_timestamp(), 'fenced', false) || message;
    PERFORM mm_private.record_message(message);
    INSERT INTO mm.outbox VALUES ('ddl', message) RETURNING ctid INTO sent;
    DELETE FROM mm.outbox WHERE ctid = sent;
END $$;
