-- The guarded tables through which these can be written, or that are written through them.
CREATE OR REPLACE FUNCTION mm_private.family(rels oid[]) RETURNS oid[] LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT rel FROM unnest(mm_private.with_descendants(mm_private.with_ancestors(rels))) rel
        WHERE EXISTS (SELECT FROM pg_trigger WHERE tgrelid = rel AND tgname IN ('mm_guard', 'mm_parent_guard'))
        ORDER BY EXISTS (SELECT FROM pg_inherits WHERE inhrelid = rel), rel <> ALL (rels), rel);
END $$;

-- Those of a family that mmnode has fenced: it cannot see the ties that this transaction has made.
CREATE FUNCTION mm_private.committed_family(rels oid[]) RETURNS oid[] LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE
        ties AS NOT MATERIALIZED (SELECT * FROM pg_inherits WHERE age(xmin) > 0 OR pg_xact_commit_timestamp(xmin) IS NOT NULL),
        up(rel) AS (SELECT unnest(rels) UNION SELECT inhparent FROM up JOIN ties ON inhrelid = rel),
        down(rel) AS (SELECT rel FROM up UNION SELECT inhrelid FROM down JOIN ties ON inhparent = rel)
        TABLE down INTERSECT SELECT unnest(mm_private.family(rels)));
END $$;
REVOKE ALL ON FUNCTION mm_private.committed_family FROM PUBLIC;

CREATE OR REPLACE FUNCTION mm_private.fence(rels oid[], needed boolean, readers boolean DEFAULT true) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    turn   mm_private.turn := mm_private.take_turn();
    wanted oid[] := ARRAY(SELECT unnest(rels) EXCEPT SELECT unnest(turn.fenced || turn.created));
    kind   mm_private.item_kind := CASE WHEN needed THEN 'fence' ELSE 'fence if easy' END;
    again  boolean := turn.fenced <> '{}';
BEGIN
    IF wanted = '{}' OR turn.uneasy AND NOT needed THEN
        RETURN;
    END IF;
    PERFORM pg_try_advisory_xact_lock_shared(mm_private.pass());
    IF mm_private.ask(mm_private.items(kind, ARRAY[(readers::integer + 2 * again::integer)::oid]) || mm_private.items('table', wanted), again) > 0 THEN
        UPDATE mm_private.turn SET fenced = ARRAY(SELECT DISTINCT unnest(fenced || wanted || mm_private.committed_family(wanted)));
    ELSE
        UPDATE mm_private.turn SET uneasy = true;
    END IF;
    PERFORM mm_private.take_over_plugs();
END $$;

CREATE OR REPLACE FUNCTION mm_private.tables_to_fence(frame mm_private.frames, made mm_private.object[], effects mm_private.effect[], created oid[])
RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    reshaped oid[] := ARRAY(SELECT reltype FROM unnest(effects) e JOIN pg_class ON oid = e.rel WHERE e.fenced OR e.added <> '{}');
BEGIN
    RETURN mm_private.replicated(
        ARRAY(SELECT rel FROM unnest(effects) WHERE fenced UNION SELECT jsonb_object_keys(frame.rewritten)::oid)
        -- A new partition takes rows from the default one, also if it is foreign or its parent is excluded.
        || mm_private.with_descendants(ARRAY(
            SELECT partdefid FROM unnest(made) m JOIN pg_inherits ON inhrelid = m.id JOIN pg_partitioned_table ON partrelid = inhparent
            WHERE m.tag IN ('CREATE TABLE', 'CREATE FOREIGN TABLE') AND m.catalog = 'pg_class'::regclass AND partdefid NOT IN (0, m.id)))
        -- A foreign key from a table that is new and empty checked no row.
        || ARRAY(SELECT unnest(checked) FROM unnest(effects) WHERE checked <> '{}' AND (rel <> ALL (created)
                 OR EXISTS (SELECT FROM unnest(mm_private.with_descendants(ARRAY[rel])) t WHERE pg_relation_size(t) > 0)))
        || mm_private.dependent_tables(array_fill('pg_type'::regclass::oid, ARRAY[cardinality(reshaped)]), reshaped)
        || CASE WHEN mm_private.reaches_dependents(frame.outline) THEN
               CASE WHEN frame.tag LIKE 'DROP %' THEN frame.guessed END
               || (SELECT mm_private.dependent_tables(array_agg(catalog), array_agg(id)) FROM unnest(made)) END)
        || ARRAY(SELECT id FROM jsonb_to_recordset(frame.dropped) d(id oid, type text)
                 WHERE type IN ('table', 'table column') AND EXISTS (SELECT FROM mm.tables WHERE rel = id));
END $$;
