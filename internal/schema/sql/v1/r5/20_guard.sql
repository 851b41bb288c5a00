-- Keeps a member's dump, and tools that empty every table, from a running node's own tables.
CREATE FUNCTION mm_private.keep_own_table() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A copy of a node has neither.
    IF EXISTS (SELECT FROM mm_private.backends('mailbox'))
    OR EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND slot_name LIKE 'mm\_%') THEN
        PERFORM mm_private.refuse(format('table %s belongs to pgmm', TG_RELID::regclass), 'It holds the state of this node.',
                                  'Leave out the schemas mm and mm_private.');
    END IF;
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION mm_private.keep_own_table FROM PUBLIC;

-- A dump runs with an empty search path, and pgmm never does. Applications' deletes
-- write tombstones, and must not pay for this. The conflict log is the user's to empty.
DO $$
DECLARE
    own regclass;
BEGIN
    FOR own IN SELECT oid FROM pg_class WHERE relkind = 'r' AND relnamespace IN ('mm'::regnamespace, 'mm_private'::regnamespace)
               AND relname NOT IN ('tombstones', 'conflict_log') ORDER BY oid LOOP
        EXECUTE format($f$
            CREATE TRIGGER keep_from_dumps BEFORE INSERT ON %1$s WHEN (pg_catalog.current_setting('search_path') = '')
                EXECUTE FUNCTION mm_private.keep_own_table();
            CREATE TRIGGER keep_from_truncate BEFORE TRUNCATE ON %1$s EXECUTE FUNCTION mm_private.keep_own_table();
            ALTER TABLE %1$s ENABLE ALWAYS TRIGGER keep_from_dumps, ENABLE ALWAYS TRIGGER keep_from_truncate $f$, own);
    END LOOP;
END $$;
