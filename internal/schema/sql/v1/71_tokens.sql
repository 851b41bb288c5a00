-- Read your writes. A token is a position in one node's WAL, after every commit
-- that came before it there.
CREATE FUNCTION mm.token() RETURNS text LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    token text := (SELECT format('1:%s:%s:%s', cluster_id, node_id, pg_current_wal_insert_lsn()) FROM mm.identity);
BEGIN
    IF pg_current_xact_id_if_assigned() IS NOT NULL THEN
        RAISE active_sql_transaction USING
            MESSAGE = 'mm.token() cannot cover a transaction that has not committed',
            HINT = 'Call it once, after COMMIT.';
    END IF;
    -- This commit carries the peers past the position, which else waits for a heartbeat.
    IF NOT current_setting('transaction_read_only')::boolean THEN
        INSERT INTO mm.outbox VALUES ('barrier', '{}');
    END IF;
    RETURN token;
END $$;

CREATE FUNCTION mm.wait_for(token text, timeout interval DEFAULT '10 seconds') RETURNS boolean LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parts    text[] := regexp_match(token, '^1:([0-9a-f]+):([0-9]{1,9}):([0-9A-F]{1,8}/[0-9A-F]{1,8})$');
    self     mm.identity := (SELECT i FROM mm.identity i);
    deadline timestamptz := clock_timestamp() + timeout;
    nap      float8 := 0.0005;
BEGIN
    IF parts IS NULL OR parts[1] <> self.cluster_id THEN
        RAISE invalid_parameter_value USING MESSAGE = 'this is not a token that mm.token() gave in this cluster';
    ELSIF timeout IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'mm.wait_for() needs a timeout';
    ELSIF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE active_sql_transaction USING
            MESSAGE = 'this transaction''s snapshot cannot see what arrives while mm.wait_for() waits',
            HINT = 'Call it before, in a READ COMMITTED transaction.';
    END IF;
    WHILE parts[2]::integer <> self.node_id
      AND NOT EXISTS (SELECT FROM mm.journal WHERE peer = parts[2]::integer AND position >= parts[3]::pg_lsn) LOOP
        IF clock_timestamp() >= deadline THEN
            RETURN false;
        END IF;
        PERFORM pg_sleep(nap);
        nap := least(nap * 1.5, 0.05);
    END LOOP;
    RETURN true;
END $$;
