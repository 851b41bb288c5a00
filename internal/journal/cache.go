package journal

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

const (
	// cacheBytes bounds the entries that a Cache keeps.
	cacheBytes = 8 << 20
	// partOverhead is about what a part takes in memory, besides its records.
	partOverhead = 160
)

// Lookup asks for the version of one row.
type Lookup struct {
	XID XID
	Row RowID
	// Earlier are the ids that the row had in its table's earlier shapes.
	Earlier []RowID
	// Versions is the answer, greatest first: several only for equal rows of a
	// table without a key, and none if the entry has been pruned.
	Versions []conflict.Version
}

type cachedPart struct {
	xid      XID
	fallback conflict.Version
	records  records
}

func (p *cachedPart) size() int { return len(p.records) + partOverhead }

// Cache answers lookups and remembers the newest entries that fit. Use a new one after a
// reconnect, since a server that crashed may hand out an xid again.
type Cache struct {
	entries map[XID]gathered
	bytes   int
}

// Resolve fills in each lookup. The entry of own, the open transaction, is read afresh.
func (c *Cache) Resolve(ctx context.Context, db pg.DB, own XID, lookups []*Lookup) error {
	wanted := map[XID][]*Lookup{}
	for _, l := range lookups {
		wanted[l.XID] = append(wanted[l.XID], l)
	}
	fallbacks := map[XID]conflict.Version{}
	answer := func(part cachedPart) {
		fallbacks[part.xid] = part.fallback
		for _, l := range wanted[part.xid] {
			l.Versions = part.records.appendVersions(l.Versions, l.Row)
			for _, id := range l.Earlier {
				l.Versions = part.records.appendVersions(l.Versions, id)
			}
		}
	}
	var missing []uint64
	for xid := range wanted {
		entry, cached := c.entries[xid]
		if !cached {
			missing = append(missing, uint64(xid))
		}
		for _, part := range entry.parts {
			answer(part)
		}
	}
	if len(missing) > 0 {
		if err := c.load(ctx, db, own, missing, answer); err != nil {
			return err
		}
	}
	for _, l := range lookups {
		if fallback, found := fallbacks[l.XID]; found && len(l.Versions) == 0 {
			l.Versions = append(l.Versions, fallback)
		}
		slices.SortFunc(l.Versions, func(a, b conflict.Version) int { return b.Compare(a) })
	}
	return nil
}

// load passes on one part at a time, as a copy's entry can be larger than memory.
func (c *Cache) load(ctx context.Context, db pg.DB, own XID, xids []uint64, each func(cachedPart)) error {
	var part cachedPart
	var at time.Time
	var stored []byte
	var entry gathered
	rows, _ := db.Query(ctx, `
		SELECT xid, default_at, default_node, versions FROM mm.journal
		WHERE xid = ANY ($1::xid8[]) AND (part = 0 OR versions IS NOT NULL) ORDER BY xid`, xids)
	_, err := pgx.ForEachRow(rows, []any{(*uint64)(&part.xid), &at, &part.fallback.Node, &stored}, func() (err error) {
		part.fallback.At, part.records = ident.TimestampOf(at), nil
		if stored != nil {
			if part.records, err = payload(stored); err != nil {
				return err
			}
		}
		if each(part); part.xid != entry.xid {
			c.keep(entry)
			entry = gathered{xid: part.xid}
		}
		if part.xid != own {
			entry.add(part)
		}
		return nil
	})
	if err == nil {
		c.keep(entry)
	}
	return err
}

// gathered has all the parts so far of one entry, or none once they are too large.
type gathered struct {
	xid   XID
	parts []cachedPart
	bytes int
}

func (g *gathered) add(part cachedPart) {
	if g.parts, g.bytes = append(g.parts, part), g.bytes+part.size(); g.bytes > cacheBytes {
		g.parts = nil
	}
}

// keep takes a whole entry. The oldest make room, since a link that is
// behind meets only the rows that were written after its own position.
func (c *Cache) keep(entry gathered) {
	if entry.parts == nil {
		return
	}
	if c.entries == nil {
		c.entries = map[XID]gathered{}
	}
	if c.entries[entry.xid], c.bytes = entry, c.bytes+entry.bytes; c.bytes <= cacheBytes {
		return
	}
	for _, xid := range slices.Sorted(maps.Keys(c.entries)) {
		if c.bytes <= cacheBytes*3/4 { // so that many small ones are not sorted each time
			break
		}
		c.bytes -= c.entries[xid].bytes
		delete(c.entries, xid)
	}
}
