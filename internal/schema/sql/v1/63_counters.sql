-- Why these columns of a leaf table cannot be counters. Sums commute only while
-- no change can be refused, evicted or deleted on the way.
CREATE FUNCTION mm_private.counter_obstacles(target regclass, columns name[]) RETURNS SETOF text LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'it has no primary key' FROM mm.tables WHERE rel = target AND key_kind = 'none'
    UNION ALL
    SELECT CASE WHEN c.relname = t.key_index THEN format('its key %I is deferrable', c.relname)
                ELSE format('%I is a second unique or exclusion constraint', c.relname) END
    FROM mm.tables t JOIN pg_index i ON i.indrelid = t.rel JOIN pg_class c ON c.oid = i.indexrelid
    WHERE t.rel = target AND t.key_kind <> 'none' AND (i.indisunique OR i.indisexclusion)
      AND NOT (c.relname = t.key_index AND i.indimmediate)
    UNION ALL
    SELECT format('column %I %s', name, reason)
    FROM unnest(columns) name
    LEFT JOIN pg_attribute a ON a.attrelid = target AND a.attname = name AND a.attnum > 0 AND NOT a.attisdropped,
    LATERAL (
        SELECT 'does not exist' WHERE a.attnum IS NULL
        UNION ALL SELECT format('has type %s, not smallint, integer, bigint or numeric', format_type(a.atttypid, a.atttypmod))
                  WHERE a.atttypid <> ALL ('{int2,int4,int8,numeric}'::regtype[])
        UNION ALL SELECT format('may be NULL (ALTER TABLE %s ALTER %I SET NOT NULL)', target, name) WHERE NOT a.attnotnull
        UNION ALL SELECT 'is generated' WHERE a.attgenerated <> '' OR a.attidentity <> ''
        UNION ALL SELECT 'is in the key' FROM mm.tables WHERE rel = target AND name = ANY (key_columns)
        UNION ALL SELECT format('is in the %s constraint %I', CASE contype WHEN 'c' THEN 'CHECK' ELSE 'foreign key' END, conname)
                  FROM pg_constraint WHERE conrelid = target AND contype IN ('c', 'f') AND conkey && ARRAY[a.attnum, 0::smallint]
        UNION ALL SELECT format('is used by the generated column %I', g.attname)
                  FROM pg_attribute g JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (g.attrelid, g.attnum)
                  WHERE g.attrelid = target AND g.attgenerated <> '' AND d.adbin::text ~ format(':varattno %s ', a.attnum)
    ) found(reason)
$$;

CREATE FUNCTION mm_private.check_counters(target regclass, columns name[], fix text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reasons text := (SELECT string_agg(o, '; ') FROM mm_private.counter_obstacles(target, columns) o);
BEGIN
    IF columns <> '{}' AND reasons IS NOT NULL THEN
        PERFORM mm_private.refuse(format('table %s cannot have these counters: %s', target, reasons),
                                  'Increments from different nodes would not always add up to the same row.', fix);
    END IF;
END $$;

CREATE FUNCTION mm_private.store_counters(target regclass, columns name[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET session_replication_role = replica AS $$
BEGIN
    UPDATE mm.tables SET counters = columns WHERE rel = target AND counters <> columns;
    IF FOUND THEN
        PERFORM mm.adopt(target);
    END IF;
END $$;

-- Makes columns counters, or plain again, on every node at one point in each
-- stream. Returns the table's counters.
CREATE FUNCTION mm_private.set_counters(target regclass, columns name[], remove boolean) RETURNS name[] LANGUAGE plpgsql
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
    before := (SELECT counters FROM mm.tables WHERE rel = leaves[1]);
    PERFORM mm_private.refuse(format('column %I of table %s is not a counter', c, target), NULL, NULL, '42703')
    FROM unnest(columns) c WHERE remove AND c <> ALL (before);
    after := ARRAY(SELECT DISTINCT c FROM unnest(before || columns) c WHERE NOT (remove AND c = ANY (columns)) ORDER BY c);
    PERFORM mm_private.check_counters(leaf, after, NULL) FROM unnest(leaves) leaf;
    IF after <> before THEN
        PERFORM mm_private.fence(ARRAY[target::oid], true, readers => false);
        PERFORM mm_private.store_counters(leaf, after) FROM unnest(leaves) leaf;
        PERFORM mm_private.send(jsonb_build_object('step', 'counters', 'role', caller, 'fenced', true, 'columns', after,
            'tables', ARRAY(SELECT mm_private.name_of(leaf) FROM unnest(leaves) leaf),
            'shown', concat_ws(' ', 'mmctl table counter', CASE WHEN remove THEN '--remove' END, target, array_to_string(columns, ' '))));
    END IF;
    RETURN after;
END $$;
