-- A statement fires the guard of the table that it names, and no other. So an
-- excluded table has one for as long as a replicated one can be written through it.
CREATE FUNCTION mm_private.guard_parents(target regclass) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET mm.local_ddl = on AS $$
DECLARE
    parent regclass;
BEGIN
    FOR parent IN SELECT unnest(mm_private.with_ancestors(ARRAY[target::oid])) LOOP
        IF (SELECT mm_private.replicated(mm_private.with_descendants(ARRAY[rel::oid])) <> '{}' FROM mm.excluded WHERE rel = parent) THEN
            PERFORM mm_private.put_trigger(parent, 'mm_parent_guard', 'mm.guard()',
                'BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s FOR EACH STATEMENT', 'ALWAYS');
        ELSIF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = parent AND tgname = 'mm_parent_guard') THEN
            EXECUTE format('DROP TRIGGER mm_parent_guard ON %s', parent);
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION mm_private.with_ancestors(rels oid[]) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(WITH RECURSIVE up(rel) AS (
        SELECT unnest(rels) UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = rel) TABLE up);
END $$;

ALTER FUNCTION mm.adopt RENAME TO adopt_alone;
ALTER FUNCTION mm.adopt_alone SET SCHEMA mm_private;

CREATE FUNCTION mm.adopt(target regclass) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM mm_private.adopt_alone(target);
    PERFORM mm_private.guard_parents(target);
END $$;

CREATE OR REPLACE FUNCTION mm_private.exclude(target regclass) RETURNS void LANGUAGE sql
SET search_path = pg_catalog, pg_temp AS $$
    SELECT mm.disown(target);
    INSERT INTO mm.excluded VALUES (target);
    SELECT mm_private.guard_parents(target);
$$;

CREATE OR REPLACE FUNCTION mm_private.our_triggers() RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN '{mm_guard, mm_parent_guard, mm_change, mm_change_replica, mm_truncate}'::text[];

-- pg_repack gives every row a new version and fires no table_rewrite. It drops this trigger when it is done.
CREATE FUNCTION mm_private.note_repack() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO mm.doubts (rel)
    SELECT rel FROM pg_event_trigger_dropped_objects() d
    JOIN mm.tables ON rel = to_regclass(format('%I.%I', d.address_names[1], d.address_names[2]))
    WHERE d.object_type = 'trigger' AND d.address_names[3] = 'repack_trigger';
END $$;

REVOKE ALL ON FUNCTION mm.adopt, mm_private.guard_parents, mm_private.with_ancestors, mm_private.note_repack FROM PUBLIC;

CREATE EVENT TRIGGER mm_ddl_repack ON sql_drop WHEN TAG IN ('DROP TRIGGER') EXECUTE FUNCTION mm_private.note_repack();
ALTER EVENT TRIGGER mm_ddl_repack ENABLE ALWAYS;

SELECT count(mm_private.guard_parents(rel)) FROM mm.excluded WHERE rel IN (SELECT inhparent FROM pg_inherits);
