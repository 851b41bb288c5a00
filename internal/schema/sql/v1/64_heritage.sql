-- What a joining node takes over from its donor besides the schema and the rows.

CREATE FUNCTION mm_private.heritage() RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_object(
    'epoch', (SELECT epoch FROM mm.epoch),
    'log', ARRAY(SELECT l FROM mm.ddl_log l ORDER BY epoch DESC, position DESC LIMIT 10000),
    'counters', (SELECT jsonb_object_agg(mm_private.name_of(rel), counters) FROM mm.tables WHERE counters <> '{}'),
    'added', ARRAY(SELECT jsonb_build_object('rel', mm_private.name_of(rel), 'name', attname, 'value', value)
                   FROM mm.added_columns a JOIN pg_attribute p ON (p.attrelid, p.attnum) = (a.rel, a.attnum) WHERE NOT attisdropped));

CREATE FUNCTION mm_private.inherit(heritage jsonb) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE mm.epoch SET epoch = greatest(epoch, (heritage -> 'epoch')::bigint);
    INSERT INTO mm.ddl_log SELECT * FROM jsonb_populate_recordset(NULL::mm.ddl_log, heritage -> 'log') ON CONFLICT DO NOTHING;
    INSERT INTO mm.added_columns
    SELECT attrelid, attnum, value FROM jsonb_to_recordset(heritage -> 'added') a(rel text, name name, value text)
    JOIN pg_attribute ON attrelid = to_regclass(rel) AND attname = name ON CONFLICT DO NOTHING;
    PERFORM mm_private.store_counters(key::regclass, ARRAY(SELECT jsonb_array_elements_text(value))::name[])
    FROM jsonb_each(nullif(heritage -> 'counters', 'null'));
    IF EXISTS (SELECT jsonb_object_keys(nullif(heritage -> 'counters', 'null'))::regclass EXCEPT SELECT rel FROM mm.tables) THEN
        RAISE EXCEPTION 'a table with counters does not replicate on this node';
    END IF;
END $$;
