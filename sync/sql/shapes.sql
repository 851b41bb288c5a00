-- What two nodes must agree on for a table's rows to mean the same: one row
-- for each table, with a line of text for each fact.
SELECT n.nspname, c.relname, ARRAY(
    SELECT format('column %I %s%s%s', attname, format_type(atttypid, atttypmod),
        CASE WHEN attnotnull THEN ' NOT NULL' END, CASE WHEN attgenerated <> '' THEN ' GENERATED' END)
    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    UNION
    SELECT format('type %s AS ENUM (%s)', enumtypid::regtype, string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder))
    FROM pg_enum WHERE enumtypid IN (SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid) GROUP BY enumtypid
    UNION
    -- The text of a composite value has its fields by place.
    SELECT format('type %s with the fields %s', id::regtype, string_agg(quote_ident(attname), ', ' ORDER BY attnum)) FROM (
        WITH RECURSIVE used(id) AS (
            SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND atttypid >= 16384
            UNION
            SELECT part FROM used JOIN pg_type t ON t.oid = id,
                unnest(ARRAY[typbasetype, typelem] || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid)) part
            WHERE part >= 16384)
        TABLE used) used
    JOIN pg_attribute ON attrelid = (SELECT typrelid FROM pg_type WHERE oid = id) AND attnum > 0 AND NOT attisdropped GROUP BY id
    UNION
    SELECT pg_get_constraintdef(oid, true) FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('p', 'u', 'x')
    UNION
    SELECT 'unique index' || substring(pg_get_indexdef(indexrelid, 0, true) FROM ' USING .*') FROM pg_index
    WHERE indrelid = c.oid AND indisunique AND indisvalid
        AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND contype IN ('p', 'u'))
    UNION
    SELECT 'PARTITION BY ' || pg_get_partkeydef(c.oid) WHERE c.relkind = 'p'
    UNION
    SELECT format('PARTITION OF %s %s', inhparent::regclass, pg_get_expr(c.relpartbound, c.oid))
    FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition
    ORDER BY 1)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AND c.oid >= 16384
    AND n.nspname NOT IN ('mm', 'mm_private', 'information_schema')
    AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))
