-- The database's side of a fence. internal/fence explains the protocol.

-- The fence that this node holds. It has a row only while there is one.
CREATE TABLE mm.held (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    turn     bigint NOT NULL,
    epoch    bigint NOT NULL,
    -- On the author's node: its transaction, which passes, and whose end ends the fence.
    author   xid8,
    tables   oid[]  NOT NULL
);

-- The backstop, as a part of the body of mm_private.admit(). That runs under the
-- writer's search_path, so every name in it is qualified.
CREATE FUNCTION mm_private.backstop() RETURNS text LANGUAGE sql
RETURN (SELECT format($b$
    IF rel OPERATOR(pg_catalog.=) ANY (%L::pg_catalog.oid[]) AND NOT mm.is_applying() %s THEN
        RAISE serialization_failure USING
            MESSAGE = pg_catalog.format('table %%I.%%I is fenced for a change to the whole cluster', rel_schema, rel_name),
            HINT = 'Run the transaction again.';
    END IF;$b$, tables,
    CASE WHEN author IS NOT NULL THEN format($b$
        AND pg_catalog.pg_current_xact_id() OPERATOR(pg_catalog.<>) %1$L
        AND pg_catalog.pg_xact_status(%1$L) OPERATOR(pg_catalog.=) 'in progress'$b$, author) END)
    FROM mm.held);

