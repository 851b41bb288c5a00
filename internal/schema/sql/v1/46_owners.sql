-- Reading and defining users' objects without running their code as us.
--
-- Even a SELECT runs code that a table's owner chose: the planner evaluates what
-- is constant in the table's indexes, checks and statistics. So does parsing a
-- literal of a type that has a domain inside.

-- Whether a stored expression calls a function that is not known to be harmless, or checks a domain.
CREATE FUNCTION mm_private.calls_user_code(tree text) RETURNS boolean LANGUAGE sql STABLE STRICT
SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM regexp_matches(tree, ':(?:op)?funcid (\d+)', 'g') m
                   JOIN pg_proc p ON p.oid = m[1]::oid JOIN pg_language l ON l.oid = p.prolang
                   WHERE p.provolatile <> 'i' OR p.oid >= 16384 AND l.lanname NOT IN ('internal', 'c'))
        OR EXISTS (SELECT FROM regexp_matches(tree, ':(?:resulttype|row_typeid|consttype) (\d{5,})', 'g') m
                   JOIN pg_constraint ON contypid = ANY (mm_private.types_within(ARRAY[m[1]::oid])) AND contype = 'c')
$$;

CREATE FUNCTION mm_private.input_runs_user_code(type_id oid) RETURNS boolean LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM unnest(mm_private.types_within(ARRAY[type_id])) t JOIN pg_constraint ON contypid = t
                   WHERE mm_private.calls_user_code(conbin::text))
$$;

-- The role with whose rights a query on these tables must be planned: 0 for
-- ours, and NULL if there is none that may both read them and run their code.
CREATE FUNCTION mm_private.planner_of(VARIADIC rels regclass[]) RETURNS oid LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owners oid[] := ARRAY(SELECT DISTINCT relowner FROM unnest(rels) r,
                          LATERAL (SELECT r UNION SELECT relid FROM pg_partition_tree(r)) t(rel) JOIN pg_class c ON c.oid = t.rel
                          WHERE mm_private.runs_user_code(t.rel));
BEGIN
    IF owners = '{}' THEN
        RETURN 0;
    END IF;
    RETURN CASE WHEN cardinality(owners) = 1 AND NOT EXISTS (
        SELECT FROM pg_class WHERE oid = ANY (rels::oid[]) AND relowner <> owners[1]
        AND (relrowsecurity OR NOT has_table_privilege(owners[1], oid, 'SELECT') OR NOT has_schema_privilege(owners[1], relnamespace, 'USAGE'))
    ) THEN owners[1] END;
END $$;

-- As planner_of, for a query that DDL does not wait for. An owner can add code
-- at any moment, so it is the planner wherever it can be. If the tables are
-- exposed to another owner, they must be locked against that and judged again.
CREATE FUNCTION mm_private.reader_of(rels regclass[], OUT planner oid, OUT exposed boolean) LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owners oid[] := ARRAY(SELECT DISTINCT relowner FROM unnest(rels) r,
                          LATERAL (SELECT r UNION SELECT relid FROM pg_partition_tree(r)) t(rel)
                          JOIN pg_class c ON c.oid = t.rel JOIN pg_authid a ON a.oid = relowner WHERE NOT rolsuper);
BEGIN
    planner := mm_private.planner_of(VARIADIC rels);
    IF planner = 0 AND cardinality(owners) = 1 AND NOT EXISTS (
        SELECT FROM pg_class c, LATERAL (
            SELECT relnamespace UNION SELECT typnamespace FROM pg_type WHERE oid = ANY (mm_private.types_of(c.oid))
            UNION SELECT collnamespace FROM pg_attribute JOIN pg_collation l ON l.oid = attcollation WHERE attrelid = c.oid) named(schema)
        WHERE c.oid = ANY (rels::oid[]) AND (relrowsecurity AND (relforcerowsecurity OR relowner <> owners[1])
            OR NOT has_table_privilege(owners[1], c.oid, 'SELECT') OR NOT has_schema_privilege(owners[1], schema, 'USAGE'))) THEN
        planner := owners[1];
    END IF;
    exposed := NOT owners <@ ARRAY[planner];
END $$;

