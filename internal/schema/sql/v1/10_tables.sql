CREATE SCHEMA mm;
COMMENT ON SCHEMA mm IS 'pgmm: multimaster replication';

-- No role but ours may name what is in here, so not even its owner can alter
-- one of the functions that lend an owner's rights.
CREATE SCHEMA mm_private;
COMMENT ON SCHEMA mm_private IS 'pgmm: internal functions';

CREATE TABLE mm.identity (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    format     integer NOT NULL,
    cluster_id text    NOT NULL,
    node_id    integer NOT NULL
);

-- Every node there ever was, so that old conflicts keep their names.
CREATE TABLE mm.node_names (
    node_id integer PRIMARY KEY,
    name    text NOT NULL
);

-- The leaf tables that replicate. A worker locks a table's row here before it
-- writes to the table, so two workers never decide about one table at once.
CREATE TABLE mm.tables (
    rel         regclass PRIMARY KEY,
    key_columns name[]   NOT NULL,
    -- exact: equal keys have equal text. hashed, loose: only PostgreSQL can
    -- compare them, and can or cannot hash them. none: a bag of rows.
    key_kind    text     NOT NULL CHECK (key_kind IN ('exact', 'hashed', 'loose', 'none')),
    key_index   name,
    counters    name[]   NOT NULL DEFAULT '{}'
);

-- Tables left out on purpose: changes to them that still arrive are dropped.
CREATE TABLE mm.excluded (rel regclass PRIMARY KEY);

-- What each replication origin stands for. PostgreSQL reuses the id of a
-- dropped origin at once, while rows still carry it, so its row stays.
CREATE TABLE mm.origin_remap (
    origin_id   oid     NOT NULL,
    origin_name text    NOT NULL,
    node_id     integer NOT NULL,
    kind        text    NOT NULL CHECK (kind IN ('stream', 'sync')),
    dropped_at  timestamptz
);
CREATE UNIQUE INDEX ON mm.origin_remap (origin_name) WHERE dropped_at IS NULL;

-- One entry for each commit of a worker, in parts when it is large.
CREATE TABLE mm.journal (
    xid          xid8        NOT NULL,
    part         integer     NOT NULL,
    peer         integer,
    position     pg_lsn,
    first_at     timestamptz NOT NULL,
    last_at      timestamptz NOT NULL,
    -- The version of the rows that "versions" does not list.
    default_at   timestamptz NOT NULL,
    default_node integer     NOT NULL,
    versions     bytea,
    events       bytea,
    PRIMARY KEY (xid, part)
);
CREATE INDEX ON mm.journal (peer, position);
ALTER TABLE mm.journal ALTER versions SET STORAGE EXTERNAL, ALTER events SET STORAGE EXTERNAL;

-- What a copied table already holds of each node's stream: the transactions
-- that committed before lsn and, if there is a snapshot, are visible in it.
CREATE TABLE mm.cuts (
    rel      regclass NOT NULL,
    node_id  integer  NOT NULL,
    lsn      pg_lsn   NOT NULL,
    snapshot pg_snapshot,
    PRIMARY KEY (rel, node_id)
);

CREATE TABLE mm.tombstones (
    rel          oid     NOT NULL,
    -- Equal for equal keys; with tails, the stem_hash. 0 is read for every key; 1 marks a delete from a bag.
    hash         bigint  NOT NULL,
    -- The key, or a bag's whole row, as a literal. NULL stands for the whole table.
    key          text COLLATE "C",
    -- NULL for a local delete, whose version is this row's own stamp.
    committed_at timestamptz,
    node_id      integer,
    -- The delete found no row, and may have missed one that was just committing.
    unswept      boolean NOT NULL DEFAULT false,
    -- Further keys with this version, which differ from key only in the two
    -- characters before the closing parenthesis: those two of each.
    tails        text
);
CREATE INDEX ON mm.tombstones (rel, hash);
CREATE INDEX ON mm.tombstones (committed_at) WHERE unswept;

-- Deletes from a table without a key that found no equal row.
CREATE TABLE mm.misses (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    rel          oid         NOT NULL,
    row_hash     bytea       NOT NULL,
    row_text     text        NOT NULL,
    committed_at timestamptz NOT NULL,
    node_id      integer     NOT NULL
);
CREATE INDEX ON mm.misses (rel, row_hash);