CREATE FUNCTION mm_private.put_backstop(turn bigint, epoch bigint, author xid8, tables oid[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET session_replication_role = replica AS $$
BEGIN
    LOCK TABLE mm.held IN EXCLUSIVE MODE;
    DELETE FROM mm.held;
    INSERT INTO mm.held VALUES (true, turn, epoch, author, tables);
    PERFORM mm_private.rebuild_guard();
END $$;

CREATE FUNCTION mm_private.lift_backstop() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET session_replication_role = replica AS $$
BEGIN
    LOCK TABLE mm.held IN EXCLUSIVE MODE;
    DELETE FROM mm.held;
    IF FOUND THEN
        PERFORM mm_private.rebuild_guard();
    END IF;
END $$;

-- The advisory lock that anchors wait for: "pgmmpass" in ASCII.
CREATE FUNCTION mm_private.pass() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN x'70676d6d70617373'::bigint;

-- Lets this session's statements pass plugs. It waits only briefly, since any role can queue for the lock.
CREATE FUNCTION mm_private.take_pass() RETURNS void LANGUAGE plpgsql SET lock_timeout = '300ms' AS $$
BEGIN
    PERFORM pg_advisory_lock_shared(mm_private.pass());
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
END $$;

-- Releases the session's other advisory locks. A lock that is held is granted again at once.
CREATE FUNCTION mm_private.keep_only_pass() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_try_advisory_xact_lock_shared(mm_private.pass());
    PERFORM pg_advisory_unlock_all();
    PERFORM pg_try_advisory_lock_shared(mm_private.pass());
END $$;

-- Waits for the pass, going to the end of its queue now and then so that a new session can get it.
CREATE FUNCTION mm_private.anchor(life interval) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '50ms' SET deadlock_timeout = '1h' AS $$
BEGIN
    WHILE clock_timestamp() < statement_timestamp() + life LOOP
        BEGIN
            PERFORM pg_advisory_xact_lock(mm_private.pass());
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
        END;
    END LOOP;
EXCEPTION WHEN query_canceled THEN
END $$;

-- Waits for a lock without an error in the log, and is never a deadlock's victim.
CREATE FUNCTION mm_private.wait_for(statement text, patience_ms integer) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 SET deadlock_timeout = '1h' AS $$
BEGIN
    PERFORM set_config('lock_timeout', patience_ms::text, true);
    EXECUTE statement;
    RETURN true;
EXCEPTION WHEN lock_not_available OR query_canceled OR deadlock_detected OR undefined_table OR invalid_schema_name THEN
    RETURN false;
END $$;

-- Asks for a lock ahead of the plugs, for a moment.
CREATE FUNCTION mm_private.lock_past_plugs(rel oid, mode text, patience_ms integer) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 SET deadlock_timeout = '1ms' SET log_lock_waits = off AS $$
BEGIN
    PERFORM set_config('lock_timeout', patience_ms::text, true);
    EXECUTE format('LOCK TABLE ONLY %s IN %s MODE', mm_private.name_of(rel), mode);
    RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN false;
END $$;

-- An author that has taken over plugs must wait as their anchor did, or the
-- workers could not pass them while it asks for its next fence.
CREATE FUNCTION mm_private.nap_as_anchor() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '3ms' SET deadlock_timeout = '1h' AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(mm_private.pass());
    RAISE lock_not_available;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
END $$;

-- Makes this transaction the anchor of every plug. It can then lock those tables
-- in any mode, ahead of the queue, and the plugs go when it ends.
CREATE FUNCTION mm_private.take_over_plugs() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    anchors integer[] := ARRAY(SELECT mm_private.backends('fence'));
    anchor  record;
BEGIN
    FOR attempt IN 1..2000 LOOP
        FOR anchor IN SELECT pid, relation FROM pg_locks
                      WHERE pid = ANY (anchors) AND granted AND locktype = 'relation' AND mode = 'RowShareLock' LOOP
            PERFORM mm_private.lock_past_plugs(anchor.relation, 'ROW SHARE', 50);
            PERFORM pg_cancel_backend(anchor.pid);
        END LOOP;
        EXIT WHEN NOT FOUND;
        PERFORM pg_sleep(0.001);
    END LOOP;
END $$;

-- The replicated tables through which these can be written, or that are written through them.
CREATE FUNCTION mm_private.family(rels oid[]) RETURNS oid[] LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE
        up(rel) AS (SELECT unnest(rels) UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = rel),
        down(rel) AS (SELECT rel FROM up UNION SELECT inhrelid FROM down JOIN pg_inherits ON inhparent = rel)
        SELECT rel FROM down
        WHERE EXISTS (SELECT FROM pg_trigger WHERE tgrelid = rel AND tgname = 'mm_guard')
        ORDER BY EXISTS (SELECT FROM pg_inherits WHERE inhrelid = rel), rel <> ALL (rels), rel);
END $$;

-- Fences tables until this transaction ends. A fence that is not needed yet is
-- taken only if every node is up and keeps up. Readers wait only for DDL, which
-- could not get its lock past one that goes on to write.
CREATE FUNCTION mm_private.fence(rels oid[], needed boolean, readers boolean DEFAULT true) RETURNS void LANGUAGE plpgsql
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
        UPDATE mm_private.turn SET fenced = ARRAY(SELECT DISTINCT unnest(fenced || wanted || mm_private.family(wanted)));
    ELSE
        UPDATE mm_private.turn SET uneasy = true;
    END IF;
    PERFORM mm_private.take_over_plugs();
END $$;

-- The role is the one that the session logged in as or set: inside a SECURITY
-- DEFINER function current_user is us. Autovacuum runs owners' code, and counts as a superuser's session.
CREATE FUNCTION mm_private.require_owner(rel regclass) RETURNS name LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    caller name := coalesce(nullif(current_setting('role'), 'none'), session_user);
BEGIN
    IF (SELECT backend_type FROM pg_stat_get_activity(pg_backend_pid())) = 'autovacuum worker' THEN
        RAISE insufficient_privilege USING MESSAGE = format('autovacuum may not fence table %s', rel);
    ELSIF NOT pg_has_role(caller, (SELECT relowner FROM pg_class WHERE oid = rel), 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', rel);
    ELSIF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = rel AND tgname = 'mm_guard') THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table that replicates', rel);
    END IF;
    RETURN caller;
END $$;

CREATE FUNCTION mm.fence(VARIADIC tables regclass[]) RETURNS void LANGUAGE plpgsql STRICT
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    caller name := (SELECT min(mm_private.require_owner(t)) FROM unnest(tables) t);
BEGIN
    IF caller IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'name at least one table';
    END IF;
    PERFORM mm_private.fence(tables::oid[], true, readers => false);
    -- The peers lift the fence when this arrives, with the rest of the transaction.
    PERFORM mm_private.send(jsonb_build_object('step', 'fence', 'role', caller, 'fenced', true,
        'shown', format('SELECT mm.fence(%s)', (SELECT string_agg(quote_literal(t::text), ', ') FROM unnest(tables) t))));
END $$;
COMMENT ON FUNCTION mm.fence IS 'Holds other sessions'' writes to the tables, on every node, until this transaction ends';
