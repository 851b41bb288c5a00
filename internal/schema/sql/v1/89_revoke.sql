-- Default privileges may have granted what was created above to anyone.
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT DISTINCT o.object, CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS grantee
        FROM pg_namespace n,
        LATERAL (SELECT 'SCHEMA ' || n.nspname, n.nspacl
                 UNION ALL SELECT 'TABLE ' || oid::regclass, relacl FROM pg_class WHERE relnamespace = n.oid
                 UNION ALL SELECT 'ROUTINE ' || oid::regprocedure, coalesce(proacl, acldefault('f', proowner))
                           FROM pg_proc WHERE pronamespace = n.oid) o(object, acl),
        aclexplode(o.acl) a
        WHERE n.nspname IN ('mm', 'mm_private') AND a.grantee <> n.nspowner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', granted.object, granted.grantee);
    END LOOP;
END $$;
