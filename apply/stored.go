package apply

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
)

// stored is a row as the table has it.
type stored struct {
	place   []byte // its ctid
	xmin    uint32
	stamp   conflict.Stamp
	row     change.Row
	version conflict.Version // set by date
	// journaled means that the version is from the journal.
	journaled bool
}

// storedResults is the number of result columns that storedSQL has.
const storedResults = 4

// storedSQL selects the given columns of a row t, for parseStored.
func storedSQL(t *catalog.Table, columns []int) string {
	return "t.ctid::pg_catalog.text AS place, t.xmin::pg_catalog.text AS xid, " +
		"pg_catalog.pg_xact_commit_timestamp_origin(t.xmin)::pg_catalog.text AS stamp, " + rowText(t, columns) + " AS row_text"
}

func parseStored(t *catalog.Table, columns []int, values [][]byte) (*stored, error) {
	s := &stored{place: append([]byte(nil), values[0]...)}
	xmin, err := strconv.ParseUint(string(values[1]), 10, 32)
	if err != nil {
		return nil, err
	}
	s.xmin = uint32(xmin)
	if s.stamp, err = parseStamp(values[2]); err != nil {
		return nil, err
	}
	s.row, err = change.ParseLiteral(values[3], columns, len(t.Columns))
	return s, err
}

func parseStamp(text []byte) (conflict.Stamp, error) {
	fields, err := change.ParseLiteral(text, []int{0, 1}, 2)
	if err != nil || fields[0] == nil {
		return conflict.Stamp{}, err
	}
	at, err := time.Parse("2006-01-02 15:04:05.999999-07", string(fields[0]))
	if err != nil {
		return conflict.Stamp{}, err
	}
	origin, err := strconv.ParseUint(string(fields[1]), 10, 32)
	return conflict.Stamp{At: ident.TimestampOf(at), Origin: conflict.OriginID(origin)}, err
}

// date sets the version of each row.
func (r *Reader) date(ctx context.Context, t *catalog.Table, rows []*stored, twins *journal.Twins) error {
	if len(rows) == 0 {
		return nil
	}
	v, err := r.currentView(ctx)
	if err != nil {
		return err
	}
	var lookups []*journal.Lookup
	var asked []*stored
	var key []byte
	for _, s := range rows {
		var exact bool
		s.version, exact = v.remap.Version(s.stamp)
		xid := v.recent.Near(s.xmin)
		if exact && (s.stamp.At != 0 || xid != r.own) {
			continue
		}
		lookup := &journal.Lookup{XID: xid, Row: rowID(t, s.row, &key), Earlier: earlierIDs(t, s.row, &key)}
		lookups, asked = append(lookups, lookup), append(asked, s)
	}
	if err := r.cache.Resolve(ctx, r.conn, r.own, lookups); err != nil {
		return fmt.Errorf("read versions from the journal: %w", err)
	}
	for i, l := range lookups {
		if len(l.Versions) == 0 {
			continue
		}
		if asked[i].version, asked[i].journaled = l.Versions[0], true; t.KeyKind == catalog.NoKey {
			asked[i].version = twins.Next(l)
		}
	}
	return nil
}

// earlierIDs returns what named a row without a key before each added column.
func earlierIDs(t *catalog.Table, row change.Row, scratch *[]byte) (ids []journal.RowID) {
	if t.KeyKind != catalog.NoKey {
		return nil
	}
	for _, key := range earlierKeys(t) {
		*scratch = row.AppendLiteral((*scratch)[:0], key)
		ids = append(ids, journal.IDOf(t.OID, *scratch))
	}
	return ids
}

// earlierKeys returns the Key that a table without a key had before each added column, the latest first.
func earlierKeys(t *catalog.Table) (keys [][]int) {
	for last := len(t.Columns) - 1; last >= 0 && t.Columns[last].Added; last-- {
		keys = append(keys, slices.DeleteFunc(slices.Clone(t.Key), func(c int) bool { return c >= last }))
	}
	return keys
}

// Pages is a range of a table's pages. A To of 0 is the table's end.
type Pages struct{ From, To uint32 }

// scanBytes is about how much of a table one step of a scan reads.
const scanBytes = 2 << 20

// scan passes on, in steps and with their versions, the given columns of the
// rows in some pages. Unless since is 0, it leaves out those stamped before it.
func (r *Reader) scan(ctx context.Context, t *catalog.Table, pages Pages, columns []int, since ident.Timestamp, each func([]*stored) error) error {
	return r.scanWith(ctx, new(journal.Twins), t, pages, columns, since, each)
}

// scanWith is scan for pages that share twins with others.
func (r *Reader) scanWith(ctx context.Context, twins *journal.Twins, t *catalog.Table, pages Pages, columns []int, since ident.Timestamp, each func([]*stored) error) error {
	var end, step int64
	if err := r.conn.QueryRow(ctx, `
		SELECT pages, greatest(1, pages * $2 / greatest(1, pg_table_size($1::oid)))
		FROM (SELECT pg_relation_size($1::oid) / current_setting('block_size')::bigint) size(pages)`, t.OID, scanBytes).Scan(&end, &step); err != nil {
		return err
	}
	if pages.To != 0 {
		end = min(end, int64(pages.To))
	}
	for from := int64(pages.From); from < end; from += step {
		p := r.newParams(0)
		sql := fmt.Sprintf("SELECT %s FROM ONLY %s t WHERE t.ctid >= %s AND t.ctid < %s", storedSQL(t, columns), t.Name.SQL(),
			p.scalar(fmt.Sprintf("(%d,0)", from), "tid"), p.scalar(fmt.Sprintf("(%d,0)", min(from+step, end)), "tid"))
		if since != 0 {
			sql += " AND pg_catalog.pg_xact_commit_timestamp(t.xmin) >= " + p.scalar(since, "timestamptz")
		}
		rows, err := r.readStored(ctx, t, columns, sql, p)
		if err == nil {
			err = r.date(ctx, t, rows, twins)
		}
		if err == nil && len(rows) > 0 {
			err = each(rows)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) readStored(ctx context.Context, t *catalog.Table, columns []int, sql string, p *params) (rows []*stored, err error) {
	err = r.run(ctx, t, statement{sql, storedResults}, p, func(values [][]byte) error {
		s, err := parseStored(t, columns, values)
		rows = append(rows, s)
		return err
	})
	return rows, err
}

// readMatches runs a statement that returns s.i and then a stored row of all columns.
func (r *Reader) readMatches(ctx context.Context, t *catalog.Table, sql string, p *params, each func(i int, row *stored)) error {
	return r.run(ctx, t, statement{sql, 1 + storedResults}, p, func(values [][]byte) error {
		i, err := rowNumber(values[0], p)
		if err != nil {
			return err
		}
		s, err := parseStored(t, t.All, values[1:])
		if err == nil {
			each(i, s)
		}
		return err
	})
}

func rowNumber(text []byte, p *params) (int, error) {
	i, err := strconv.Atoi(string(text))
	if err != nil || i < 0 || i >= p.rows {
		return 0, fmt.Errorf("a statement returned the row number %q, of %d rows", text, p.rows)
	}
	return i, nil
}
