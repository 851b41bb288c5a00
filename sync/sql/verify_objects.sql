-- Users' objects with their definitions. "portable" is the part of a definition
-- that reads the same on every major version. Objects of a table carry its
-- name, and "decisive" marks those without which its rows cannot be compared.
-- Expressions are printed without needless brackets, which a dump and restore changes.
WITH RECURSIVE space AS (
    SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname NOT IN ('mm', 'mm_private', 'information_schema')
), foreign_object AS (
    SELECT classid, objid FROM pg_depend WHERE deptype = 'e'
), rel AS (
    SELECT c.*, c.oid::regclass::text AS name, relkind IN ('r', 'p') AS is_table FROM pg_class c
    WHERE relnamespace IN (SELECT oid FROM space) AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S', 'c')
      AND (c.tableoid, c.oid) NOT IN (SELECT * FROM foreign_object)
), needed (catalog, oid) AS (
    -- A narrow scope still holds what its objects use.
    SELECT tableoid, oid FROM (
        SELECT 'pg_class'::regclass::oid, oid, oid, true FROM rel
        UNION ALL SELECT tableoid, oid, adrelid, true FROM pg_attrdef
        UNION ALL SELECT tableoid, oid, conrelid, contype <> 't' FROM pg_constraint
        UNION ALL SELECT 'pg_class'::regclass, indexrelid, indrelid, indisunique FROM pg_index
        UNION ALL SELECT tableoid, oid, tgrelid, false FROM pg_trigger
        UNION ALL SELECT tableoid, oid, polrelid, false FROM pg_policy) part (tableoid, oid, of, always)
    WHERE $1::text <> 'database' AND (always OR $1 = 'dependents') AND of IN (SELECT oid FROM rel WHERE is_table)
    UNION SELECT refclassid, refobjid FROM needed JOIN pg_depend ON (classid, objid) = (catalog, oid)
), object (rel, name, scope, decisive, portable, deparsed) AS (
    SELECT r.oid, 'table ' || r.name, 'tables', true,
           concat_ws(', ', CASE r.relpersistence WHEN 'u' THEN 'unlogged' ELSE 'logged' END,
               CASE WHEN t.rel IS NOT NULL THEN 'replicated' END,
               'key ' || nullif(t.key_columns, '{}')::text, 'counters ' || nullif(t.counters, '{}')::text,
               'partitioned by ' || pg_get_partkeydef(r.oid), pg_get_expr(r.relpartbound, r.oid),
               (SELECT 'child of ' || string_agg(inhparent::regclass::text, ' and ' ORDER BY inhseqno) FROM pg_inherits WHERE inhrelid = r.oid)),
           NULL
    FROM rel r LEFT JOIN mm.tables t ON t.rel = r.oid WHERE r.is_table
    UNION ALL
    SELECT r.oid, format('column %s.%I', r.name, attname), CASE WHEN r.is_table THEN 'tables' ELSE 'database' END, true,
           format_type(atttypid, atttypmod), NULL
    FROM rel r JOIN pg_attribute ON attrelid = r.oid WHERE attnum > 0 AND NOT attisdropped AND r.relkind <> 'S'
    UNION ALL
    -- The text of a composite value has its fields by place.
    SELECT NULL, 'order of the fields of type ' || r.name, 'tables', false,
           ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)::text, NULL
    FROM rel r WHERE r.reltype IN (SELECT unnest(mm_private.types_within(ARRAY(
        SELECT DISTINCT atttypid FROM mm.tables t JOIN pg_attribute ON attrelid = t.rel AND attnum > 0 AND atttypid >= 16384))))
    UNION ALL
    SELECT r.oid, format('rules of column %s.%I', r.name, attname), 'tables', false,
           concat_ws(' ', CASE WHEN attnotnull THEN 'NOT NULL' END, CASE WHEN attidentity <> '' THEN 'IDENTITY' END,
               CASE WHEN attgenerated <> '' THEN 'GENERATED' WHEN atthasdef THEN 'DEFAULT' END),
           pg_get_expr(adbin, adrelid, true)
    FROM rel r JOIN pg_attribute ON attrelid = r.oid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attnum > 0 AND NOT attisdropped AND r.is_table AND (attnotnull OR atthasdef)
    UNION ALL
    -- The names of those that partitions inherit differ between versions. A join leaves a foreign key with orphans NOT VALID.
    SELECT r.oid, format('constraint %I on %s', conname, r.name), 'tables', false,
           CASE contype WHEN 'c' THEN 'check' WHEN 'f' THEN 'foreign key' WHEN 'x' THEN 'exclusion' ELSE 'unique' END,
           regexp_replace(pg_get_constraintdef(k.oid, true), ' NOT VALID$', '')
    FROM rel r JOIN pg_constraint k ON conrelid = r.oid WHERE contype IN ('c', 'f', 'p', 'u', 'x') AND conparentid = 0
    UNION ALL
    SELECT r.oid, 'index ' || indexrelid::regclass::text,
           CASE WHEN NOT r.is_table THEN 'database' WHEN indisunique THEN 'tables' ELSE 'dependents' END, false,
           concat_ws(' ', CASE WHEN NOT indisvalid THEN 'invalid' END, CASE WHEN indisunique THEN 'unique' END, 'on', r.name),
           substring(pg_get_indexdef(indexrelid, 0, true) FROM 'USING .*')
    FROM rel r JOIN pg_index ON indrelid = r.oid WHERE indisvalid OR indisunique
    UNION ALL
    SELECT r.oid, format('trigger %I on %s', tgname, r.name), CASE WHEN r.is_table THEN 'dependents' ELSE 'database' END, false,
           CASE tgenabled WHEN 'D' THEN 'disabled' WHEN 'O' THEN 'enabled' WHEN 'A' THEN 'always' ELSE 'replica' END, pg_get_triggerdef(g.oid, true)
    FROM rel r JOIN pg_trigger g ON tgrelid = r.oid JOIN pg_proc p ON p.oid = tgfoid
    WHERE NOT tgisinternal AND p.pronamespace NOT IN ('mm'::regnamespace, 'mm_private'::regnamespace)
    UNION ALL
    SELECT r.oid, format('policy %I on %s', polname, r.name), 'dependents', false,
           concat_ws(' ', CASE WHEN NOT polpermissive THEN 'restrictive' END, 'for command ' || polcmd::text,
               (SELECT 'to ' || string_agg(quote_ident(rolname), ', ' ORDER BY rolname) FROM pg_roles WHERE oid = ANY (polroles))),
           concat_ws(' ', 'USING ' || pg_get_expr(polqual, polrelid, true), 'WITH CHECK ' || pg_get_expr(polwithcheck, polrelid, true))
    FROM rel r JOIN pg_policy ON polrelid = r.oid
    UNION ALL
    SELECT r.oid, 'row security of ' || r.name, 'tables', false, CASE WHEN relforcerowsecurity THEN 'forced' ELSE 'enabled' END, NULL
    FROM rel r WHERE relrowsecurity
    UNION ALL
    SELECT r.oid, 'view ' || r.name, 'database', false, CASE r.relkind WHEN 'm' THEN 'materialized' ELSE 'plain' END, pg_get_viewdef(r.oid, true)
    FROM rel r WHERE r.relkind IN ('v', 'm')
    UNION ALL
    -- Bounds are each node's own.
    SELECT r.oid, 'sequence ' || r.name, CASE WHEN ('pg_class'::regclass, r.oid) IN (TABLE needed) THEN 'tables' ELSE 'database' END, false,
           format('%s by %s', seqtypid::regtype, seqincrement), NULL
    FROM rel r JOIN pg_sequence ON seqrelid = r.oid
    UNION ALL
    SELECT NULL, 'type ' || t.oid::regtype::text, CASE WHEN (t.tableoid, t.oid) IN (TABLE needed) THEN 'tables' ELSE 'database' END, false,
           CASE typtype WHEN 'd' THEN concat_ws(' ', 'domain over', format_type(typbasetype, typtypmod), CASE WHEN typnotnull THEN 'NOT NULL' END)
           ELSE 'enum ' || ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)::text END,
           (SELECT nullif(concat_ws(' ', 'DEFAULT ' || pg_get_expr(typdefaultbin, 0, true), string_agg(pg_get_constraintdef(oid, true), ' ' ORDER BY conname)), '')
            FROM pg_constraint WHERE contypid = t.oid AND contype = 'c')
    FROM pg_type t WHERE typtype IN ('d', 'e') AND typnamespace IN (SELECT oid FROM space)
      AND (t.tableoid, t.oid) NOT IN (SELECT * FROM foreign_object)
    UNION ALL
    SELECT NULL, 'function ' || p.oid::regprocedure::text, CASE WHEN (p.tableoid, p.oid) IN (TABLE needed) THEN 'tables' ELSE 'database' END, false,
           concat_ws(' ', 'returns', pg_get_function_result(p.oid), CASE provolatile WHEN 'i' THEN 'IMMUTABLE' WHEN 's' THEN 'STABLE' END,
               CASE WHEN proisstrict THEN 'STRICT' END, CASE WHEN prosecdef THEN 'SECURITY DEFINER' END,
               'SET ' || translate(array_to_string(proconfig, ';'), ' "', ''), nullif(prosrc, '')),
           -- These two are printed with all their brackets.
           nullif(translate(concat_ws(' ', 'DEFAULT ' || pg_get_expr(proargdefaults, 0), pg_get_function_sqlbody(p.oid)), '()', ''), '')
    FROM pg_proc p WHERE pronamespace IN (SELECT oid FROM space) AND prokind <> 'a' AND prolang > 13 -- neither internal nor C
      AND (p.tableoid, p.oid) NOT IN (SELECT * FROM foreign_object)
    UNION ALL
    SELECT NULL, format('extension %I', extname), CASE WHEN (tableoid, oid) IN (TABLE needed) THEN 'tables' ELSE 'database' END, false, 'installed', NULL
    FROM pg_extension
)
SELECT coalesce(n.nspname, ''), coalesce(c.relname, ''), o.name, o.decisive, concat_ws(' ', o.portable, CASE WHEN $2 THEN o.deparsed END)
FROM object o LEFT JOIN pg_class c ON c.oid = o.rel LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE array_position('{tables,dependents,database}', o.scope) <= array_position('{tables,dependents,database}', $1::text)
