-- A function that sessions may be calling must keep its language when it is swapped:
-- a session chooses the language's handler before it reads the body. So that of
-- mm_private.admits() is always one SQL expression, and these raise its errors.

CREATE FUNCTION mm_private.refuse_as_closed(reason text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RAISE read_only_sql_transaction USING MESSAGE = reason;
END $$;

CREATE FUNCTION mm_private.refuse_as_fenced(rel_schema name, rel_name name) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE serialization_failure USING
        MESSAGE = format('table %I.%I is fenced for a change to the whole cluster', rel_schema, rel_name),
        HINT = 'Run the transaction again.';
END $$;

REVOKE ALL ON FUNCTION mm_private.refuse_as_closed, mm_private.refuse_as_fenced FROM PUBLIC;

-- The backstop, as a branch of the expression.
CREATE OR REPLACE FUNCTION mm_private.backstop() RETURNS text LANGUAGE sql
RETURN (SELECT format(
    ' WHEN rel = ANY (%L::oid[]) AND NOT mm.is_applying() %s THEN mm_private.refuse_as_fenced(rel_schema, rel_name)', tables,
    CASE WHEN author IS NOT NULL THEN format($b$AND pg_current_xact_id() <> %1$L AND pg_xact_status(%1$L) = 'in progress'$b$, author) END)
    FROM mm.held);

-- The expression's names are resolved here, not under a writer's search_path.
CREATE OR REPLACE FUNCTION mm_private.rebuild_guard() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET mm.local_ddl = on AS $$
DECLARE
    refusals text;
BEGIN
    LOCK TABLE mm.held IN EXCLUSIVE MODE; -- one rebuild at a time
    refusals := concat(
        (SELECT format(' WHEN NOT mm.is_applying() THEN mm_private.refuse_as_closed(%L)', reason) FROM mm.closed),
        mm_private.backstop());
    EXECUTE 'CREATE OR REPLACE FUNCTION mm_private.admits(rel oid, rel_schema name, rel_name name) RETURNS boolean LANGUAGE sql RETURN ' ||
        CASE refusals WHEN '' THEN 'true' ELSE 'CASE' || refusals || ' ELSE true END' END;
END $$;

SELECT mm_private.rebuild_guard();
REVOKE ALL ON FUNCTION mm_private.admits FROM PUBLIC;

CREATE OR REPLACE FUNCTION mm.guard() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    FOUND := mm_private.admits(TG_RELID, TG_TABLE_SCHEMA, TG_TABLE_NAME);
    RETURN NEW;
END $$;

-- For the writers that are inside an earlier mm.guard() when this commits. It was
-- in PL/pgSQL, or else a constant that they have inlined.
CREATE OR REPLACE FUNCTION mm_private.admit(rel oid, rel_schema name, rel_name name) RETURNS boolean LANGUAGE plpgsql
AS 'BEGIN RETURN mm_private.admits(rel, rel_schema, rel_name); END';
