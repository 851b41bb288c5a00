package apply

import (
	"bytes"
	"context"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
)

// The values of mm.tombstones.hash that are not a key's.
const (
	hashOfAny       = 0
	hashOfBagDelete = 1
)

type tombstone struct {
	key     change.Row
	hash    int64
	version conflict.Version
	unswept bool
}

// tailBytes is how much of its end a key may differ in from the others in its row.
const tailBytes = 2

// tombstoneRows are rows of mm.tombstones, by column.
type tombstoneRows struct {
	keys, tails []string
	hashes      []int64
	times       []time.Time
	nodes       []int64
	unswept     []bool
}

// pack makes rows of tombstones. Neighbours that share a version and all but
// their tails share a row, so a range of deleted keys takes a hundredth of the rows.
func pack(t *catalog.Table, tombstones []tombstone) (rows tombstoneRows) {
	var key, next, tails []byte
	for i := 0; i < len(tombstones); {
		s := tombstones[i]
		key, tails = s.key.AppendLiteral(key[:0], t.Key), tails[:0]
		stem, _, shares := splitKey(key)
		shares = shares && t.KeyKind == catalog.ExactKey && !s.unswept
		for i++; shares && i < len(tombstones) && tombstones[i].version == s.version && !tombstones[i].unswept; i++ {
			next = tombstones[i].key.AppendLiteral(next[:0], t.Key)
			nextStem, tail, ok := splitKey(next)
			if !ok || !bytes.Equal(nextStem, stem) {
				break
			}
			tails = append(tails, tail...)
		}
		rows.keys, rows.tails, rows.hashes = append(rows.keys, string(key)), append(rows.tails, string(tails)), append(rows.hashes, s.hash)
		rows.times, rows.nodes = append(rows.times, s.version.At.Time()), append(rows.nodes, int64(s.version.Node))
		rows.unswept = append(rows.unswept, s.unswept)
	}
	return rows
}

// splitKey cuts a key's literal as mm_private.stem_hash does. That counts
// characters, so only a tail in ASCII will do.
func splitKey(literal []byte) (stem, tail []byte, ok bool) {
	end := len(literal) - len(")")
	if end < tailBytes {
		return nil, nil, false
	}
	stem, tail = literal[:end-tailBytes], literal[end-tailBytes:end]
	return stem, tail, tail[0] < utf8.RuneSelf && tail[1] < utf8.RuneSelf
}

// bury stores tombstones.
func (tx *Tx) bury(ctx context.Context, t *table, tombstones []tombstone) error {
	batch := &pgx.Batch{}
	queueBurial(batch, t, tombstones)
	return tx.send(ctx, batch)
}

func queueBurial(batch *pgx.Batch, t *table, tombstones []tombstone) {
	if len(tombstones) == 0 {
		return
	}
	rows := pack(t.Table, tombstones)
	batch.Queue(`
		INSERT INTO mm.tombstones (rel, hash, key, tails, committed_at, node_id, unswept)
		SELECT $1, CASE WHEN tails <> '' THEN mm_private.stem_hash(key) WHEN $2 THEN mm_private.key_hash(key) ELSE hash END,
		       key, nullif(tails, ''), at, node, unswept
		FROM (SELECT unnest($3::text[]), unnest($4::text[]), unnest($5::bigint[]), unnest($6::timestamptz[]), unnest($7::integer[]), unnest($8::boolean[]))
			s(key, tails, hash, at, node, unswept)`,
		t.OID, t.KeyKind == catalog.ExactKey, rows.keys, rows.tails, rows.hashes, rows.times, rows.nodes, rows.unswept)
}
