-- The guarded tables that a statement will lock, as far as its text tells.
CREATE OR REPLACE FUNCTION mm_private.locked_tables(outline text, schemas name[]) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    tables oid[];
    names  name[];
BEGIN
    IF mm_private.reaches_dependents(outline) THEN
        names := ARRAY(SELECT parts[cardinality(parts)]
                       FROM mm_private.names_after(split_part(outline, ' (', 1), 'type|domain|schema|function|extension|collation|exists|,') parts);
        RETURN (SELECT mm_private.dependent_tables(array_agg(tableoid), array_agg(oid)) FROM (
            SELECT tableoid, oid FROM pg_type WHERE typname = ANY (names) AND outline ~ '^\w+ (type|domain) '
            UNION ALL SELECT tableoid, oid FROM pg_namespace WHERE nspname = ANY (names) AND outline ~ '^\w+ schema '
            UNION ALL SELECT tableoid, oid FROM pg_proc WHERE proname = ANY (names) AND outline ~ '^\w+ (or replace )?function '
            UNION ALL SELECT tableoid, oid FROM pg_collation WHERE collname = ANY (names) AND outline ~ '^\w+ collation '
            UNION ALL SELECT tableoid, oid FROM pg_extension WHERE extname = ANY (names) AND outline ~ '^\w+ extension ') o);
    ELSIF outline ~ '^create (unlogged |foreign )?table ' THEN
        outline := array_to_string(ARRAY(SELECT m[1] FROM regexp_matches(outline, '( (?:references|partition of) \S+| inherits \([^)]*)', 'g') m), '');
    ELSIF outline !~ '^(create|alter|drop) (or replace )?(unique |constraint )?(table|index|trigger|policy|rule) ' THEN
        RETURN '{}';
    END IF;
    tables := mm_private.tables_of(mm_private.named_relations(outline, schemas));
    -- A foreign key that goes, or is checked again, locks its other table too.
    IF outline ~ '^drop table |^alter table .* (drop|type) ' THEN
        names := ARRAY(SELECT parts[1] FROM mm_private.names_after(outline, 'constraint|column|drop|alter|exists') parts);
        tables := tables || ARRAY(
            SELECT other FROM (
                SELECT conname, conrelid, conkey, confrelid FROM pg_constraint WHERE contype = 'f' AND conrelid = ANY (tables)
                UNION ALL SELECT NULL, confrelid, confkey, conrelid FROM pg_constraint WHERE contype = 'f' AND confrelid = ANY (tables)
            ) f(name, rel, columns, other)
            WHERE outline LIKE 'drop %' OR name = ANY (names)
               OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND attnum = ANY (columns) AND attname = ANY (names)));
    END IF;
    RETURN ARRAY(SELECT tgrelid FROM pg_trigger WHERE tgrelid = ANY (tables) AND tgname IN ('mm_guard', 'mm_parent_guard'));
END $$;
