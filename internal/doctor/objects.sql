-- Objects that behave differently in a cluster, by kind. Any role can run this.
WITH rel AS (
    SELECT c.oid, c.oid::regclass::text AS name, relkind, relpersistence, relispartition,
           EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e')) AS of_extension
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname !~ '^pg_' AND nspname NOT IN ('mm', 'mm_private', 'information_schema')
), replicated AS (
    SELECT * FROM rel WHERE relkind = 'r' AND relpersistence = 'p' AND NOT of_extension
), key AS (
    SELECT DISTINCT ON (indrelid) indrelid, indexrelid FROM pg_index
    WHERE indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
      AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1]) AND NOT attnotnull)
    ORDER BY indrelid, indisprimary DESC, indexrelid::regclass::text
), found(kind, name) AS (
    SELECT 'keyless', name FROM replicated WHERE oid NOT IN (SELECT indrelid FROM key)
    UNION ALL
    SELECT 'second_unique', format('%s on %s', indexrelid::regclass, name) FROM replicated JOIN pg_index ON indrelid = oid
    WHERE (indisunique OR indisexclusion) AND indexrelid NOT IN (SELECT indexrelid FROM key)
    UNION ALL
    SELECT 'foreign_key', format('%I on %s', conname, name) FROM rel JOIN pg_constraint ON conrelid = rel.oid
    WHERE contype = 'f' AND conparentid = 0 AND NOT of_extension
    UNION ALL
    SELECT 'replica_trigger', format('%I on %s', tgname, name) FROM replicated r JOIN pg_trigger ON tgrelid = r.oid
    JOIN pg_proc p ON p.oid = tgfoid JOIN pg_namespace n ON n.oid = pronamespace
    WHERE tgenabled IN ('A', 'R') AND (NOT tgisinternal OR tgconstrrelid <> 0) AND nspname NOT IN ('mm', 'mm_private')
    UNION ALL
    SELECT 'unlogged', name FROM rel WHERE relkind = 'r' AND relpersistence = 'u' AND NOT of_extension
    UNION ALL
    SELECT 'foreign_table', name FROM rel WHERE relkind = 'f'
    UNION ALL
    SELECT 'extension_table', name FROM rel WHERE relkind = 'r' AND of_extension
    UNION ALL
    SELECT 'materialized_view', name FROM rel WHERE relkind = 'm'
    UNION ALL
    SELECT 'small_sequence', format('%s (%s)', name, seqtypid::regtype) FROM rel JOIN pg_sequence ON seqrelid = oid
    WHERE seqtypid <> 'bigint'::regtype
    UNION ALL
    SELECT 'large_object', count(*) || ' in pg_largeobject' FROM pg_largeobject_metadata HAVING count(*) > 0
    UNION ALL
    SELECT 'subscription', quote_ident(subname) FROM pg_subscription
    WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())
)
SELECT kind, array_agg(name ORDER BY name COLLATE "C") FROM found GROUP BY kind
