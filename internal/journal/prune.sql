-- It continues a WITH list that has SetAsideSQL as "suspects".
-- $1: the peers, $2: the retention. A settled entry is one that every peer has,
-- so no relay needs it. Nothing goes while pruning is held: an include journals
-- versions that are settled long since, and still needs them.
bound AS MATERIALIZED (
    SELECT least(before, clock_timestamp() - $2::interval,
                 (SELECT min(committed_at) FROM mm.tombstones WHERE unswept AND cardinality($1::integer[]) > 0)) AS at
    FROM mm.settled WHERE NOT held
), positions AS MATERIALIZED (
    SELECT id AS peer, (SELECT max(position) FROM mm.journal WHERE peer = id) AS position FROM unnest($1::integer[]) id
), entries AS (
    DELETE FROM mm.journal j
    WHERE j.last_at < (SELECT at FROM bound)
      -- The parts of an entry go together, as the first names the default version.
      AND NOT EXISTS (SELECT FROM mm.journal later WHERE later.xid = j.xid AND later.part > j.part AND later.last_at >= (SELECT at FROM bound))
      AND NOT EXISTS (SELECT FROM positions p WHERE (p.peer, p.position) = (j.peer, j.position))
      -- A retry must still know which rows and deletes came after its transaction.
      AND NOT EXISTS (SELECT FROM mm.skipped s WHERE s.committed_at BETWEEN j.first_at AND j.last_at)
)
DELETE FROM mm.tombstones t
WHERE coalesce(t.committed_at, pg_xact_commit_timestamp(t.xmin), '-infinity') < (SELECT at FROM bound)
  AND NOT EXISTS (SELECT FROM suspects s WHERE t.rel = s.rel AND coalesce(t.committed_at, pg_xact_commit_timestamp(t.xmin)) >= s.at)
