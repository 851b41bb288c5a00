-- What a statement is about to do, guessed from its outline. A fence must come
-- before the statement's locks, so it has to be guessed; a wrong guess costs a
-- needless fence or a 40001, never a difference between the nodes.

-- The names that follow one of some words, given as a pattern.
CREATE FUNCTION mm_private.names_after(outline text, words text) RETURNS SETOF name[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    tokens text[] := string_to_array(outline, ' ');
    wanted text[] := string_to_array(words, '|');
BEGIN
    FOR i IN 2..coalesce(cardinality(tokens), 0) LOOP
        IF tokens[i - 1] = ANY (wanted) AND tokens[i] !~ '^[(),'']$' THEN
            RETURN NEXT mm_private.name_parts(tokens[i]);
        END IF;
    END LOOP;
END $$;

-- Looks a relation up in the author's schemas.
CREATE FUNCTION mm_private.find_relation(parts name[], schemas name[]) RETURNS oid LANGUAGE plpgsql STABLE AS $$
DECLARE
    schema name := parts[cardinality(parts) - 1];
    rel    oid;
BEGIN
    FOREACH schema IN ARRAY CASE WHEN schema IS NULL THEN schemas ELSE ARRAY[schema] END LOOP
        rel := to_regclass(format('%I.%I', schema, parts[cardinality(parts)]));
        EXIT WHEN rel IS NOT NULL;
    END LOOP;
    RETURN rel;
EXCEPTION WHEN syntax_error OR invalid_name THEN -- a number, say
    RETURN NULL;
END $$;

-- The relations that a statement names where one is expected, in order.
CREATE FUNCTION mm_private.named_relations(outline text, schemas name[]) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    outline := regexp_replace(outline, '^comment on column (\S+)\.', 'comment on \1 ');
    RETURN ARRAY(
        SELECT rel FROM mm_private.names_after(regexp_replace(outline, ' inherits \(', ' inherit'),
            'table|index|sequence|view|exists|only|on|references|of|partition|inherit|concurrently|like'
            || CASE WHEN outline ~ '^(drop|grant|revoke) | inherits \(' THEN '|,' WHEN outline ~ '^create (or replace )?rule ' THEN '|to' ELSE '' END
        ) parts, mm_private.find_relation(parts, schemas) rel
        WHERE rel IS NOT NULL);
END $$;

-- The tables among these relations, and those of the indexes among them.
CREATE FUNCTION mm_private.tables_of(rels oid[]) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (rels) AND relkind IN ('r', 'p')
                 UNION SELECT indrelid FROM pg_index WHERE indexrelid = ANY (rels));
END $$;

CREATE FUNCTION mm_private.with_descendants(rels oid[]) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(WITH RECURSIVE tree(rel) AS (
        SELECT unnest(rels) UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = rel) TABLE tree);
END $$;

CREATE FUNCTION mm_private.replicated(rels oid[]) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT tgrelid FROM pg_trigger WHERE tgrelid = ANY (rels) AND tgname = 'mm_guard');
END $$;

-- The replicated tables whose names, values or constraints rest on these objects.
CREATE FUNCTION mm_private.dependent_tables(catalogs oid[], objects oid[]) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF coalesce(cardinality(objects), 0) = 0 THEN
        RETURN '{}';
    END IF;
    RETURN mm_private.replicated(ARRAY(
        WITH RECURSIVE reached(catalog, id) AS (
            SELECT * FROM unnest(catalogs, objects)
            UNION
            SELECT n.* FROM reached r, LATERAL (
                SELECT d.classid, d.objid FROM pg_depend d
                WHERE (d.refclassid, d.refobjid) = (r.catalog, r.id)
                  AND (d.classid = 'pg_type'::regclass
                       OR r.catalog <> 'pg_class'::regclass AND d.classid = ANY ('{pg_class,pg_constraint,pg_proc,pg_attrdef}'::regclass[]::oid[]))
                UNION ALL SELECT 'pg_type'::regclass, reltype FROM pg_class WHERE r.catalog = 'pg_class'::regclass AND oid = r.id AND reltype <> 0
                UNION ALL SELECT 'pg_class'::regclass, indrelid FROM pg_index WHERE r.catalog = 'pg_class'::regclass AND indexrelid = r.id
                UNION ALL SELECT CASE conrelid WHEN 0 THEN 'pg_type'::regclass ELSE 'pg_class'::regclass END, greatest(conrelid, contypid)
                          FROM pg_constraint WHERE r.catalog = 'pg_constraint'::regclass AND oid = r.id
                UNION ALL SELECT 'pg_class'::regclass, adrelid FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
                          WHERE r.catalog = 'pg_attrdef'::regclass AND pg_attrdef.oid = r.id AND attgenerated <> '') n)
        SELECT id FROM reached WHERE catalog = 'pg_class'::regclass));
