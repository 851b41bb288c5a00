-- The objects of ordinary roles whose definition runs code that a user chose,
-- with the arguments that mm_private.define_as needs for them.
WITH checked_types AS MATERIALIZED (
    SELECT oid FROM pg_type
    WHERE EXISTS (SELECT FROM pg_constraint WHERE contypid >= 16384 AND mm_private.calls_user_code(conbin::text))
      AND oid >= 16384 AND mm_private.input_runs_user_code(oid)
), trees (catalog, oid, whole_catalog, whole, tree, planned) AS MATERIALIZED (
    -- The dump may have a part by itself, or within its whole. Planned trees are evaluated in part as they are stored.
    SELECT tableoid, oid, 'pg_class'::regclass, conrelid, conbin::text, true FROM pg_constraint WHERE conrelid >= 16384
    UNION ALL SELECT tableoid, oid, 'pg_type', contypid, conbin::text, false FROM pg_constraint WHERE contypid >= 16384
    UNION ALL SELECT d.tableoid, d.oid, 'pg_class', adrelid, adbin::text, attgenerated <> ''
              FROM pg_attrdef d JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
    UNION ALL SELECT 'pg_class'::regclass, indexrelid, 'pg_class', indrelid, concat(indexprs, indpred), true FROM pg_index WHERE indrelid >= 16384
    UNION ALL SELECT tableoid, oid, 'pg_class', stxrelid, stxexprs::text, true FROM pg_statistic_ext
    UNION ALL SELECT tableoid, oid, 'pg_class', ev_class, concat(ev_qual, ev_action), false FROM pg_rewrite WHERE ev_class >= 16384
    UNION ALL SELECT tableoid, oid, 'pg_class', polrelid, concat(polqual, polwithcheck), false FROM pg_policy
    UNION ALL SELECT tableoid, oid, 'pg_class', tgrelid, tgqual::text, false FROM pg_trigger
    UNION ALL SELECT tableoid, oid, 'pg_class', prrelid, prqual::text, false FROM pg_publication_rel
    UNION ALL SELECT tableoid, oid, tableoid, oid, relpartbound::text, false FROM pg_class WHERE relispartition
    UNION ALL SELECT tableoid, oid, tableoid, oid, typdefaultbin::text, false FROM pg_type WHERE oid >= 16384
    UNION ALL SELECT tableoid, oid, tableoid, oid, concat(proargdefaults, prosqlbody), false FROM pg_proc WHERE oid >= 16384
    UNION ALL SELECT 'pg_proc'::regclass, aggfnoid, 'pg_proc', aggfnoid, format(':consttype %s :consttype %s', aggtranstype, aggmtranstype), false
              FROM pg_aggregate WHERE aggfnoid::oid >= 16384 AND num_nonnulls(agginitval, aggminitval) > 0
), risky AS MATERIALIZED (
    SELECT * FROM trees
    WHERE planned AND mm_private.calls_user_code(tree) OR EXISTS (TABLE checked_types)
      AND EXISTS (SELECT FROM regexp_matches(tree, ':consttype (\d+)', 'g') m WHERE m[1]::oid IN (TABLE checked_types))
), keyed AS MATERIALIZED (
    -- A partition key is evaluated in part by whatever looks at the partitions.
    SELECT t.relid::oid FROM pg_partitioned_table p, pg_partition_tree(p.partrelid) t WHERE mm_private.calls_user_code(p.partexprs::text)
    UNION SELECT a.relid::oid FROM pg_partitioned_table p, pg_partition_ancestors(p.partrelid) a WHERE mm_private.calls_user_code(p.partexprs::text)
), planned_tables AS MATERIALIZED (
    SELECT whole FROM risky WHERE planned UNION TABLE keyed
), confined (catalog, oid, whole_catalog, whole) AS (
    SELECT catalog, oid, whole_catalog, whole FROM risky
    UNION SELECT whole_catalog, whole, whole_catalog, whole FROM risky
    UNION SELECT 'pg_class'::regclass, relid, 'pg_class', relid FROM keyed
    UNION SELECT 'pg_class'::regclass, indexrelid, 'pg_class', indrelid FROM pg_index WHERE indrelid IN (TABLE planned_tables)
    UNION SELECT tableoid, oid, 'pg_class', conrelid FROM pg_constraint
          WHERE contype <> 'f' AND conrelid IN (TABLE planned_tables) OR contype = 'f' AND ARRAY[conrelid, confrelid] && ARRAY(TABLE keyed)
    UNION SELECT tableoid, oid, 'pg_class', tgrelid FROM pg_trigger WHERE tgrelid IN (TABLE keyed)
)
SELECT c.catalog, c.oid, r.rolname, n.nspname,
       ARRAY(SELECT DISTINCT s.nspname FROM pg_depend d, pg_identify_object(d.refclassid, d.refobjid, 0) o
             JOIN pg_namespace s ON quote_ident(s.nspname) = o.schema
             WHERE (d.classid, d.objid) IN (
                 SELECT c.whole_catalog::oid, c.whole
                 UNION SELECT classid, objid FROM pg_depend WHERE (refclassid, refobjid) = (c.whole_catalog, c.whole) AND deptype IN ('a', 'i'))),
       coalesce((SELECT spcname FROM pg_class t JOIN pg_tablespace s ON s.oid = t.reltablespace
                 WHERE t.oid = CASE c.catalog WHEN 'pg_class'::regclass THEN c.oid
                               WHEN 'pg_constraint'::regclass THEN (SELECT conindid FROM pg_constraint WHERE oid = c.oid) END), '')
FROM confined c CROSS JOIN LATERAL (
    SELECT relowner, relnamespace FROM pg_class WHERE (tableoid, oid) = (c.whole_catalog, c.whole)
    UNION ALL SELECT typowner, typnamespace FROM pg_type WHERE (tableoid, oid) = (c.whole_catalog, c.whole)
    UNION ALL SELECT proowner, pronamespace FROM pg_proc WHERE (tableoid, oid) = (c.whole_catalog, c.whole)) w(owner, home)
-- A publication or statistics may be another role's than the table.
JOIN pg_roles r ON r.oid = coalesce(
    (SELECT pubowner FROM pg_publication_rel t JOIN pg_publication p ON p.oid = prpubid WHERE (t.tableoid, t.oid) = (c.catalog, c.oid)),
    (SELECT stxowner FROM pg_statistic_ext WHERE (tableoid, oid) = (c.catalog, c.oid)), w.owner) AND NOT r.rolsuper
JOIN pg_namespace n ON n.oid = coalesce((SELECT stxnamespace FROM pg_statistic_ext WHERE (tableoid, oid) = (c.catalog, c.oid)), w.home)
