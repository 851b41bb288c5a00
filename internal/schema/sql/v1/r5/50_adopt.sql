-- A statement fires the guard of the table that it names, and no other. So an excluded
-- or unlogged table has one for as long as a replicated one can be written through it.
CREATE OR REPLACE FUNCTION mm_private.guard_parents(target regclass) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET mm.local_ddl = on AS $$
DECLARE
    parent     regclass;
    definition text := 'BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s FOR EACH STATEMENT';
BEGIN
    FOR parent IN SELECT unnest(mm_private.with_ancestors(ARRAY[target::oid])) LOOP
        IF (SELECT mm_private.replicated(mm_private.with_descendants(ARRAY[oid])) <> '{}' FROM pg_class
            WHERE oid = parent AND (relpersistence = 'u' OR EXISTS (SELECT FROM mm.excluded WHERE rel = parent))) THEN
            -- ALTER TABLE would refuse a parent whose own trigger is making the child.
            IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = parent AND tgname = 'mm_parent_guard') THEN
                EXECUTE format('CREATE TRIGGER mm_parent_guard %s EXECUTE FUNCTION mm.guard()', format(definition, parent));
                UPDATE pg_trigger SET tgenabled = 'A' WHERE tgrelid = parent AND tgname = 'mm_parent_guard';
            END IF;
            PERFORM mm_private.put_trigger(parent, 'mm_parent_guard', 'mm.guard()', definition, 'ALWAYS');
        ELSIF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = parent AND tgname = 'mm_parent_guard') THEN
            EXECUTE format('DROP TRIGGER mm_parent_guard ON %s', parent);
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION mm_private.guard_unlogged_parents() RETURNS bigint LANGUAGE sql
RETURN (SELECT count(mm_private.guard_parents(oid)) FROM pg_class WHERE relpersistence = 'u' AND relkind IN ('r', 'p') AND relhassubclass);

ALTER FUNCTION mm_private.guard_tables RENAME TO guard_logged_tables;

CREATE FUNCTION mm_private.guard_tables() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM mm_private.guard_logged_tables();
    PERFORM mm_private.guard_unlogged_parents();
END $$;

REVOKE ALL ON FUNCTION mm_private.guard_unlogged_parents, mm_private.guard_tables FROM PUBLIC;

SELECT mm_private.guard_unlogged_parents();
