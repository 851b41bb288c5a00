package sync

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
)

const (
	hashBits = 64
	// sumModulus keeps sums of hashes inside a bigint. As it divides 2^64, they may overflow in Go.
	sumModulus = 1 << 62
	// A scan goes in parts, to show progress and to rest. A part is at least this
	// many pages and, unless throttled, there are at most maxScanParts.
	scanPartPages = 2048
	maxScanParts  = 16
	restFactor    = 3
)

// comparand is a table as all nodes hash it. Values are hashed as text, with
// the columns in name order, so neither a server's version nor a collation nor
// the order of columns matters.
type comparand struct {
	oid      uint32 // on the local node
	name     ident.Table
	columns  []string
	key      []string // empty in a bag
	counters bool
	// scaled are the numeric counters. Their author may hold 0 where a sum gave 0.00.
	scaled []string
	// leadType is the type of the key's first column if that is built in: then
	// it is safe to cast to, and the key's index can find single rows.
	leadType string
}

func (c comparand) isBag() bool { return len(c.key) == 0 }

// addsUp means that a change builds on what is there, where else it replaces the row whole.
func (c comparand) addsUp() bool { return c.counters || c.isBag() }

// keyColumns identify a row: in a bag, all of them do.
func (c comparand) keyColumns() []string {
	if c.isBag() {
		return c.columns
	}
	return c.key
}

func columnList(columns []string) string {
	quoted := make([]string, len(columns))
	for i, column := range columns {
		quoted[i] = "t." + ident.Quote(column)
	}
	return strings.Join(quoted, ", ")
}

func hashOf(columns []string) string { return hashOfValues(columnList(columns)) }

// hashOfValues goes through a row's text, which calls no cast that a user could define.
func hashOfValues(list string) string {
	return fmt.Sprintf(`hashtextextended(ROW(%s)::text COLLATE "C", 0)`, list)
}

func (c comparand) contentHash() string {
	values := make([]string, len(c.columns))
	for i, column := range c.columns {
		if values[i] = columnList([]string{column}); slices.Contains(c.scaled, column) {
			values[i] = "trim_scale(" + values[i] + ")"
		}
	}
	return hashOfValues(strings.Join(values, ", "))
}

// keyRange is all rows whose key's hash starts with a prefix. At hashBits it is one key.
type keyRange struct {
	prefix int64
	lead   string // the key's first column, once it is one key
}

// digest sums up one node's rows in one keyRange.
type digest struct {
	rows, sum int64
	// writers changes whenever a row is written, even with the same values.
	writers int64
	lead    string
}

func (d digest) sameRows(other digest) bool { return d.rows == other.rows && d.sum == other.sum }

// scan asks for the digests at bits, within some ranges at the fewer parentBits.
type scan struct {
	table            comparand
	parents          []keyRange
	parentBits, bits int
	throttle         bool
	progress         func(percent int)
}

// filter selects the parents' rows, given the expression for a key's hash.
func (s scan) filter(keyHash string, args *arguments) string {
	if s.parentBits == 0 {
		return "true"
	}
	prefixes := make([]string, len(s.parents))
	for i, parent := range s.parents {
		prefixes[i] = fmt.Sprint(parent.prefix)
	}
	return fmt.Sprintf("%s >> %d = ANY (%s::bigint[])", keyHash, hashBits-s.parentBits, args.add(prefixes...))
}

func (s scan) byIndex() bool { return s.parentBits == hashBits && s.table.leadType != "" }

// indexFilter narrows a search for single keys to what the key's index finds.
func (s scan) indexFilter(args *arguments) string {
	if !s.byIndex() {
		return "true"
	}
	leads := make([]string, len(s.parents))
	for i, parent := range s.parents {
		leads[i] = parent.lead
	}
	return fmt.Sprintf("%s = ANY (%s::%s[])", columnList(s.table.key[:1]), args.add(leads...), s.table.leadType)
}

// query covers the pages from first up to end.
func (s scan) query(first, end int64, args *arguments) string {
	t := s.table
	where := fmt.Sprintf("t.ctid >= '(%d,0)' AND t.ctid < '(%d,0)'", first, end)
	if s.byIndex() {
		where = s.indexFilter(args)
	}
	writers, lead := "0", "''"
	if s.bits == hashBits {
		writers = "t.xmin::text::bigint"
		if t.leadType != "" {
			lead = "concat(" + columnList(t.key[:1]) + ")"
		}
	}
	rows := fmt.Sprintf("SELECT %s AS key, %s AS content, %s AS writer, %s AS lead FROM ONLY %s t WHERE %s",
		hashOf(t.keyColumns()), t.contentHash(), writers, lead, t.name.SQL(), where)
	if t.isBag() { // OFFSET has each row hashed once
		rows = fmt.Sprintf("SELECT key, key AS content, writer, lead FROM (%s OFFSET 0) once", rows)
	}
	return fmt.Sprintf(`SELECT key >> %d, count(*), (sum(content) %% %d)::bigint, sum(writer)::bigint, min(lead COLLATE "C")
		FROM (%s) r WHERE %s GROUP BY 1`, hashBits-s.bits, sumModulus, rows, s.filter("key", args))
}

// run reads one node, in one snapshot.
func (s scan) run(ctx context.Context, conn *pgx.Conn) (map[int64]digest, error) {
	digests := map[int64]digest{}
	return digests, inSnapshot(ctx, conn, s.table.name, func(read snapshot) error {
		var pages int64
		if err := read.tx.QueryRow(ctx, `SELECT pg_relation_size($1::text::regclass) / current_setting('block_size')::int`, s.table.name.SQL()).Scan(&pages); err != nil {
			return err
		}
		step := s.partPages(pages)
		for first := int64(0); first < pages; first += step {
			began := time.Now()
			var args arguments
			query := s.query(first, min(first+step, pages), &args)
			if err := addDigests(ctx, read, digests, query, args); err != nil {
				return err
			}
			if s.progress != nil {
				s.progress(int(100 * min(first+step, pages) / pages))
			}
			if s.throttle {
				if err := pause(ctx, restFactor*time.Since(began)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (s scan) partPages(pages int64) int64 {
	switch {
	case s.byIndex():
		return pages
	case s.throttle:
		return scanPartPages
	}
	return max(scanPartPages, pages/maxScanParts+1)
}

func addDigests(ctx context.Context, read snapshot, digests map[int64]digest, query string, args arguments) error {
	var prefix int64
	var part digest
	return read.each(ctx, query, args, []any{&prefix, &part.rows, &part.sum, &part.writers, &part.lead}, func() error {
		d := digests[prefix]
		digests[prefix] = digest{d.rows + part.rows, (d.sum + part.sum) & (sumModulus - 1), d.writers + part.writers, part.lead}
		return nil
	})
}
