-- For each validated foreign key of the donor, statements that add it to the
-- tables that hold its rows, without reading those. The key of a partitioned
-- table, added next, takes over its partitions' keys and so reads none either.
WITH RECURSIVE tree AS (
    SELECT oid AS root, oid, confrelid FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND convalidated
    UNION ALL
    SELECT tree.root, c.oid, c.confrelid FROM tree JOIN pg_constraint c ON (c.conparentid, c.confrelid) = (tree.oid, tree.confrelid)
)
SELECT c.tableoid, tree.root, bool_or(c.oid = tree.root),
    string_agg(format(E'ALTER TABLE ONLY %s ADD CONSTRAINT %I %s NOT VALID;\n', c.conrelid::regclass, c.conname, pg_get_constraintdef(c.oid)), '' ORDER BY c.oid),
    string_agg(format(E'SELECT mm_private.mark_validated(%L, %L);\n', c.conrelid::regclass, c.conname), '' ORDER BY c.oid)
FROM tree JOIN pg_constraint c USING (oid) JOIN pg_class r ON r.oid = c.conrelid
WHERE r.relkind = 'r'
GROUP BY 1, 2
UNION ALL
-- Likewise for a CHECK that the dump adds after the rows. Checking them would
-- run a user's functions with our rights.
SELECT tableoid, oid, true,
    format(E'ALTER %s ADD CONSTRAINT %I %s NOT VALID;\n',
        CASE conrelid WHEN 0 THEN 'DOMAIN ' || contypid::regtype ELSE 'TABLE ' || conrelid::regclass END, conname, pg_get_constraintdef(oid)),
    format(E'SELECT mm_private.mark_validated(%L, %L);\n', CASE conrelid WHEN 0 THEN contypid::regtype::text ELSE conrelid::regclass::text END, conname)
FROM pg_constraint WHERE contype = 'c' AND convalidated AND conislocal AND oid >= 16384
