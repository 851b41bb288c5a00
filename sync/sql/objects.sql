-- The donor's objects that a plan treats specially: our own, which a joiner
-- installs itself, and those of users' tables, with the least scope that holds them.
WITH ours AS (
    SELECT oid FROM pg_namespace WHERE nspname IN ('mm', 'mm_private')
), our_functions AS (
    SELECT oid FROM pg_proc WHERE pronamespace IN (TABLE ours)
), our_publications AS (
    SELECT oid FROM pg_publication WHERE pubname IN ('mm_tables', 'mm_control')
), tables AS MATERIALIZED (
    SELECT oid, coalesce(pg_relation_size(oid), 0) AS bytes
    FROM pg_class WHERE relkind IN ('r', 'p') AND oid >= 16384 AND relpersistence <> 't'
), objects (catalog, oid, scope, rel) AS (
    SELECT 'pg_class'::regclass, oid, 'tables', oid FROM tables
    UNION ALL SELECT tableoid, oid, 'tables', adrelid FROM pg_attrdef
    UNION ALL SELECT tableoid, oid, 'tables', conrelid FROM pg_constraint
    UNION ALL SELECT classid, objid, 'tables', refobjid FROM pg_depend JOIN pg_sequence ON seqrelid = objid
        WHERE classid = 'pg_class'::regclass AND refclassid = classid
    UNION ALL SELECT 'pg_class'::regclass, indexrelid, CASE WHEN indisunique THEN 'tables' ELSE 'dependents' END, indrelid FROM pg_index
    UNION ALL SELECT tableoid, oid, 'dependents', tgrelid FROM pg_trigger WHERE tgfoid NOT IN (TABLE our_functions)
    UNION ALL SELECT tableoid, oid, 'dependents', ev_class FROM pg_rewrite
    UNION ALL SELECT tableoid, oid, 'dependents', polrelid FROM pg_policy
    UNION ALL SELECT tableoid, oid, 'dependents', stxrelid FROM pg_statistic_ext
)
SELECT o.catalog::oid, o.oid, false, o.scope, o.rel, t.bytes
FROM objects o JOIN tables t ON t.oid = o.rel
UNION ALL
SELECT catalog, oid, true, '', 0, 0 FROM (
    SELECT tableoid, oid FROM pg_trigger WHERE tgfoid IN (TABLE our_functions)
    UNION ALL SELECT tableoid, oid FROM pg_event_trigger WHERE evtfoid IN (TABLE our_functions)
    UNION ALL SELECT tableoid, oid FROM pg_publication WHERE oid IN (TABLE our_publications)
    UNION ALL SELECT tableoid, oid FROM pg_publication_rel WHERE prpubid IN (TABLE our_publications)
) AS own (catalog, oid)