-- Prepared statements outlast a rollback, and one of ours may have been replaced.
CREATE FUNCTION mm_private.drop_new_statements() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    made text;
BEGIN
    FOR made IN SELECT name FROM pg_prepared_statements WHERE from_sql AND prepare_time >= statement_timestamp()
                AND (SELECT rolsuper FROM pg_roles WHERE rolname = session_user) LOOP
        EXECUTE format('DEALLOCATE %I', made);
    END LOOP;
END $$;

-- Opens the cursor mm_rows, planned with the rights of planner_of's role. The
-- query's $1[n] is the nth array in args. Fetching runs no user's code. A caller
-- in a session of ours must end with a rollback, which discards what that code left.
CREATE FUNCTION mm_private.open_rows(planner oid, query text, args jsonb DEFAULT '[]') RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET cursor_tuple_fraction = 1 AS $$
DECLARE
    statement text := 'DECLARE mm_rows NO SCROLL CURSOR FOR ' || query;
    columns   mm_private.column_values[] := ARRAY(
        SELECT ARRAY(SELECT jsonb_array_elements_text(a))::mm_private.column_values FROM jsonb_array_elements(args) a);
BEGIN
    IF planner = 0 THEN
        EXECUTE statement USING columns;
        RETURN;
    END IF;
    EXECUTE format('SELECT FROM %s($1, $2, false) r(nothing text)', mm_private.runner(planner))
    USING 'SET LOCAL search_path = pg_catalog, pg_temp; ' || statement, columns;
    -- A plain SET there outlasts the SET clause of every function that is running.
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    PERFORM mm_private.drop_new_statements();
EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
    PERFORM mm_private.drop_new_statements();
    RAISE;
END $$;

-- Runs statements of a join's schema with the rights of their object's owner.
-- A REFRESH is the one way to have PostgreSQL restrict code as it does for
-- maintenance: it can leave no setting, cursor or deferred trigger behind.
-- Whoever made the object on the donor may have had rights that its owner lacks;
-- those are lent within this transaction, so that no other session sees them.
CREATE FUNCTION mm_private.define_as(role name, home name, schemas name[], tablespace name, statements text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    helper text := format('mm_private.%I', 'define_' || pg_backend_pid());
    lent   text[] := ARRAY(
        SELECT format('USAGE ON SCHEMA %I', nspname) FROM pg_namespace
        WHERE nspname = ANY (schemas || home) AND nspname <> 'mm_private' AND NOT has_schema_privilege(role, oid, 'USAGE')
        UNION ALL SELECT format('CREATE ON SCHEMA %I', nspname) FROM pg_namespace WHERE nspname = home AND NOT has_schema_privilege(role, oid, 'CREATE')
        UNION ALL SELECT format('CREATE ON TABLESPACE %I', spcname) FROM pg_tablespace
                  WHERE spcname = tablespace AND NOT has_tablespace_privilege(role, oid, 'CREATE'));
    one    text;
BEGIN
    IF lent <> '{}' THEN
        PERFORM FROM mm.sync_plan FOR UPDATE; -- two grants on one object at once would fail
    END IF;
    INSERT INTO mm_private.frames (xid, depth, state, tag) VALUES (pg_current_xact_id(), 1, 'ours', 'REFRESH');
    FOREACH one IN ARRAY lent LOOP
        EXECUTE format('GRANT %s TO %I', one, role);
    END LOOP;
    EXECUTE format($f$
        CREATE FUNCTION %1$s() RETURNS boolean LANGUAGE plpgsql AS %2$L;
        GRANT EXECUTE ON FUNCTION %1$s TO %3$I;
        CREATE MATERIALIZED VIEW %1$s AS SELECT %1$s() WITH NO DATA;
        ALTER MATERIALIZED VIEW %1$s OWNER TO %3$I;
        REFRESH MATERIALIZED VIEW %1$s;
        DROP MATERIALIZED VIEW %1$s;
        DROP FUNCTION %1$s $f$, helper, format('BEGIN EXECUTE %L; RETURN true; END', statements), role);
    FOREACH one IN ARRAY lent LOOP
        EXECUTE format('REVOKE %s FROM %I', one, role);
    END LOOP;
    DELETE FROM mm_private.frames WHERE xid = pg_current_xact_id();
END $$;
