-- The DDL turn as a transaction sees it, and the messages that it sends under it.

-- The last DDL transaction that this node has applied.
CREATE TABLE mm.epoch (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    epoch    bigint NOT NULL
) WITH (fillfactor = 10);
INSERT INTO mm.epoch (epoch) VALUES (0);

CREATE TABLE mm.ddl_log (
    epoch     bigint      NOT NULL,
    position  integer     NOT NULL,
    node_id   integer     NOT NULL,
    role      name        NOT NULL,
    run_at    timestamptz NOT NULL,
    fenced    boolean     NOT NULL,
    -- Passwords are masked.
    statement text        NOT NULL,
    PRIMARY KEY (epoch, position)
);

-- What the rows got that were there when a column was added. A change that was
-- written before then gets the same.
CREATE TABLE mm.added_columns (
    rel    oid      NOT NULL,
    attnum smallint NOT NULL,
    value  text,
    PRIMARY KEY (rel, attnum)
);

-- The transaction that last had the turn here. A rollback to a savepoint undoes
-- its row; mmnode then grants the same things again.
CREATE UNLOGGED TABLE mm_private.turn (
    xid     xid8   PRIMARY KEY,
    epoch   bigint NOT NULL,
    fenced  oid[]  NOT NULL DEFAULT '{}',
    -- Tables that no peer can have written to yet.
    created oid[]  NOT NULL DEFAULT '{}',
    -- What the peers were found to have.
    checked mm_private.item[] NOT NULL DEFAULT '{}',
    -- A fence that was not needed could not be had; do not wait for another.
    uneasy  boolean NOT NULL DEFAULT false
);

CREATE FUNCTION mm_private.my_turn() RETURNS mm_private.turn LANGUAGE sql
RETURN (SELECT t FROM mm_private.turn t WHERE xid = pg_current_xact_id_if_assigned());

CREATE FUNCTION mm_private.take_turn() RETURNS mm_private.turn LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    turn     mm_private.turn := mm_private.my_turn();
    began    timestamptz := clock_timestamp();
    patience interval := nullif(current_setting('lock_timeout')::interval, '0');
    has_xid  boolean := pg_current_xact_id_if_assigned() IS NOT NULL;
    granted  bigint;
BEGIN
    IF turn.xid IS NOT NULL THEN
        RETURN turn;
    END IF;
    PERFORM mm_private.refuse('pgmm cannot replicate DDL that runs while a peer''s rows are applied', 'Every node would run it.',
                              'Do not enable that trigger for replicas.') WHERE pg_replication_origin_session_is_setup();
    PERFORM mm_private.refuse(reason, NULL, NULL, '25006') FROM mm.closed;
    -- A join or resync waits for every xid, so we take one only once neither is under way.
    LOOP
        granted := mm_private.ask(mm_private.items('turn', ARRAY[floor(1000 * extract(epoch FROM clock_timestamp() - began))::bigint::oid]));
        IF granted > 0 THEN
            EXIT WHEN has_xid;
            has_xid := pg_current_xact_id() IS NOT NULL;
            CONTINUE;
        END IF;
        IF clock_timestamp() - began > patience THEN
            RAISE lock_not_available USING MESSAGE = 'canceling statement due to lock timeout',
                DETAIL = 'It was waiting for other DDL in the cluster.';
        END IF;
        PERFORM pg_sleep(least(0.005 + extract(epoch FROM clock_timestamp() - began) / 20, 0.2));
    END LOOP;
    IF granted <> (SELECT epoch + 1 FROM mm.epoch) THEN
        RAISE serialization_failure USING MESSAGE = 'other DDL has committed since this transaction took its snapshot',
            HINT = 'Run the transaction again.';
    END IF;
    DELETE FROM mm_private.turn;
    INSERT INTO mm_private.turn VALUES (pg_current_xact_id(), granted) RETURNING * INTO turn;
    RETURN turn;
END $$;

CREATE FUNCTION mm_private.note_created(tables oid[]) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE mm_private.turn SET created = created || tables;
END;

