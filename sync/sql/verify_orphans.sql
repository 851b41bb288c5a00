-- For each foreign key of the given tables, or of their partitioned parents, a
-- query for its values that refer to no row. It compares as the key itself does. It leaves
-- out a key that takes a cast which an ordinary role could define: we would run that for each row.
SELECT k.conrelid::regclass::text, k.conname, k.confrelid::regclass::text,
       format('SELECT DISTINCT ROW(%s)::text COLLATE "C" FROM %s %s c WHERE num_nulls(%1$s) = 0 AND NOT EXISTS (SELECT FROM %4$s %s p WHERE %s)',
           pair.columns, CASE WHEN child.relkind <> 'p' THEN 'ONLY' END, k.conrelid::regclass,
           CASE WHEN parent.relkind <> 'p' THEN 'ONLY' END, k.confrelid::regclass, pair.equal)
FROM pg_constraint k
JOIN pg_class child ON child.oid = k.conrelid
JOIN pg_class parent ON parent.oid = k.confrelid,
LATERAL (
    SELECT string_agg(format('c.%I', c.attname), ', ' ORDER BY u.n),
           string_agg(format('p.%I::%s OPERATOR(%s.%s) c.%I::%s%s', p.attname, format_type(o.oprleft, -1), o.oprnamespace::regnamespace, o.oprname,
               c.attname, format_type(o.oprright, -1), ' COLLATE ' || nullif(p.attcollation, 0)::regcollation), ' AND ' ORDER BY u.n),
           bool_and(o.oprname = '='),
           bool_or(EXISTS (SELECT FROM pg_type y JOIN pg_roles r ON r.oid = y.typowner, pg_type compared
                           WHERE y.oid = mm_private.base_type(c.atttypid) AND NOT r.rolsuper
                             AND compared.oid = o.oprright AND compared.oid <> y.oid AND compared.typtype <> 'p'))
    FROM unnest(k.conkey, k.confkey, k.conpfeqop) WITH ORDINALITY u(child, parent, operator, n)
    JOIN pg_attribute c ON (c.attrelid, c.attnum) = (k.conrelid, u.child)
    JOIN pg_attribute p ON (p.attrelid, p.attnum) = (k.confrelid, u.parent)
    JOIN pg_operator o ON o.oid = u.operator
) pair(columns, equal, plain, converted)
WHERE k.contype = 'f' AND k.conparentid = 0 AND pair.plain AND NOT pair.converted AND k.conrelid IN (
    SELECT to_regclass(name) FROM unnest($1::text[]) name
    UNION SELECT a.relid FROM unnest($1::text[]) name, pg_partition_ancestors(to_regclass(name)) a)
ORDER BY 1, 2
