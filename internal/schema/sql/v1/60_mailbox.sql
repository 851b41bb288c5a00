-- How a transaction asks mmnode for something before it commits.
--
-- Sequences ignore snapshots, so they carry a question and its answer at every
-- isolation level. The asker locks mm_private.mailbox, holds one advisory lock
-- for each item of its question, sets a random ticket and wakes mmnode by
-- cancelling the sleep of its backend. All of this happens in a subtransaction
-- that is rolled back, which frees the mailbox for the next asker.
CREATE UNLOGGED TABLE mm_private.mailbox ();
-- The ticket of the last question. The first key of an item's lock is the
-- ticket plus the item's kind, so locks that a user took mean nothing.
CREATE UNLOGGED SEQUENCE mm_private.asked MINVALUE 0;
CREATE UNLOGGED SEQUENCE mm_private.asker MINVALUE 0;
-- The last ticket that mmnode has read, and the last that it has answered.
CREATE UNLOGGED SEQUENCE mm_private.heard MINVALUE 0;
CREATE UNLOGGED SEQUENCE mm_private.answered MINVALUE 0;
-- Positive: granted. 0: not now. -1: refused, for the reason in refusal().
CREATE UNLOGGED SEQUENCE mm_private.answer MINVALUE -1;

-- mmnode replaces this function, which unlike a row reaches an old snapshot.
CREATE FUNCTION mm_private.refusal() RETURNS jsonb LANGUAGE sql RETURN NULL::jsonb;

-- A question is one of the first four kinds, and the others are what it is about.
CREATE TYPE mm_private.item_kind AS ENUM
    ('turn', 'fence', 'fence if easy', 'check', 'table', 'role', 'extension', 'tablespace');
CREATE TYPE mm_private.item AS (kind mm_private.item_kind, value oid);

CREATE FUNCTION mm_private.items(kind mm_private.item_kind, ids oid[]) RETURNS mm_private.item[] LANGUAGE sql
RETURN ARRAY(SELECT (kind, id)::mm_private.item FROM unnest(ids) id);

-- Our backends of one purpose. Any role can take their name, so it is not enough.
CREATE FUNCTION mm_private.backends(purpose text) RETURNS SETOF integer LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    RETURN QUERY
    SELECT a.pid FROM pg_stat_get_activity(NULL) a JOIN pg_authid r ON r.oid = a.usesysid
    WHERE a.application_name = 'pgmm ' || purpose AND r.rolsuper
      AND a.datid = (SELECT oid FROM pg_database WHERE datname = current_database());
END $$;

CREATE FUNCTION mm_private.require_mmnode() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- It may be just connecting.
    FOR attempt IN 1..20 LOOP
        IF EXISTS (SELECT FROM mm_private.backends('mailbox')) THEN
            RETURN;
        END IF;
        PERFORM pg_sleep(0.05);
    END LOOP;
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'mmnode is not running on this node, and DDL needs it',
        DETAIL = 'Rows can still be written; they replicate once it is back.',
        HINT = 'Start mmnode, or run the statement on another node.';
END $$;

CREATE FUNCTION mm_private.await_answer(ticket integer, holds_plugs boolean) RETURNS bigint LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    began timestamptz := clock_timestamp();
    naps  integer := 0;
BEGIN
    WHILE (SELECT last_value FROM mm_private.answered) <> ticket LOOP
        IF naps % 50 = 0 THEN
            PERFORM mm_private.require_mmnode();
            IF (SELECT last_value FROM mm_private.heard) <> ticket THEN
                PERFORM pg_cancel_backend(pid) FROM mm_private.backends('mailbox') pid;
            END IF;
            IF clock_timestamp() - began > (SELECT CASE last_value WHEN ticket THEN '3 min'::interval ELSE '5 s' END FROM mm_private.heard) THEN
                RAISE object_not_in_prerequisite_state USING
                    MESSAGE = 'mmnode does not answer on this node, and DDL needs it',
                    HINT = 'Restart mmnode, or run the statement on another node.';
            END IF;
        END IF;
        naps := naps + 1;
        IF holds_plugs THEN PERFORM mm_private.nap_as_anchor(); ELSE PERFORM pg_sleep(0.001); END IF;
    END LOOP;
    RETURN (SELECT last_value FROM mm_private.answer);