-- Refuses unless every peer that answers has the author, and these roles, extensions and tablespaces.
CREATE FUNCTION mm_private.require_on_peers(author oid, needs mm_private.item[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    turn      mm_private.turn := mm_private.take_turn();
    unchecked mm_private.item[] := ARRAY(SELECT DISTINCT n FROM unnest(needs || ARRAY[('check', author), ('role', author)]::mm_private.item[]) n
                                         WHERE n <> ALL (turn.checked));
BEGIN
    IF unchecked <> '{}' THEN
        PERFORM mm_private.ask(mm_private.items('check', ARRAY[author]) || unchecked);
        UPDATE mm_private.turn SET checked = checked || unchecked;
    END IF;
END $$;

CREATE FUNCTION mm_private.with_password(sql text, password text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN regexp_replace(sql, $r$(\mpassword"?\s*)(?:e'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|\$\w*\$.*\$\w*\$)$r$, '\1' || quote_literal(password), 'gi');

-- Does here what every message does on every node: it moves the epoch, and is logged.
CREATE FUNCTION mm_private.record_message(message jsonb) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reached bigint := message -> 'epoch';
BEGIN
    UPDATE mm.epoch SET epoch = reached WHERE epoch < reached;
    INSERT INTO mm.ddl_log
    SELECT reached, coalesce((SELECT max(position) FROM mm.ddl_log WHERE epoch = reached), 0) + 1,
           (message -> 'node')::integer, message ->> 'role', (message ->> 'at')::timestamptz, (message -> 'fenced')::boolean,
           mm_private.with_password(coalesce(message ->> 'shown', message ->> 'sql'), '********')
    WHERE message ? 'role';
END $$;

-- Sends one step of this transaction to the peers, in order with its rows. Steps
-- with a role are what a user asked for, and go in the log.
CREATE FUNCTION mm_private.send(message jsonb) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    turn mm_private.turn := mm_private.take_turn();
    sent tid;
BEGIN
    message := jsonb_build_object('version', 1, 'epoch', turn.epoch, 'node', (SELECT node_id FROM mm.identity),
                                  'at', clock_timestamp(), 'fenced', false) || message;
    PERFORM mm_private.record_message(message);
    INSERT INTO mm.outbox VALUES ('ddl', message) RETURNING ctid INTO sent;
    DELETE FROM mm.outbox WHERE ctid = sent;
END $$;

-- A table's name, the same on every node.
CREATE FUNCTION mm_private.name_of(rel oid) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format('%I.%I', n.nspname, c.relname) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = rel);

-- How long a transaction on this node may keep the turn, doing nothing and in
-- all; and how large a statement and the number of tables may be.
CREATE TABLE mm.ddl_limits (
    only_row        boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    idle            interval NOT NULL,
    total           interval NOT NULL,
    statement_bytes integer  NOT NULL,
    tables          integer  NOT NULL
);
INSERT INTO mm.ddl_limits (idle, total, statement_bytes, tables) VALUES ('1 min', '12 h', 16 << 20, 20000);

-- What became of the transaction that had the turn: NULL while it runs, then
-- whether it committed the epoch. The epoch decides, since after a crash its xid
-- can be another's, or lie in the future. One that overstays is ended.
CREATE FUNCTION mm_private.turn_outcome(author xid8, granted bigint, held interval) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    BEGIN
        IF pg_xact_status(author) = 'in progress' THEN
            PERFORM pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL), mm.ddl_limits limits
            WHERE held > '1 s' AND backend_xid = author::xid
              AND (held > limits.total OR state LIKE 'idle%' AND clock_timestamp() - state_change > limits.idle);
            RETURN NULL;
        END IF;
    EXCEPTION WHEN invalid_parameter_value THEN
    END;
    -- A write makes our commit flush the author's, which may have been asynchronous.
    PERFORM FROM mm.identity FOR KEY SHARE;
    RETURN (SELECT epoch >= granted FROM mm.epoch);
END $$;
