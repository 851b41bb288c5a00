-- The replicated tables: all, or those among the given ones. Generated columns follow from the others.
SELECT c.oid, n.nspname, c.relname,
       ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attname)::text[],
       t.key_columns::text[], t.counters <> '{}',
       ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attname = ANY (t.counters)
             AND mm_private.base_type(atttypid) = 'numeric'::regtype)::text[],
       coalesce((SELECT format_type(y.oid, -1) FROM pg_attribute a JOIN pg_type y ON y.oid = a.atttypid
                 WHERE a.attrelid = c.oid AND a.attname = t.key_columns[1] AND y.oid < 10000 AND y.typtype = 'b' AND y.typarray <> 0
                   -- A user's cast need not read what the type prints.
                   AND NOT EXISTS (SELECT FROM pg_cast WHERE oid >= 16384 AND casttarget IN (y.oid, y.typarray))), '')
FROM mm.tables t JOIN pg_class c ON c.oid = t.rel JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE $1::text[] IS NULL OR c.oid IN (SELECT to_regclass(name) FROM unnest($1::text[]) name)
ORDER BY 1, 2
