CREATE OR REPLACE FUNCTION mm_private.set_counters(target regclass, columns name[], remove boolean) RETURNS name[] LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    caller name := mm_private.require_owner(target);
    leaves oid[];
    before name[];
    after  name[];
BEGIN
    PERFORM mm_private.take_turn();
    IF pg_partition_root(target) <> target THEN
        PERFORM mm_private.refuse(format('table %s is a partition', target), NULL,
                                  format('name its partitioned table, %s', pg_partition_root(target)));
    END IF;
    leaves := ARRAY(SELECT rel::oid FROM mm.tables WHERE rel = target OR rel IN (SELECT relid FROM pg_partition_tree(target)));
    IF leaves = '{}' THEN
        PERFORM mm_private.refuse(format('table %s has no partitions yet', target), NULL, 'create one first');
    END IF;
    before := ARRAY(SELECT DISTINCT c FROM mm.tables, unnest(counters) c WHERE rel = ANY (leaves::regclass[]));
    PERFORM mm_private.refuse(format('column %I of table %s is not a counter', c, target), NULL, NULL, '42703')
    FROM unnest(columns) c WHERE remove AND c <> ALL (before);
    after := ARRAY(SELECT DISTINCT c FROM unnest(before || columns) c WHERE NOT (remove AND c = ANY (columns)) ORDER BY c);
    PERFORM mm_private.check_counters(leaf, after, NULL) FROM unnest(leaves) leaf;
    IF EXISTS (SELECT FROM mm.tables WHERE rel = ANY (leaves::regclass[]) AND counters <> after) THEN
        PERFORM mm_private.fence(ARRAY[target::oid], true, readers => false);
        PERFORM mm_private.store_counters(leaf, after) FROM unnest(leaves) leaf;
        PERFORM mm_private.send(jsonb_build_object('step', 'counters', 'role', caller, 'fenced', true, 'columns', after,
            'tables', ARRAY(SELECT mm_private.name_of(leaf) FROM unnest(leaves) leaf),
            'shown', concat_ws(' ', 'mmctl table counter', CASE WHEN remove THEN '--remove' END, target, array_to_string(columns, ' '))));
    END IF;
    RETURN after;
END $$;

CREATE OR REPLACE FUNCTION mm_private.follow_counters(target oid, before text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    known  name[] := (SELECT counters FROM mm.tables WHERE rel = target);
    wanted name[] := ARRAY(
        SELECT attname FROM unnest(before) fact
        JOIN pg_attribute ON attrelid = target AND NOT attisdropped AND fact LIKE format('column %s %%', attnum)
        WHERE substring(fact FROM '^(?:[^ ]* ){6}(.*)$') = ANY (known) ORDER BY attname);
BEGIN
    IF known = '{}' AND (SELECT relispartition FROM pg_class WHERE oid = target) THEN
        wanted := coalesce((SELECT counters FROM mm.tables
                            WHERE counters <> '{}' AND pg_partition_root(rel) = pg_partition_root(target)
                              AND counters <@ ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = target)
                            ORDER BY cardinality(counters) DESC, counters LIMIT 1), '{}');
    ELSIF before IS NULL THEN
        wanted := known;
    END IF;
    IF wanted <> '{}' THEN
        PERFORM mm_private.check_counters(target, wanted, 'Run mmctl table counter --remove first.');
    END IF;
    IF wanted <> known THEN
        -- A change that is on its way would be added on one node, and have been decided by version on another.
        PERFORM mm_private.fence(ARRAY[target], true);
        PERFORM mm_private.store_counters(target, wanted);
        PERFORM mm_private.send(jsonb_build_object('step', 'counters', 'tables', ARRAY[mm_private.name_of(target)], 'columns', wanted));
    END IF;
END $$;
