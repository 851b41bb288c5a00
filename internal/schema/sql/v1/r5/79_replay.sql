-- Whether this node lacks a function that a table is about to need, or has an outdated
-- one: in a narrow scope it stays as it is while none needs it.
CREATE FUNCTION mm_private.lacks_function(func oid, definition text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF func IS NULL OR pg_get_functiondef(func) = definition THEN
        RETURN func IS NULL;
    END IF;
    RETURN func NOT IN (
        SELECT mm_private.functions_needed(ARRAY(SELECT mm_private.user_tables()::oid), ARRAY(SELECT oid FROM pg_type WHERE typtype = 'd')));
END $$;

ALTER FUNCTION mm_private.step_role RENAME TO usual_step_role;

CREATE FUNCTION mm_private.step_role(message jsonb) RETURNS name LANGUAGE plpgsql AS $$
BEGIN
    IF message ->> 'step' = 'function' THEN
        RETURN CASE WHEN mm_private.lacks_function(to_regprocedure(message ->> 'signature'), message ->> 'sql') THEN message ->> 'owner' END;
    END IF;
    RETURN mm_private.usual_step_role(message);
END $$;

CREATE FUNCTION mm_private.key_words(columns name[]) RETURNS text LANGUAGE sql IMMUTABLE
RETURN coalesce((SELECT 'the key (' || string_agg(quote_ident(c), ', ' ORDER BY c) || ')' FROM unnest(columns) c), 'no key');

ALTER FUNCTION mm_private.end_step RENAME TO follow_step;

-- Nodes that match a table's rows by different keys would decide its conflicts differently.
CREATE FUNCTION mm_private.end_step(message jsonb, role oid) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deferred boolean := mm_private.follow_step(message, role);
BEGIN
    PERFORM mm_private.refuse(format('table %s would have %s here and has %s on the author, as their unique indexes or NOT NULL columns differ',
                                     rel, own, authors), NULL, NULL, '55000')
    FROM jsonb_each(message -> 'keys') JOIN mm.tables ON rel = to_regclass(key),
         mm_private.key_words(key_columns) own, mm_private.key_words(ARRAY(SELECT jsonb_array_elements_text(value))::name[]) authors
    WHERE own <> authors;
    RETURN deferred;
END $$;

REVOKE ALL ON FUNCTION mm_private.lacks_function, mm_private.step_role, mm_private.key_words, mm_private.end_step FROM PUBLIC;
