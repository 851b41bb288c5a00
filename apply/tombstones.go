package apply

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

// tombstoneColumns selects a tombstone's key and version. A local one has the
// version of its own row, and has lost that only if it is very old. Another
// tool's delete, like its rows, has none.
const tombstoneColumns = `key, coalesce(committed_at,
		CASE WHEN (pg_xact_commit_timestamp_origin(xmin)).roident = 0 THEN pg_xact_commit_timestamp(xmin) END, '2000-01-01 00:00:00+00'),
	coalesce(node_id, (SELECT node_id FROM mm.identity))`

// The values of mm.tombstones.hash that are not a key's.
const (
	hashOfAny       = 0
	hashOfBagDelete = 1
)

// probeFrom is the number of keys from which it pays to ask first whether the
// table has any tombstone.
const probeFrom = 50

type tombstone struct {
	key     change.Row
	hash    int64
	version conflict.Version
	unswept bool
}

// bury stores tombstones.
func (tx *Tx) bury(ctx context.Context, t *table, tombstones []tombstone) error {
	if len(tombstones) == 0 {
		return nil
	}
	_, err := tx.conn.Exec(ctx, `
		INSERT INTO mm.tombstones (rel, hash, key, committed_at, node_id, unswept)
		SELECT $1, CASE WHEN $2 THEN hashtextextended(key COLLATE "C", 0) ELSE hash END, key, at, node, unswept
		FROM (SELECT unnest($3::text[]), unnest($4::bigint[]), unnest($5::timestamptz[]), unnest($6::integer[]), unnest($7::boolean[]))
			s(key, hash, at, node, unswept)`,
		t.OID, t.KeyKind == catalog.ExactKey,
		mapped(tombstones, func(s tombstone) string { return string(s.key.AppendLiteral(nil, t.Key)) }),
		mapped(tombstones, func(s tombstone) int64 { return s.hash }),
		mapped(tombstones, func(s tombstone) time.Time { return s.version.At.Time() }),
		mapped(tombstones, func(s tombstone) int64 { return int64(s.version.Node) }),
		mapped(tombstones, func(s tombstone) bool { return s.unswept }))
	return err
}

// eachTombstone runs a query for tombstoneColumns. The key is nil for a truncation.
func (r *Reader) eachTombstone(ctx context.Context, each func(key *string, version conflict.Version) error, sql string, args ...any) error {
	var key *string
	var at time.Time
	var node ident.NodeID
	rows, _ := r.conn.Query(ctx, "SELECT "+tombstoneColumns+" FROM mm.tombstones "+sql, args...)
	_, err := pgx.ForEachRow(rows, []any{&key, &at, &node}, func() error {
		return each(key, conflict.Version{At: ident.TimestampOf(at), Node: node})
	})
	return err
}

// graves has the greatest tombstone of some keys, and of their table.
type graves struct {
	keys      map[*keyed]conflict.Version
	truncated conflict.Version
}

func (tx *Tx) readTombstones(ctx context.Context, t *table, keys []*keyed) (g graves, err error) {
	if len(keys) == 0 {
		return g, nil
	}
	hashes := []int64{hashOfAny}
	if len(keys) >= probeFrom {
		var some bool
		if err := tx.conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM mm.tombstones WHERE rel = $1 AND key IS NOT NULL)`, t.OID).Scan(&some); err != nil {
			return g, err
		} else if !some {
			keys = nil
		}
	}
	var literals []string
	if t.KeyKind == catalog.ExactKey {
		literals = mapped(keys, func(k *keyed) string { return string(k.key().AppendLiteral(tx.scratch[:0], t.Key)) })
	} else {
		hashes = append(hashes, mapped(keys, func(k *keyed) int64 { return k.hash })...)
	}
	greatest := map[string]conflict.Version{}
	err = tx.eachTombstone(ctx, func(key *string, version conflict.Version) error {
		if key == nil {
			g.truncated = greater(g.truncated, version)
		} else {
			greatest[*key] = greater(greatest[*key], version)
		}
		return nil
	}, `WHERE rel = $1 AND hash = ANY ($2::bigint[] || ARRAY(SELECT hashtextextended(k COLLATE "C", 0) FROM unnest($3::text[]) k))`,
		t.OID, hashes, literals)
	if err != nil || len(greatest) == 0 {
		return g, err
	}
	if t.KeyKind != catalog.ExactKey {
		g.keys, err = tx.matchLoosely(ctx, t, keys, greatest)
		return g, err
	}
	g.keys = map[*keyed]conflict.Version{}
	for i, k := range keys {
		if version, found := greatest[literals[i]]; found {
			g.keys[k] = version
		}
	}
	return g, nil
}

// matchLoosely has PostgreSQL say which of the tombstones belong to which key.
func (tx *Tx) matchLoosely(ctx context.Context, t *table, keys []*keyed, tombstones map[string]conflict.Version) (map[*keyed]conflict.Version, error) {
	rows := mapped(keys, (*keyed).key)
	var versions []conflict.Version
	for literal, version := range tombstones {
		row, err := change.ParseLiteral([]byte(literal), t.Key, len(t.Columns))
		if err != nil {
			return nil, err
		}
		rows, versions = append(rows, row), append(versions, version)
	}
	classes, err := tx.classify(ctx, t, rows)
	if err != nil {
		return nil, err
	}
	byRank, matched := map[string]conflict.Version{}, map[*keyed]conflict.Version{}
	for i, version := range versions {
		rank := classes[len(keys)+i].rank
		byRank[rank] = greater(byRank[rank], version)
	}
	for i, k := range keys {
		matched[k] = byRank[classes[i].rank]
	}
	return matched, nil
}

func (r *Reader) readTruncated(ctx context.Context, t *catalog.Table) (truncated conflict.Version, err error) {
	err = r.eachTombstone(ctx, func(_ *string, version conflict.Version) error {
		truncated = greater(truncated, version)
		return nil
	}, `WHERE rel = $1 AND hash = $2 AND key IS NULL`, t.OID, hashOfAny)
	return truncated, err
}

func greater(a, b conflict.Version) conflict.Version {
	if a.Less(b) {
		return b
	}
	return a
}
