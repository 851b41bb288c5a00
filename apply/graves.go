package apply

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// tombstoneColumns selects a tombstone's keys and version. A local one has the
// version of its own row, and has lost that only if it is very old. Another
// tool's delete, like its rows, has none.
const tombstoneColumns = `key, tails, coalesce(committed_at,
		CASE WHEN (pg_xact_commit_timestamp_origin(xmin)).roident = 0 THEN pg_xact_commit_timestamp(xmin) END, '2000-01-01 00:00:00+00'),
	coalesce(node_id, (SELECT node_id FROM mm.identity))`

// probeFrom is the number of keys from which it pays to ask first whether the
// table has any tombstone.
const probeFrom = 50

const probeSQL = `SELECT EXISTS (SELECT FROM mm.tombstones WHERE rel = $1 AND key IS NOT NULL), EXISTS (SELECT FROM mm.tombstones WHERE rel = $1 AND hash = $2)`

const tombstonesSQL = `SELECT ` + tombstoneColumns + ` FROM mm.tombstones`

// ofKeysSQL reads the tombstones of table $1 that have one of the hashes $2, or may have one of the keys $3.
func ofKeysSQL(major int) string {
	if major >= 17 {
		return tombstonesSQL + ` WHERE rel = $1 AND hash = ANY ($2::bigint[] || ARRAY(SELECT mm_private.key_hash(k) FROM unnest($3::text[]) k)
			|| ARRAY(SELECT mm_private.stem_hash(k) FROM unnest($3::text[]) k))`
	}
	// This is slower. But given ANY, these versions compare each tombstone with each hash if statistics say that there are few.
	return `SELECT found.* FROM (
			SELECT unnest($2::bigint[]) UNION SELECT unnest(ARRAY[mm_private.key_hash(k), mm_private.stem_hash(k)]) FROM unnest($3::text[]) k ORDER BY 1
		) wanted(hash), LATERAL (` + tombstonesSQL + ` WHERE rel = $1 AND hash = wanted.hash OFFSET 0) found`
}

// eachTombstone reads rows of tombstoneColumns. The key is nil for a
// truncation, and valid only during the call.
func eachTombstone(rows pgx.Rows, each func(key []byte, version conflict.Version) error) error {
	var key, tails []byte
	var at time.Time
	var node ident.NodeID
	_, err := pgx.ForEachRow(rows, []any{&key, &tails, &at, &node}, func() error {
		version := conflict.Version{At: ident.TimestampOf(at), Node: node}
		err := each(key, version)
		_, tail, _ := splitKey(key)
		for ; err == nil && len(tails) >= tailBytes; tails = tails[tailBytes:] {
			copy(tail, tails)
			err = each(key, version)
		}
		return err
	})
	return err
}

// graves has the greatest tombstone of some keys, and of their table.
type graves struct {
	table *table
	asked []*keyed
	// The search fills these in.
	keys      map[*keyed]conflict.Version
	truncated conflict.Version
}

func (g *graves) some() bool { return len(g.keys) > 0 || g.truncated != conflict.Version{} }

func (tx *Tx) readTombstones(ctx context.Context, t *table, keys []*keyed) (*graves, error) {
	g := &graves{table: t, asked: keys}
	return g, tx.searchGraves(ctx, g)
}

// searchGraves takes two round trips at most, however many tables with exact keys it is given.
func (tx *Tx) searchGraves(ctx context.Context, all ...*graves) error {
	probes, reads := &pgx.Batch{}, &pgx.Batch{}
	var searches []*graveSearch
	seek := func(g *graves, keys []*keyed) { searches = append(searches, tx.queueSearch(reads, g, keys)) }
	for _, g := range all {
		switch {
		case len(g.asked) == 0:
		case len(g.asked) < probeFrom:
			seek(g, g.asked)
		default:
			probes.Queue(probeSQL, g.table.OID, hashOfAny).QueryRow(func(row pgx.Row) error {
				var ofKeys, ofTable bool
				err := row.Scan(&ofKeys, &ofTable)
				if ofKeys {
					seek(g, g.asked)
				} else if ofTable {
					seek(g, nil)
				}
				return err
			})
		}
	}
	if err := tx.send(ctx, probes); err != nil {
		return err
	}
	if err := tx.send(ctx, reads); err != nil {
		return err
	}
	for _, s := range searches {
		if err := tx.match(ctx, s); err != nil {
			return inTable(s.table.Name, err)
		}
	}
	return nil
}

// graveSearch gathers tombstones by their keys' literals.
type graveSearch struct {
	*graves
	// literals are those of the keys asked for, if they are exact.
	literals []string
	greatest map[string]conflict.Version
	found    bool
}

// queueSearch asks for the tombstones of a table as a whole, and of keys, which are none or all that g asks for.
func (tx *Tx) queueSearch(batch *pgx.Batch, g *graves, keys []*keyed) *graveSearch {
	s, t := &graveSearch{graves: g, greatest: map[string]conflict.Version{}}, g.table
	exact, hashes := t.KeyKind == catalog.ExactKey, []int64{hashOfAny}
	for _, k := range keys {
		if !exact {
			hashes = append(hashes, k.hash)
			continue
		}
		tx.scratch = k.key().AppendLiteral(tx.scratch[:0], t.Key)
		literal := string(tx.scratch)
		s.literals, s.greatest[literal] = append(s.literals, literal), conflict.Version{}
	}
	batch.Queue(ofKeysSQL(pg.MajorVersion(tx.conn.PgConn())), t.OID, hashes, s.literals).Query(func(rows pgx.Rows) error {
		return eachTombstone(rows, func(key []byte, version conflict.Version) error {
			if key == nil {
				g.truncated = greater(g.truncated, version)
			} else if before, wanted := s.greatest[string(key)]; wanted || !exact {
				s.greatest[string(key)], s.found = greater(before, version), true
			}
			return nil
		})
	})
	return s
}

// match gives each key its tombstone.
func (tx *Tx) match(ctx context.Context, s *graveSearch) (err error) {
	switch {
	case !s.found:
	case s.table.KeyKind != catalog.ExactKey:
		s.keys, err = tx.matchLoosely(ctx, s.table, s.asked, s.greatest)
	default:
		s.keys = make(map[*keyed]conflict.Version, len(s.asked))
		for i, k := range s.asked {
			s.keys[k] = s.greatest[s.literals[i]]
		}
	}
	return err
}

// matchLoosely has PostgreSQL say which of the tombstones belong to which key.
func (tx *Tx) matchLoosely(ctx context.Context, t *table, keys []*keyed, tombstones map[string]conflict.Version) (map[*keyed]conflict.Version, error) {
	rows := mapped(keys, (*keyed).key)
	var versions []conflict.Version
	for literal, version := range tombstones {
		// One of another shape is from before local DDL changed the key.
		if row, err := change.ParseLiteral([]byte(literal), t.Key, len(t.Columns)); err == nil {
			rows, versions = append(rows, row), append(versions, version)
		}
	}
	classes, err := tx.classify(ctx, t, rows)
	if err != nil {
		return nil, err
	}
	byRank, matched := map[uint64]conflict.Version{}, map[*keyed]conflict.Version{}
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
	rows, _ := r.conn.Query(ctx, tombstonesSQL+` WHERE rel = $1 AND hash = $2 AND key IS NULL`, t.OID, hashOfAny)
	err = eachTombstone(rows, func(_ []byte, version conflict.Version) error {
		truncated = greater(truncated, version)
		return nil
	})
	return truncated, err
}

func greater(a, b conflict.Version) conflict.Version {
	if a.Less(b) {
		return b
	}
	return a
}
