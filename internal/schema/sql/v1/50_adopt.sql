-- What adoption changed, to be put back when the node leaves.
CREATE TABLE mm.replica_identities (
    rel        regclass PRIMARY KEY,
    identity   "char"   NOT NULL,
    index_name name
);

CREATE FUNCTION mm_private.put_trigger(rel regclass, name name, func text, definition text, mode text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = rel AND tgname = name
                   AND tgfoid = to_regprocedure(func) AND tgenabled = coalesce(left(mode, 1), 'O')) THEN
        EXECUTE format('CREATE OR REPLACE TRIGGER %I %s EXECUTE FUNCTION %s', name, format(definition, rel), func);
        EXECUTE format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I', rel, mode, name);
    END IF;
END $$;

-- The replica role skips the triggers that check deferrable constraints, and
-- with them the wait for a clashing row that is not yet committed.
CREATE FUNCTION mm_private.check_deferrables(rel regclass, mode text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name name;
BEGIN
    FOR name IN SELECT tgname FROM pg_trigger WHERE tgrelid = rel AND tgisinternal
                AND tgfoid = 'unique_key_recheck'::regproc AND tgenabled <> coalesce(left(mode, 1), 'O') LOOP
        EXECUTE format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I', rel, mode, name);
    END LOOP;
END $$;

-- Makes a table replicate. Run it again after the table's keys, owner or
-- counters change; it touches only what is out of date.
CREATE FUNCTION mm.adopt(target regclass) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET mm.local_ddl = on AS $$
DECLARE
    class    pg_class := (SELECT c FROM pg_class c WHERE oid = target);
    obstacle record;
    t        mm.tables;
    recorder text;
BEGIN
    FOR obstacle IN SELECT * FROM mm_private.obstacles(target) LOOP
        RAISE feature_not_supported USING MESSAGE = obstacle.what, DETAIL = obstacle.why, HINT = obstacle.fix;
    END LOOP;
    DELETE FROM mm.excluded WHERE rel = target;
    PERFORM mm_private.put_trigger(target, 'mm_guard', 'mm.guard()',
        'BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s FOR EACH STATEMENT', 'ALWAYS');
    IF class.relkind = 'p' THEN
        RETURN;
    END IF;

    -- The row is locked only if it changes, since workers wait for it without limit.
    SELECT * INTO t.key_index, t.key_columns, t.key_kind FROM mm_private.key_of(target);
    INSERT INTO mm.tables (rel, key_index, key_columns, key_kind) VALUES (target, t.key_index, t.key_columns, t.key_kind) ON CONFLICT DO NOTHING;
    UPDATE mm.tables SET key_index = t.key_index, key_columns = t.key_columns, key_kind = t.key_kind
    WHERE rel = target AND (key_index, key_columns, key_kind) IS DISTINCT FROM (t.key_index, t.key_columns, t.key_kind);
    SELECT * INTO t FROM mm.tables WHERE rel = target;

    IF class.relreplident <> 'f' THEN
        INSERT INTO mm.replica_identities
        VALUES (target, class.relreplident, (SELECT c.relname FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
                                             WHERE i.indrelid = target AND i.indisreplident))
        ON CONFLICT DO NOTHING;
        EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY FULL', target);
    END IF;

    -- A second trigger covers applications in the replica role, so that no other pays for its WHEN.
    recorder := mm_private.change_recorder(t);
    PERFORM mm_private.put_trigger(target, 'mm_change', recorder, 'AFTER UPDATE OR DELETE ON %s FOR EACH ROW', NULL);
    PERFORM mm_private.put_trigger(target, 'mm_change_replica', recorder,
        'AFTER UPDATE OR DELETE ON %s FOR EACH ROW WHEN (current_setting(''mm.applying'', true) IS DISTINCT FROM ''on'')', 'REPLICA');
    PERFORM mm_private.put_trigger(target, 'mm_truncate', 'mm_private.record_truncate()',
        'AFTER TRUNCATE ON %s FOR EACH STATEMENT', 'ALWAYS');
    PERFORM mm_private.check_deferrables(target, 'ALWAYS');
    IF mm_private.runs_user_code(target) THEN
        PERFORM mm_private.runner(class.relowner);
    END IF;

    IF NOT EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
                   WHERE p.pubname = 'mm_tables' AND r.prrelid = target) THEN
        EXECUTE format('ALTER PUBLICATION mm_tables ADD TABLE ONLY %s', target);
    END IF;
END $$;

-- Drops what we stored about a table, which may be gone already.
CREATE FUNCTION mm_private.forget(target oid) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    DELETE FROM mm.tables WHERE rel = target;
    DELETE FROM mm.excluded WHERE rel = target;
    DELETE FROM mm.replica_identities WHERE rel = target;
    DELETE FROM mm.cuts WHERE rel = target;
    DELETE FROM mm.misses WHERE rel = target;
    DELETE FROM mm.doubts WHERE rel = target;
    DELETE FROM mm.tombstones WHERE rel = target;
END;

-- Makes a table a plain one again.
CREATE FUNCTION mm.disown(target regclass) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET mm.local_ddl = on AS $$
DECLARE
    name     name;
    identity text := (
        SELECT CASE WHEN r.identity = 'n' THEN 'NOTHING'
                    WHEN c.relname IS NOT NULL THEN format('USING INDEX %I', c.relname)
                    ELSE 'DEFAULT' END
        FROM mm.replica_identities r
        LEFT JOIN (pg_index i JOIN pg_class c ON c.oid = i.indexrelid) ON i.indrelid = r.rel AND c.relname = r.index_name
        WHERE r.rel = target);
BEGIN
    PERFORM mm_private.forget(target);
    PERFORM mm_private.unpublish(target);
    FOR name IN SELECT tgname FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
                WHERE tgrelid = target AND p.pronamespace IN ('mm'::regnamespace, 'mm_private'::regnamespace) LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', name, target);
    END LOOP;
    PERFORM mm_private.check_deferrables(target, NULL);
    IF identity IS NOT NULL THEN
        EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', target, identity);
    END IF;
END $$;