END $$;

CREATE FUNCTION mm_private.ask(question mm_private.item[], holds_plugs boolean DEFAULT false) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    ticket  integer := (hashtext(gen_random_uuid()::text) & x'3fffff00'::integer) + 256;
    answer  bigint;
    refusal jsonb;
BEGIN
    PERFORM mm_private.require_mmnode();
    BEGIN
        LOCK TABLE mm_private.mailbox IN EXCLUSIVE MODE;
        PERFORM pg_advisory_xact_lock_shared(ticket + cardinality(enum_range(NULL, i.kind)), i.value::integer) FROM unnest(question) i;
        PERFORM setval('mm_private.asked', 0), setval('mm_private.asker', coalesce(pg_current_xact_id_if_assigned()::text::bigint, 0));
        PERFORM setval('mm_private.asked', ticket);
        answer := mm_private.await_answer(ticket, holds_plugs);
        IF answer < 0 THEN
            -- Looking up a name takes in the function's new body.
            PERFORM to_regclass('mm_private.mailbox');
            EXECUTE 'SELECT mm_private.refusal()' INTO refusal;
        END IF;
        RAISE SQLSTATE 'MM001';
    EXCEPTION WHEN SQLSTATE 'MM001' THEN
    END;
    IF answer < 0 THEN
        PERFORM mm_private.refuse(refusal ->> 'what', refusal ->> 'why', refusal ->> 'fix', refusal ->> 'code');
    END IF;
    RETURN answer;
END $$;

CREATE FUNCTION mm_private.refuse(what text, why text, fix text, code text DEFAULT '0A000') RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF why IS NULL AND fix IS NULL THEN RAISE USING ERRCODE = code, MESSAGE = what;
    ELSIF why IS NULL THEN RAISE USING ERRCODE = code, MESSAGE = what, HINT = fix;
    ELSIF fix IS NULL THEN RAISE USING ERRCODE = code, MESSAGE = what, DETAIL = why;
    ELSE RAISE USING ERRCODE = code, MESSAGE = what, DETAIL = why, HINT = fix;
    END IF;
END $$;

-- mmnode's side. The sleep is short because its snapshot holds up concurrent index builds.
CREATE FUNCTION mm_private.await_question() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT a.last_value > 1 AND a.last_value <> h.last_value FROM mm_private.asked a, mm_private.heard h) THEN
        RETURN true;
    END IF;
    PERFORM pg_sleep(0.5);
    RETURN false;
EXCEPTION WHEN query_canceled THEN
    RETURN true;
END $$;

-- The question that is open now, if its asker still waits.
CREATE FUNCTION mm_private.read_question(OUT ticket integer, OUT xid bigint, OUT pid integer, OUT kinds text[], OUT ids oid[])
RETURNS SETOF record LANGUAGE plpgsql AS $$
BEGIN
    ticket := (SELECT last_value FROM mm_private.asked);
    xid := (SELECT last_value FROM mm_private.asker);
    IF ticket <= 1 OR ticket = (SELECT last_value FROM mm_private.answered) THEN
        RETURN;
    END IF;
    WITH locks AS MATERIALIZED (
        SELECT * FROM pg_locks WHERE granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
    SELECT item.pid, array_agg((enum_range(NULL::mm_private.item_kind))[item.classid::bigint - ticket]::text), array_agg(item.objid)
    INTO pid, kinds, ids
    FROM locks box JOIN locks item ON item.pid = box.pid AND item.locktype = 'advisory' AND item.objsubid = 2
    WHERE box.relation = 'mm_private.mailbox'::regclass AND box.mode = 'ExclusiveLock'
      AND item.classid::bigint - ticket BETWEEN 1 AND cardinality(enum_range(NULL::mm_private.item_kind))
    GROUP BY item.pid;
    PERFORM setval('mm_private.heard', ticket);
    IF pid IS NOT NULL AND ticket = (SELECT last_value FROM mm_private.asked) THEN
        RETURN NEXT;
    END IF;
END $$;

CREATE FUNCTION mm_private.set_refusal(refusal jsonb) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET mm.local_ddl = on SET session_replication_role = replica AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION mm_private.refusal() RETURNS jsonb LANGUAGE sql RETURN %L::jsonb', refusal);
END $$;
