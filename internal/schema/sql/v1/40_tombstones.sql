-- Triggers that record local deletes, key changes and truncations. They run for
-- every updated row, so they set no search_path and qualify each name instead.

-- A key as the stream would spell it, whatever the session's settings.
CREATE FUNCTION mm_private.key_text(key record) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, YMD' SET IntervalStyle = postgres SET TimeZone = 'UTC'
SET extra_float_digits = 3 SET bytea_output = hex SET lc_monetary = 'C' SET quote_all_identifiers = off
AS 'BEGIN RETURN key::text; END';

-- Exact keys that differ only at the end share a stem. Their hashes lie close
-- together, so that deleting a range of keys touches few pages of the index.
CREATE FUNCTION mm_private.stem_hash(key text) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN hashtextextended(left(key, -3) COLLATE "C", 0);

CREATE FUNCTION mm_private.key_hash(key text) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN mm_private.stem_hash(key) # (hashtextextended(key COLLATE "C", 0) & 65535);

CREATE FUNCTION mm_private.refuse_counter_removal(rel regclass) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF rel::oid = ANY ((mm_private.my_turn()).fenced || (mm_private.my_turn()).created) THEN
        RETURN;
    END IF;
    RAISE feature_not_supported USING
        MESSAGE = format('table %s has counters, so its rows cannot be deleted or change their key without a fence', rel),
        DETAIL = 'An increment on another node would bring the row back with a different sum.',
        HINT = format('Begin the transaction with SELECT mm.fence(%L).', rel);
END $$;

CREATE FUNCTION mm_private.record_truncate() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT mm.is_applying() THEN
        PERFORM mm_private.refuse_counter_removal(rel) FROM mm.tables WHERE rel = TG_RELID AND counters <> '{}';
        INSERT INTO mm.tombstones (rel, hash) VALUES (TG_RELID, 0);
    END IF;
    RETURN NULL;
END $$;

-- Returns the row trigger's function for a table. Tables with like keys share one.
CREATE FUNCTION mm_private.change_recorder(t mm.tables) RETURNS text LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old_key text := (SELECT 'ROW(' || string_agg(format('OLD.%I', c), ', ') || ')' FROM unnest(t.key_columns) c);
    new_key text := (SELECT 'ROW(' || string_agg(format('NEW.%I', c), ', ') || ')' FROM unnest(t.key_columns) c);
    plain   boolean := (SELECT bool_and(atttypid = ANY ('{int2,int4,int8,uuid,text,varchar}'::regtype[]))
                        FROM pg_attribute WHERE attrelid = t.rel AND attname = ANY (t.key_columns));
    key     text := format(CASE WHEN plain THEN '%s::pg_catalog.text' ELSE 'mm_private.key_text(%s)' END, old_key);
    changed text := format('pg_catalog.record_image_ne(%s, %s)', old_key, new_key);
    buried  text := changed;
    body    text;
    func    text;
BEGIN
    -- Under a deferrable key the peers net a transaction by whole rows, so a row
    -- that it both wrote and removed must leave no tombstone here either.
    IF EXISTS (SELECT FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
               WHERE i.indrelid = t.rel AND c.relname = t.key_index AND NOT i.indimmediate) THEN
        buried := 'pg_catalog.age(OLD.xmin) OPERATOR(pg_catalog.>) 0 OR pg_catalog.pg_xact_commit_timestamp(OLD.xmin) IS NOT NULL';
    END IF;
    body := CASE t.key_kind
        WHEN 'none' THEN 'INSERT INTO mm.tombstones (rel, hash, key) VALUES (TG_RELID, 1, mm_private.key_text(OLD));'
        ELSE format('IF %s THEN INSERT INTO mm.tombstones (rel, hash, key) VALUES (TG_RELID, %s, %s); END IF;', buried,
            CASE t.key_kind
                WHEN 'exact' THEN format('mm_private.key_hash(%s)', key)
                WHEN 'hashed' THEN format('pg_catalog.hash_record_extended(%s, 0)', old_key)
                ELSE '0'
            END, key)
    END;
    IF t.counters <> '{}' THEN
        body := format('IF %s THEN PERFORM mm_private.refuse_counter_removal(TG_RELID); END IF; %s', changed, body);
    END IF;
    func := format('mm_private.%I()', 'record_change_' || left(encode(sha256(convert_to(body, 'UTF8')), 'hex'), 32));
    IF to_regprocedure(func) IS NULL THEN
        EXECUTE format('CREATE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS %L',
                       func, 'BEGIN ' || body || ' RETURN NULL; END');
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', func);
    END IF;
    RETURN func;
END $$;
