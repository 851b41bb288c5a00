-- The roles, extensions and tablespaces that the objects ($1, $2) name.
-- $3, $4 and $5 say whether owners, grants and tablespaces are copied.
WITH objects (catalog, oid) AS (
    SELECT * FROM unnest($1::oid[], $2::oid[])
    UNION SELECT 'pg_namespace'::regclass, oid FROM pg_namespace WHERE nspname = 'public'
), owned (catalog, oid, owner) AS (
    -- pg_shdepend leaves out the role that ran initdb.
    SELECT tableoid, oid, relowner FROM pg_class
    UNION ALL SELECT tableoid, oid, proowner FROM pg_proc
    UNION ALL SELECT tableoid, oid, typowner FROM pg_type
    UNION ALL SELECT tableoid, oid, nspowner FROM pg_namespace
), roles AS (
    SELECT owner FROM owned JOIN objects USING (catalog, oid) WHERE $3
    UNION
    SELECT refobjid FROM pg_shdepend JOIN objects ON (classid, objid) = (catalog, oid)
    WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND refclassid = 'pg_authid'::regclass
        AND CASE WHEN classid = 'pg_default_acl'::regclass OR deptype = 'a' THEN $4
                 WHEN deptype = 'o' THEN $3 AND classid <> 'pg_extension'::regclass
                 ELSE deptype = 'r' END
)
SELECT 'role', pg_get_userbyid(owner)::text FROM roles
UNION
SELECT 'extension', extname FROM pg_extension e JOIN objects o ON (o.catalog, o.oid) = (e.tableoid, e.oid)
UNION
SELECT 'tablespace', spcname FROM pg_class c JOIN pg_tablespace s ON s.oid = c.reltablespace
WHERE $5 AND (c.tableoid, coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = c.oid), c.oid)) IN (TABLE objects)
ORDER BY 1, 2
