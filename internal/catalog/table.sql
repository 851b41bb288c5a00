-- The table that an outer row "wanted" names, as JSON with the field names of catalog.Table.
WITH target AS (
    SELECT c.oid, c.relowner, t.rel IS NOT NULL AS replicated, t.key_index, t.key_columns,
           coalesce(t.key_kind, 'none') AS key_kind, t.counters
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace LEFT JOIN mm.tables t ON t.rel = c.oid
    WHERE n.nspname = wanted.schema_name AND c.relname = wanted.table_name AND c.relkind = 'r'
), indexes AS (
    SELECT i.*, c.relname, c.relname IS NOT DISTINCT FROM target.key_index AS is_key,
           (SELECT conexclop FROM pg_constraint WHERE conrelid = i.indrelid AND conindid = i.indexrelid AND conexclop IS NOT NULL) AS conexclop
    FROM target JOIN pg_index i ON i.indrelid = target.oid JOIN pg_class c ON c.oid = i.indexrelid
    WHERE (i.indisunique OR i.indisexclusion) AND i.indisready
), constraints AS (
    -- 0 is the whole row, on which pg_depend records nothing.
    SELECT *, array_remove(indkey::smallint[], 0::smallint)
              || ARRAY(SELECT m[1]::smallint FROM regexp_matches(concat(indexprs, indpred), ':varattno ([0-9]+) ', 'g') m) AS columns_read
    FROM indexes WHERE NOT is_key OR indisexclusion
), terms AS (
    SELECT i.indexrelid, i.is_key, i.indisexclusion, n, i.indkey[n] AS attnum, i.indcollation[n] AS collation_id,
           -- With joins, the planner would read all operators.
           (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = coalesce(i.conexclop[n + 1], (
               SELECT amopopr FROM pg_opclass c JOIN pg_amop ON (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (c.opcfamily, c.opcintype, c.opcintype, 3)
               WHERE c.oid = i.indclass[n]))) AS operator
    FROM indexes i CROSS JOIN generate_series(0, i.indnkeyatts - 1) n
), columns AS (
    SELECT a.attnum, a.attgenerated <> '' AS generated, json_build_object(
        'Name', a.attname,
        'Position', row_number() OVER (ORDER BY a.attnum) - 1,
        'Type', (SELECT format('%s.%I', typnamespace::regnamespace, typname) FROM pg_type WHERE oid = a.atttypid),
        'FullType', format_type(a.atttypid, a.atttypmod),
        'BaseType', base.name,
        'Enum', base.typtype = 'e',
        'Carrier', CASE WHEN NOT EXISTS (SELECT FROM pg_cast WHERE oid >= 16384) THEN '' ELSE (
            SELECT step FROM (VALUES (1, 'text'::regtype, ''), (2, 'varchar', '::pg_catalog.varchar'), (3, 'bpchar', '::pg_catalog.bpchar')) strings(place, type, step)
            WHERE NOT EXISTS (SELECT FROM pg_cast WHERE (castsource, casttarget) = (strings.type, base.oid) AND oid >= 16384
                              AND (castmethod = 'f' OR castmethod = 'b' AND base.typcategory <> 'S'))
            ORDER BY place LIMIT 1) END, -- from bpchar to text, trailing spaces would go
        'Collation', (SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation WHERE oid = a.attcollation),
        'Equals', coalesce((SELECT min(operator) FROM terms WHERE is_key AND NOT indisexclusion AND attnum = a.attnum), 'OPERATOR(pg_catalog.=)'),
        'Expression', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (a.attrelid, a.attnum) AND a.attgenerated <> ''),
        'IdentityAlways', a.attidentity = 'a',
        'Counter', a.attname = ANY (target.counters),
        'Added', EXISTS (SELECT FROM mm.added_columns WHERE (rel, attnum) = (a.attrelid, a.attnum)),
        'Missing', (SELECT value FROM mm.added_columns WHERE (rel, attnum) = (a.attrelid, a.attnum)),
        'Feeds', EXISTS (
            SELECT FROM pg_attribute g JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (g.attrelid, g.attnum)
            WHERE g.attrelid = a.attrelid AND g.attgenerated <> '' AND d.adbin::text LIKE format('%%:varattno %s %%', a.attnum)
              AND EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = (d.tableoid, d.oid) AND refobjid >= 16384
                          AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass, 'pg_ts_config'::regclass))),
        'Constrained', EXISTS (
            SELECT FROM constraints, unnest(columns_read) n
            WHERE n IN (0, a.attnum) OR (SELECT attgenerated <> '' FROM pg_attribute WHERE (attrelid, attnum) = (a.attrelid, n)))
    ) AS json
    FROM target JOIN pg_attribute a ON a.attrelid = target.oid AND a.attnum > 0 AND NOT a.attisdropped,
    LATERAL (SELECT format('%s.%I', typnamespace::regnamespace, typname), oid, typcategory, typtype
             FROM pg_type WHERE oid = (SELECT mm_private.base_type(a.atttypid))) base(name)
)
SELECT json_build_object(
    'OID', oid::bigint,
    'Owner', relowner::bigint,
    'Replicated', replicated,
    'Direct', NOT mm_private.runs_user_code(oid),
    'Referenced', EXISTS (SELECT FROM pg_depend d JOIN pg_constraint c ON c.oid = d.objid
                          WHERE (d.refclassid, d.refobjid, d.classid) = ('pg_class'::regclass, target.oid, 'pg_constraint'::regclass)
                            AND c.confrelid = target.oid AND c.conrelid <> target.oid),
    'Columns', (SELECT json_agg(json ORDER BY attnum) FROM columns WHERE NOT generated),
    'Generated', (SELECT json_agg(json ORDER BY attnum) FROM columns WHERE generated),
    'KeyKind', key_kind,
    'KeyIndex', key_index,
    'KeyDeferrable', EXISTS (SELECT FROM indexes WHERE is_key AND NOT indimmediate),
    'KeyColumns', key_columns,
    'KeyHasRival', cardinality(key_columns) > 1 AND EXISTS (
        SELECT FROM indexes k JOIN pg_index i ON i.indrelid = target.oid AND i.indexrelid <> k.indexrelid
        WHERE k.is_key AND (i.indkey::smallint[] && k.indkey::smallint[] OR i.indexprs IS NOT NULL OR i.indpred IS NOT NULL)),
    'Constraints', (
        SELECT json_agg(json_build_object(
            'Name', i.relname,
            'Predicate', coalesce(pg_get_expr(i.indpred, i.indrelid), 'true'),
            'NullsNotDistinct', i.indnullsnotdistinct,
            'Deferrable', NOT i.indimmediate,
            'Invalid', NOT i.indisvalid,
            'Plain', NOT i.indisexclusion AND i.indimmediate AND NOT EXISTS (
                SELECT FROM pg_opclass WHERE oid = ANY (i.indclass)
                AND (NOT opcdefault OR oid >= 16384 OR opcintype IN ('anyarray'::regtype, 'record'::regtype))),
            'Terms', (
                SELECT json_agg(json_build_object(
                    'Operator', t.operator,
                    -- CASE, which the planner drops, gives a domain's base type and keeps a whole row in one column.
                    'Expression', format('((CASE WHEN true THEN %s END)%s)', pg_get_indexdef(i.indexrelid, t.n + 1, false),
                        (SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation WHERE oid = t.collation_id))
                ) ORDER BY t.n)
                FROM terms t WHERE t.indexrelid = i.indexrelid AND t.operator IS NOT NULL)
        ) ORDER BY i.relname) FROM constraints i)
)
FROM target
