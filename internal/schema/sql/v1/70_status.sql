-- What verify last found of each table. The verifying node writes it on all.
CREATE TABLE mm.verified (
    rel        regclass PRIMARY KEY,
    checked_at timestamptz NOT NULL,
    equal_at   timestamptz,
    differing  bigint      NOT NULL
);

CREATE VIEW mm.table_status AS
SELECT n.nspname AS table_schema, c.relname AS table_name, t.rel IS NOT NULL AS replicated,
       CASE WHEN t.rel IS NOT NULL THEN NULL
            WHEN c.relkind = 'f' THEN 'foreign'
            WHEN c.relpersistence = 'u' THEN 'unlogged'
            WHEN c.oid IN (SELECT rel FROM mm.excluded) THEN 'excluded'
            WHEN EXISTS (SELECT FROM pg_depend d WHERE (d.classid, d.objid, d.deptype) = (c.tableoid, c.oid, 'e')) THEN 'extension'
            ELSE 'local' END AS why_not,
       v.checked_at, v.equal_at, v.differing AS differing_rows
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN mm.tables t ON t.rel = c.oid
LEFT JOIN mm.verified v ON v.rel = t.rel
WHERE c.relkind IN ('r', 'f') AND c.relpersistence <> 't'
  AND n.nspname NOT IN ('mm', 'mm_private', 'pg_catalog', 'information_schema');

-- The output of mmctl status --json, which mmnode writes here every few seconds.
CREATE UNLOGGED TABLE mm_private.status (
    only_row    boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    observed_at timestamptz NOT NULL,
    status      jsonb       NOT NULL
) WITH (fillfactor = 10);

-- Always one row. An mmnode that has stopped writing is no sign of health.
CREATE VIEW mm.status AS
SELECT coalesce(s.healthy AND o.observed_at > clock_timestamp() - interval '20 seconds', false) AS healthy,
       i.cluster_id AS cluster, s.node, nullif(s.leader, '') AS leader, s.epoch, s.clock_skew_seconds, s.recent_conflicts, o.observed_at
FROM mm.identity i LEFT JOIN mm_private.status o ON true
LEFT JOIN jsonb_to_record(o.status) s(healthy boolean, node text, leader text, epoch bigint, clock_skew_seconds float8, recent_conflicts bigint) ON true;

CREATE VIEW mm.nodes AS
SELECT n.*, o.observed_at
FROM mm_private.status o, jsonb_to_recordset(nullif(o.status -> 'nodes', 'null')) n(
    name text, state text, role text, address text, postgres text, version text, clock_ahead_seconds float8, problem jsonb);

CREATE VIEW mm.links AS
SELECT l."from" AS from_node, l."to" AS to_node, l.state, l.since, l.lag_seconds, l.lag_bytes, l.last_contact,
       l.kept_bytes, nullif(l.kept_limit_bytes, 0) AS kept_limit_bytes, nullif(l.error, '') AS error, l.problem ->> 'fix' AS fix, o.observed_at
FROM mm_private.status o, jsonb_to_recordset(nullif(o.status -> 'links', 'null')) l(
    "from" text, "to" text, state text, since timestamptz, lag_seconds float8, lag_bytes bigint, last_contact timestamptz,
    kept_bytes bigint, kept_limit_bytes bigint, error text, problem jsonb);

CREATE VIEW mm.sync_progress AS
SELECT t.*, o.observed_at
FROM mm_private.status o, jsonb_to_recordset(o.status -> 'tables') t(
    node text, name text, state text, bytes bigint, total_bytes bigint, started_at timestamptz);

CREATE VIEW mm.problems AS
SELECT k.severity, p.*, o.observed_at
FROM mm_private.status o, (VALUES ('problem', 'problems'), ('warning', 'warnings')) k(severity, field),
     jsonb_to_recordset(o.status -> k.field) p(what text, why text, fix text);
