-- The tables whose row type a replicated column holds, and whose columns pg_dump would
-- restore in another order: it puts the inherited ones first.
WITH RECURSIVE inherited AS (
    SELECT inhrelid AS rel, attname, min(ARRAY[inhseqno, attnum]) AS place
    FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid AND NOT relispartition AND relkind = 'r'
    JOIN pg_attribute ON attrelid = inhparent AND attnum > 0 AND NOT attisdropped
    GROUP BY inhrelid, attname
), reordered(rel) AS (
    SELECT rel FROM (SELECT rel, array_agg(attname ORDER BY place) FROM inherited GROUP BY rel) child(rel, names)
    WHERE names <> ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped ORDER BY attnum LIMIT cardinality(names))
    UNION
    SELECT inhrelid FROM reordered JOIN pg_inherits ON inhparent = rel
)
SELECT c.oid::regclass::text FROM reordered JOIN pg_class c ON c.oid = rel
WHERE c.reltype IN (SELECT unnest(mm_private.types_within(ARRAY(
    SELECT DISTINCT atttypid FROM mm.tables t JOIN pg_attribute ON attrelid = t.rel AND attnum > 0 AND atttypid >= 16384))))
ORDER BY 1
