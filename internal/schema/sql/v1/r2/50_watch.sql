-- Where only a SET list can change a table's key, its row triggers are UPDATE OF
-- the key's columns, so that other updates do not call them.
--
-- The columns are written straight into pg_trigger. DDL would lock the table, and
-- make the trigger depend on them, which forbids changing their type.
--
-- A trigger that watches every column is always right. Whoever makes a BEFORE trigger
-- writes our row, and whoever narrows it locks that first, so neither misses the other.
-- Under an old snapshot the first fails if it cannot see our row, and the second only
-- narrows on a table of its own making.

-- Waits for the transactions that have run DDL without this.
LOCK TABLE mm_private.frames IN ACCESS EXCLUSIVE MODE;

-- As pg_trigger.tgattr prints, where nothing means all. Bits 19 are BEFORE UPDATE FOR EACH ROW.
CREATE FUNCTION mm_private.columns_to_watch(target oid) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((
        SELECT string_agg(attnum::text, ' ' ORDER BY attnum) FROM mm.tables t
        JOIN pg_index i ON i.indrelid = target AND i.indimmediate
        JOIN pg_class c ON c.oid = i.indexrelid AND c.relname = t.key_index
        JOIN pg_attribute ON attrelid = target AND attname = ANY (t.key_columns)
        WHERE t.rel = target AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND tgtype & 19 = 19)
        GROUP BY t.key_columns HAVING count(*) = cardinality(t.key_columns)), '');
END $$;

CREATE FUNCTION mm_private.keeps_snapshot() RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('transaction_isolation') IN ('repeatable read', 'serializable');

CREATE FUNCTION mm_private.watch_key(target oid) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    triggers oid[] := ARRAY(SELECT oid FROM pg_trigger WHERE tgrelid = target AND tgname IN ('mm_change', 'mm_change_replica'));
    wanted   text;
    narrow   boolean;
BEGIN
    IF triggers = '{}' THEN
        RETURN;
    END IF;
    wanted := mm_private.columns_to_watch(target);
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND
                   (oid = ANY (triggers) AND tgattr::text <> wanted OR tgtype & 19 = 19 AND age(xmin) <= 0)) THEN
        RETURN;
    END IF;
    narrow := (SELECT bool_or(watched <> '') FROM (SELECT tgattr::text FROM pg_trigger WHERE oid = ANY (triggers) FOR UPDATE) locked(watched));
    wanted := CASE WHEN narrow OR NOT mm_private.keeps_snapshot()
                        OR (SELECT age(xmin) <= 0 FROM pg_attribute WHERE attrelid = target AND attname = 'ctid')
                   THEN mm_private.columns_to_watch(target) ELSE '' END;
    UPDATE pg_trigger SET tgattr = wanted::int2vector WHERE oid = ANY (triggers);
    -- Sessions read a table's triggers again only when its own row changes.
    UPDATE pg_class SET relhastriggers = relhastriggers WHERE oid = target AND narrow;
END $$;

CREATE FUNCTION mm_private.watch_key_or_fail(target oid) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND tgname = 'mm_change') THEN
        -- Unlike a query, this looks past the snapshot.
        PERFORM pg_get_object_address('trigger', object_names || text 'mm_change', '{}')
        FROM pg_identify_object_as_address('pg_class'::regclass, target, 0);
        RAISE serialization_failure USING MESSAGE = 'other DDL has committed since this transaction took its snapshot',
            HINT = 'Run the transaction again.';
    END IF;
    PERFORM mm_private.watch_key(target);
EXCEPTION WHEN undefined_object THEN -- the table does not replicate
END $$;

REVOKE ALL ON FUNCTION mm_private.columns_to_watch, mm_private.keeps_snapshot, mm_private.watch_key, mm_private.watch_key_or_fail FROM PUBLIC;

CREATE OR REPLACE FUNCTION mm_private.put_trigger(rel regclass, name name, func text, definition text, mode text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = rel AND tgname = name
                   AND tgfoid = to_regprocedure(func) AND tgenabled = coalesce(left(mode, 1), 'O')) THEN
        EXECUTE format('CREATE OR REPLACE TRIGGER %I %s EXECUTE FUNCTION %s', name, format(definition, rel), func);
        EXECUTE format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I', rel, mode, name);
    END IF;
    IF name = 'mm_change_replica' THEN -- mm.adopt puts it after mm_change
        PERFORM mm_private.watch_key(rel);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION mm_private.ddl_end() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    frame mm_private.frames := mm_private.top_frame();
    made  mm_private.object[];
BEGIN
    -- No mm.adopt follows DDL that is local or an extension's.
    IF TG_TAG IN ('CREATE TRIGGER', 'ALTER TABLE') AND frame.state IS DISTINCT FROM 'ours' THEN
        PERFORM mm_private.watch_key(rel) FROM unnest(mm_private.with_descendants(ARRAY(
            SELECT CASE classid WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = objid) ELSE objid END
            FROM pg_event_trigger_ddl_commands() WHERE classid IN ('pg_trigger'::regclass, 'pg_class'::regclass)))) rel;
        IF mm_private.keeps_snapshot() THEN -- which may hide a partition, too
            PERFORM mm_private.watch_key_or_fail(tgrelid) FROM pg_trigger WHERE tgtype & 19 = 19 AND age(xmin) <= 0;
        END IF;
    END IF;
    IF frame.state = 'ours' OR TG_TAG = 'REINDEX' OR frame.xid IS NULL AND mm_private.ddl_is_local() THEN
        RETURN;
    ELSIF frame.xid IS NULL THEN
        INSERT INTO mm_private.frames (xid, depth, state, tag, rewritten, dropped)
        VALUES (pg_current_xact_id(), 1, 'concurrent', TG_TAG, '{}', '[]') RETURNING * INTO frame;
    END IF;
    IF frame.state <> 'ignored' THEN
        made := ARRAY(SELECT (classid, objid, command_tag, object_type, schema_name, object_identity,
                              schema_name IS NOT DISTINCT FROM 'pg_temp' OR coalesce(object_identity ~ ' on pg_temp(_\d+)?\.', false))::mm_private.object
                      FROM pg_event_trigger_ddl_commands() WHERE NOT in_extension OR classid = 'pg_extension'::regclass);
        IF frame.state = 'concurrent' THEN
            frame := mm_private.concurrent_frame(frame, made);
        END IF;
        IF mm_private.must_replicate(frame, made) THEN
            UPDATE mm_private.frames SET state = 'ours' WHERE xid = frame.xid AND depth = frame.depth;
            PERFORM mm_private.replicate(frame, made);
        ELSIF frame.widened <> '{}' THEN
            UPDATE mm_private.frames SET state = 'ours' WHERE xid = frame.xid AND depth = frame.depth;
            PERFORM mm_private.narrow_sequence(seq, mm_private.plan_sequence(seq)) FROM unnest(frame.widened) seq;
        END IF;
    END IF;
    DELETE FROM mm_private.frames WHERE xid = frame.xid AND depth = frame.depth;
END $$;

SELECT count(mm_private.watch_key(rel)) FROM mm.tables;
