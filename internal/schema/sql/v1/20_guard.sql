-- Whether this session is a worker. Any role can set mm.applying, but only a
-- superuser the replica role.
CREATE FUNCTION mm.is_applying() RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('session_replication_role') = 'replica'
   AND current_setting('mm.applying', true) IS NOT DISTINCT FROM 'on';

-- To refuse writes this body is swapped, which every snapshot sees and costs
-- nothing meanwhile. Nothing may depend on it: since 15.20 a swap waits for any
-- transaction that has made a trigger on the function, as a fence's author may have.
CREATE FUNCTION mm_private.admit(rel oid, rel_schema name, rel_name name) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN true; END';

-- Fires before each statement that writes to a replicated table. It runs under
-- the writer's search_path. An assignment costs less than PERFORM.
CREATE FUNCTION mm.guard() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    FOUND := mm_private.admit(TG_RELID, TG_TABLE_SCHEMA, TG_TABLE_NAME);
    RETURN NULL;
END $$;

-- Why the node takes no writes. It has a row only while it takes none.
CREATE TABLE mm.closed (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    reason   text NOT NULL
);

CREATE FUNCTION mm_private.rebuild_guard() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET mm.local_ddl = on AS $$
DECLARE
    refusal text;
BEGIN
    LOCK TABLE mm.held IN EXCLUSIVE MODE; -- one rebuild at a time
    refusal := (SELECT format(
        'IF NOT mm.is_applying() THEN RAISE read_only_sql_transaction USING MESSAGE = %L; END IF;', reason)
        FROM mm.closed);
    EXECUTE format('CREATE OR REPLACE FUNCTION mm_private.admit(rel oid, rel_schema name, rel_name name) RETURNS boolean LANGUAGE plpgsql AS %L',
                   concat_ws(' ', 'BEGIN', refusal, mm_private.backstop(), 'RETURN true; END'));
END $$;