END $$;

-- Whether a statement on a type, schema, function or the like can change what
-- the rows of the tables that rest on it mean, or which rows they accept.
CREATE FUNCTION mm_private.reaches_dependents(outline text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN outline ~ '^drop (?!table|index|view|materialized|sequence|trigger|policy|rule).* cascade$|^create or replace function '
    OR outline ~ '^alter (type|domain|schema|extension) '
   AND outline !~ '^alter \w+ \S+ (owner to|add value|set default|drop default)( |$)';

-- The tables that a statement will lock against writers.
CREATE FUNCTION mm_private.locked_tables(outline text, schemas name[]) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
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
    ELSIF outline ~ '^create (unlogged )?table ' THEN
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
    RETURN mm_private.replicated(tables);
END $$;

-- Whether a statement that locks tables will surely turn out to be additive.
CREATE FUNCTION mm_private.looks_additive(outline text, tables oid[]) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE
        WHEN outline LIKE 'alter table %' THEN
            regexp_replace(outline, ' drop default| default (now|transaction_timestamp) \( \)| set default .*$', ' default', 'g')
                !~ ' (drop|rename|type|constraint|unique|primary|check|references|exclude|generated|\w*serial\d?|attach|detach|inherit|logged|unlogged|schema|method|set not null)( |$)| default .*\('
            AND (outline !~ ' not null' OR outline ~ ' default ')
            AND outline !~ ' set default .* , '
            AND NOT EXISTS (SELECT FROM pg_type WHERE typtype = 'd' AND typname = ANY (ARRAY(
                SELECT (mm_private.name_parts(regexp_replace(token, '.*\.', '')))[1] FROM string_to_table(outline, ' ') token)))
        WHEN outline ~ '^create (unlogged )?table ' THEN
            NOT EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = ANY (tables) AND partdefid <> 0)
        WHEN outline LIKE 'drop index %' THEN false
        ELSE outline ~ '^(create|alter|drop) (or replace )?(constraint )?(index|trigger|policy|rule) ' AND outline !~ '^alter index .* rename '
    END;
END $$;

-- The sequences whose definition or position a statement may change or copy.
CREATE FUNCTION mm_private.altered_sequences(outline text, named oid[]) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF outline ~ '^alter sequence ' AND outline !~ '^alter sequence (if exists )?\S+ (owner to \S+|rename to \S+|set schema \S+)$' THEN
        RETURN ARRAY(SELECT oid FROM pg_class WHERE oid = named[1] AND relkind = 'S');
    ELSIF outline ~ '^alter table .* (restart|type|set (no )?(minvalue|maxvalue|start|increment|cycle|cache))( |$)' THEN
        RETURN ARRAY(SELECT objid FROM pg_depend JOIN pg_sequence ON seqrelid = objid
                     WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = named[1] AND deptype = 'i');
    ELSIF outline ~ '^create (unlogged )?table .* like .* including (all|identity) ' THEN
        -- The copy must get the declared bounds, not this node's range.
        RETURN ARRAY(SELECT objid FROM pg_depend JOIN pg_sequence ON seqrelid = objid
                     WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = ANY (named) AND deptype = 'i');
    END IF;
    RETURN '{}';
END $$;

-- The roles and tablespaces that a statement names.
CREATE FUNCTION mm_private.named_needs(outline text) RETURNS mm_private.item[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    roles text := CASE WHEN outline ~ '^(grant|revoke|alter default privileges|(create|alter) policy|drop owned|\w+ user mapping) '
                       THEN 'to|from|role|user|group|by|for|,' ELSE 'owner|authorization' END;
    names name[] := ARRAY(SELECT parts[1] FROM mm_private.names_after(
        regexp_replace(outline, ' owner to | policy \S+ on \S+ | (using|with check) \(.*', ' owner ', 'g'), roles) parts);
BEGIN
    IF 'session_user' = ANY (names) THEN
        PERFORM mm_private.refuse('pgmm cannot replicate SESSION_USER as the name of a role', 'It is another role on the other nodes.',
                                  'Name the role, or write CURRENT_USER.');
    END IF;
    RETURN mm_private.items('role', ARRAY(SELECT oid FROM pg_authid WHERE rolname = ANY (names)))
        || mm_private.items('tablespace', ARRAY(SELECT oid FROM pg_tablespace WHERE oid >= 16384 AND spcname = ANY (
               ARRAY(SELECT parts[1] FROM mm_private.names_after(outline, 'tablespace') parts) || current_setting('default_tablespace')::name)));
END $$;