-- Rows of tables without a key, of which a race may have left the nodes with
-- different numbers. They are counted again under a fence. Where row_text is
-- NULL it may be any row, and the table is verified.
CREATE TABLE mm.doubts (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    rel      regclass    NOT NULL,
    row_text text,
    since    timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- A worker's scratch space, empty outside its transaction.
CREATE UNLOGGED TABLE mm.staged (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    rel      oid      NOT NULL,
    sign     smallint NOT NULL,
    row_text text COLLATE "C" NOT NULL
);

-- Messages to the peers. Only inserts are published, so a row can go at once.
CREATE TABLE mm.outbox (
    kind    text  NOT NULL,
    payload jsonb NOT NULL
);

-- Messages written under an origin, which the peers would never be sent.
CREATE TABLE mm.unsent (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind    text  NOT NULL,
    payload jsonb NOT NULL
);

-- The last heartbeat of each node, this one included.
CREATE TABLE mm.heartbeats (
    node_id   integer PRIMARY KEY,
    -- All that the node committed before this time has been applied here.
    passed_at timestamptz NOT NULL,
    -- Nothing from before this time can still arrive at that node.
    horizon   timestamptz NOT NULL
) WITH (fillfactor = 10);

-- Before this time every node has every change.
CREATE TABLE mm.settled (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    before   timestamptz NOT NULL,
    -- A resync keeps that time from moving on, and with it pruning.
    held     boolean NOT NULL DEFAULT false
);
INSERT INTO mm.settled (before) VALUES ('2000-01-01 00:00:00+00');

-- Transactions that were set aside, in the journal's encoding.
CREATE TABLE mm.skipped (
    xid          xid8        NOT NULL,
    part         integer     NOT NULL,
    peer         integer     NOT NULL,
    committed_at timestamptz NOT NULL,
    skipped_at   timestamptz NOT NULL DEFAULT now(),
    reason       text        NOT NULL,
    tables       text[]      NOT NULL,
    changes      integer     NOT NULL,
    events       bytea       NOT NULL,
    PRIMARY KEY (xid, part)
);

CREATE TABLE mm.conflict_log (
    id           text PRIMARY KEY,
    logged_at    timestamptz NOT NULL,
    seen_by      integer     NOT NULL,
    table_schema text        NOT NULL,
    table_name   text        NOT NULL,
    kind         text        NOT NULL,
    key          jsonb       NOT NULL,
    winner_node  integer     NOT NULL,
    winner_at    timestamptz NOT NULL,
    winner_row   jsonb,
    loser_node   integer     NOT NULL,
    loser_at     timestamptz NOT NULL,
    loser_row    jsonb
);
CREATE INDEX ON mm.conflict_log (logged_at);

CREATE VIEW mm.conflicts AS
SELECT c.id, c.logged_at, s.name AS seen_by, c.table_schema, c.table_name, c.kind, c.key,
       w.name AS winner_node, c.winner_at AS winner_committed_at, c.winner_row,
       l.name AS loser_node, c.loser_at AS loser_committed_at, c.loser_row,
       ARRAY(SELECT k FROM jsonb_object_keys(c.loser_row) k
             WHERE c.winner_row IS NOT NULL AND c.winner_row -> k IS DISTINCT FROM c.loser_row -> k
             ORDER BY k) AS differing_columns
FROM mm.conflict_log c
LEFT JOIN mm.node_names s ON s.node_id = c.seen_by
LEFT JOIN mm.node_names w ON w.node_id = c.winner_node
LEFT JOIN mm.node_names l ON l.node_id = c.loser_node;

CREATE PUBLICATION mm_control FOR TABLE mm.outbox WITH (publish = 'insert');
CREATE PUBLICATION mm_tables;
DO $$
BEGIN
    -- From 18 on, an UPDATE under FULL identity fails unless these are published.
    IF current_setting('server_version_num')::integer >= 180000 THEN
        EXECUTE 'ALTER PUBLICATION mm_tables SET (publish_generated_columns = stored)';
    END IF;
END $$;
