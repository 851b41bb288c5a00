-- A frozen row keeps its xmin, which after 2^31 transactions looks like one that is yet to commit.

-- Whether an xid is that of a running transaction, this one or a later. Any other is taken to lie in the future.
CREATE FUNCTION mm_private.is_running(writer xid) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own bigint := pg_current_xact_id()::text;
BEGIN
    RETURN pg_xact_status((own + ((writer::text::bigint - own) & 4294967295))::text::xid8) IS NOT DISTINCT FROM 'in progress';
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN false;
END $$;
REVOKE ALL ON FUNCTION mm_private.is_running FROM PUBLIC;

CREATE OR REPLACE FUNCTION mm_private.change_recorder(t mm.tables) RETURNS text LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old_key text := (SELECT 'ROW(' || string_agg('OLD.' || mm_private.field(c), ', ') || ')' FROM unnest(t.key_columns) c);
    new_key text := (SELECT 'ROW(' || string_agg('NEW.' || mm_private.field(c), ', ') || ')' FROM unnest(t.key_columns) c);
    changed text := format('pg_catalog.record_image_ne(%s, %s)', old_key, new_key);
    buried  text := changed;
    plain   boolean;
    types   text;
    key_age integer;
    key     text;
    body    text;
    func    text;
BEGIN
    SELECT bool_and(atttypid = ANY ('{int2,int4,int8,uuid,text,varchar}'::regtype[])),
           string_agg(concat_ws(' ', atttypid, atttypmod, attcollation), ' ' ORDER BY attname), min(age(xmin))
    INTO plain, types, key_age FROM pg_attribute WHERE attrelid = t.rel AND attname = ANY (t.key_columns);
    key := format(CASE WHEN plain THEN '%s::pg_catalog.text' ELSE 'mm_private.key_text(%s)' END, old_key);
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

    -- A function that is named by its body alone serves until the key is altered, as another would take the table's lock.
    func := format('mm_private.%I()', 'record_change_' || left(encode(sha256(convert_to(body, 'UTF8')), 'hex'), 32));
    -- One that still returns NULL is about to be replaced, which makes every session plan it again.
    IF NOT EXISTS (SELECT FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE tgrelid = t.rel AND tgfoid = to_regprocedure(func)
                   AND (prosrc LIKE '%RETURN NULL; END' OR key_age IS NULL OR key_age > greatest(age(p.xmin), 0))) THEN
        func := format('mm_private.%I()', 'record_change_' || left(encode(sha256(convert_to(concat(body, types), 'UTF8')), 'hex'), 32));
    END IF;

    -- Most updates leave the key alone, and this tells so without forming rows.
    IF plain AND t.key_kind = 'exact' AND buried = changed THEN
        body := format('IF %s THEN RETURN NEW; END IF; %s',
            (SELECT string_agg(format('OLD.%1$s OPERATOR(pg_catalog.=) NEW.%1$s', mm_private.field(c)), ' AND ') FROM unnest(t.key_columns) c), body);
    END IF;
    -- Added after the naming, so that the function is replaced in place.
    body := replace(body, '(OLD.xmin) IS NOT NULL THEN', '(OLD.xmin) IS NOT NULL OR NOT mm_private.is_running(OLD.xmin) THEN');
    body := 'BEGIN ' || body || ' RETURN NEW; END';
    IF NOT EXISTS (SELECT FROM pg_proc WHERE oid = to_regprocedure(func) AND prosrc = body) THEN
        EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS %L', func, body);
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', func);
    END IF;
    RETURN func;
END $$;

SELECT count(mm_private.change_recorder(t)) FROM mm.tables t
WHERE EXISTS (SELECT FROM pg_index WHERE indrelid = t.rel AND NOT indimmediate);
