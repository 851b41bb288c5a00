package journal

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sort"

	"pgmm/conflict"
	"pgmm/internal/ident"
	"pgmm/internal/radix"
)

// Versions are stored as sorted records, so that a lookup needs no decoding:
// 8 bytes of the key's SHA-256, the table's OID, the time and the node.
const recordSize = 8 + 4 + 8 + 4

// RowID names a row within an entry.
type RowID struct {
	hash  uint64
	table uint32
}

// IDOf returns the id of the row with this key, given as a row literal.
func IDOf(table uint32, key []byte) RowID {
	sum := sha256.Sum256(key)
	return RowID{hash: binary.BigEndian.Uint64(sum[:]), table: table}
}

func (id RowID) compare(other RowID) int {
	if id.hash != other.hash {
		return cmp.Compare(id.hash, other.hash)
	}
	return cmp.Compare(id.table, other.table)
}

type record struct {
	id      RowID
	version conflict.Version
}

// Versions collects the exact versions of the rows that a transaction writes.
type Versions struct {
	records []record
	order   []radix.Item
	encoded []byte
}

// Add records one row's version. Equal rows of a table without a key each have theirs.
func (v *Versions) Add(id RowID, version conflict.Version) {
	v.records = append(v.records, record{id, version})
}

// Reset forgets what was added.
func (v *Versions) Reset() { v.records = v.records[:0] }

// Len returns how many versions wait to be taken.
func (v *Versions) Len() int { return len(v.records) }

// Take encodes and forgets what was added. It returns nil for nothing, and else bytes that are valid until its next call.
func (v *Versions) Take() []byte {
	if len(v.records) == 0 {
		return nil
	}
	order := slices.Grow(v.order[:0], len(v.records))[:len(v.records)]
	for i, r := range v.records {
		order[i] = radix.Item{Rank: r.id.hash >> 40, Index: i} // three bytes leave few ties
	}
	radix.Sort(order, func(a, b int) int { return v.records[a].id.compare(v.records[b].id) })
	out := append(slices.Grow(v.encoded[:0], 1+len(v.records)*recordSize), format)
	for _, item := range order {
		r := &v.records[item.Index]
		out = binary.BigEndian.AppendUint64(out, r.id.hash)
		out = binary.BigEndian.AppendUint32(out, r.id.table)
		out = binary.BigEndian.AppendUint64(out, uint64(r.version.At)) //nolint:gosec // read back as signed
		out = binary.BigEndian.AppendUint32(out, uint32(r.version.Node))
	}
	v.Reset()
	v.order, v.encoded = order, out
	return out
}

type records []byte

func (r records) at(i int) record {
	b := r[i*recordSize:]
	return record{
		id: RowID{hash: binary.BigEndian.Uint64(b), table: binary.BigEndian.Uint32(b[8:])},
		version: conflict.Version{
			At:   ident.Timestamp(binary.BigEndian.Uint64(b[12:])), //nolint:gosec // written from a signed value
			Node: ident.NodeID(binary.BigEndian.Uint32(b[20:])),
		},
	}
}

func (r records) appendVersions(versions []conflict.Version, id RowID) []conflict.Version {
	n := len(r) / recordSize
	for i := sort.Search(n, func(i int) bool { return r.at(i).id.compare(id) >= 0 }); i < n && r.at(i).id == id; i++ {
		versions = append(versions, r.at(i).version)
	}
	return versions
}
