package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
)

// table is what a session remembers about a table.
type table struct {
	*catalog.Table
	fingerprint string
	columnType  uint32 // the session's
	// desk is the draft's in its copy of a table, and else one that is never reset.
	desk *desk
	// cautiousUntil is set after an insert met a row, as more are likely to.
	cautiousUntil time.Time
	// quietFrom is when guarded statements may be expected to write all their keys: after
	// a large one has, and none has left a key for a while. Until then it is zero, or ahead.
	quietFrom time.Time

	// sources has, for each column, its index in relation, or -1. It is nil
	// where the two are alike.
	relation *change.Relation
	sources  []int
}

// foldsUnasked reports whether the server is not needed to fold the table's steps by key.
func (t *table) foldsUnasked() bool { return t.KeyKind == catalog.ExactKey && !t.KeyDeferrable }

func (t *table) quiet() bool { return !t.quietFrom.IsZero() && !time.Now().Before(t.quietFrom) }

// knownTables may be read while a transaction adds to them.
type knownTables struct {
	mu     sync.Mutex
	byName map[ident.Table]*table
}

func (k *knownTables) get(name ident.Table) *table {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.byName[name]
}

func (k *knownTables) put(name ident.Table, t *table) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.byName == nil {
		k.byName = map[ident.Table]*table{}
	}
	k.byName[name] = t
}

func (k *knownTables) forget(name ident.Table) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.byName, name)
}

// opened is a table in one transaction.
type opened struct {
	*table   // nil until it is opened, and for an excluded one
	name     ident.Table
	ready    bool
	inCut    func(*change.Txn) bool
	incoming []incoming
	// drafted takes the place of incoming.
	drafted *tableWrite
	// staged means that rows of it wait in mm.staged.
	staged bool
}

// tableError says which table an error is about.
type tableError struct {
	table ident.Table
	err   error
}

func (e *tableError) Error() string { return fmt.Sprintf("table %s: %v", e.table, e.err) }
func (e *tableError) Unwrap() error { return e.err }

func inTable(name ident.Table, err error) error {
	if named := (*tableError)(nil); err == nil || errors.As(err, &named) {
		return err
	}
	return &tableError{name, err}
}

func (tx *Tx) named(name ident.Table) *opened {
	o := tx.opened[name]
	if o == nil {
		o = &opened{name: name}
		tx.opened[name] = o
	}
	return o
}

// openSQL adds to each fingerprint what can change a description without touching its table:
// any replicated DDL, as on a function that an index calls, and casts, which local DDL may make.
const openSQL = `
	SELECT concat_ws(' ', fingerprint, (SELECT epoch FROM mm.epoch), ARRAY(SELECT xmin FROM pg_cast WHERE oid >= 16384 ORDER BY oid)), excluded, cut
	FROM mm_private.open_tables($1, $2)`

// open locks tables against other workers and against DDL, and brings what we
// know of them up to date.
func (tx *Tx) open(ctx context.Context, tables ...*opened) error {
	if c := tx.effort.crowd; len(c.early)+len(c.contested) > 0 {
		tx.effort.crowd = crowd{}
		return tx.openPast(ctx, c, tables)
	}
	tables = slices.DeleteFunc(slices.Clone(tables), func(o *opened) bool { return o.ready })
	if len(tables) == 0 {
		return nil
	}
	names := make([]string, len(tables))
	for i, o := range tables {
		names[i] = o.name.SQL()
	}
	type state struct {
		Fingerprint   string
		Excluded, Cut bool
	}
	rows, _ := tx.conn.Query(ctx, openSQL, names, tx.effort.lockWait().Milliseconds())
	states, err := pgx.CollectRows(rows, pgx.RowToStructByPos[state])
	if err != nil {
		return inTable(tables[0].name, &openError{mapped(tables, func(o *opened) ident.Table { return o.name }), err})
	}
	tx.view = nil // until now these tables could be written under an origin that it lacks
	var stale []ident.Table
	var fingerprints []string
	for i, o := range tables {
		// Rows are evicted by expressions in the description, whose names local DDL may have given to other functions.
		if t := tx.tables.get(o.name); !states[i].Excluded && (t == nil || t.fingerprint != states[i].Fingerprint || tx.seeksClashes(t)) {
			stale, fingerprints = append(stale, o.name), append(fingerprints, states[i].Fingerprint)
		}
	}
	if err := tx.describe(ctx, stale, fingerprints); err != nil {
		return err
	}
	for i, o := range tables {
		if o.ready, o.table, o.inCut = true, nil, nil; states[i].Excluded {
			continue
		}
		if o.table, err = tx.described(ctx, o.name); err != nil {
			return inTable(o.name, err)
		}
		if states[i].Cut && tx.author != 0 {
			if o.inCut, err = journal.ReadCut(ctx, tx.conn, o.OID, tx.author); err != nil {
				return err
			}
		}
	}
	return nil
}

// closeTables is for a transaction that is about to change the catalog. A fingerprint tells
// only which transactions wrote a table's entries, and so would miss a second change by this one.
func (tx *Tx) closeTables() {
	for name := range tx.opened {
		tx.tables.forget(name)
	}
	clear(tx.opened)
}

// describe reads what the session knows of tables afresh, given their fingerprints.
func (tx *Tx) describe(ctx context.Context, names []ident.Table, fingerprints []string) error {
	loaded, err := catalog.LoadAll(ctx, tx.conn, names)
	if errors.Is(err, catalog.ErrNoTable) {
		err = errors.New("it does not exist on this node")
	}
	if err != nil {
		return inTable(names[min(len(loaded), len(names)-1)], err)
	}
	for i, t := range loaded {
		tx.tables.put(t.Name, &table{Table: t, fingerprint: fingerprints[i], columnType: tx.columnType, desk: &desk{}})
	}
	return nil
}

// described returns a known table, ready for statements.
func (tx *Tx) described(ctx context.Context, name ident.Table) (*table, error) {
	t := tx.tables.get(name)
	if t.Direct {
		return t, nil
	}
	_, err := tx.conn.Exec(ctx, `SELECT mm_private.runner($1)`, t.Owner)
	return t, err
}

// openOne opens a table that has to be there.
func (tx *Tx) openOne(ctx context.Context, name ident.Table) (*table, error) {
	o := tx.named(name)
	if err := tx.open(ctx, o); err != nil {
		return nil, err
	}
	if o.table == nil {
		return nil, inTable(name, errors.New("it is excluded from replication"))
	}
	return o.table, nil
}

// expect prepares reshape for rows of a relation. With keyOnly it may lack all
// but the key.
func (t *table) expect(relation *change.Relation, keyOnly bool) error {
	if relation == t.relation {
		return nil
	}
	sources, alike := make([]int, len(t.Columns)), len(t.Columns) == len(relation.Columns)
	for i, column := range t.Columns {
		sources[i] = i
		if i >= len(relation.Columns) || relation.Columns[i] != column.Name {
			sources[i], alike = slices.Index(relation.Columns, column.Name), false
		}
		if sources[i] < 0 && !column.Added && (!keyOnly || slices.Contains(t.Key, i)) {
			return fmt.Errorf("the change lacks column %s, which the table has on this node", ident.Quote(column.Name))
		}
	}
	for i, name := range relation.Columns {
		generated := slices.ContainsFunc(t.Generated, func(c catalog.Column) bool { return c.Name == name })
		if !alike && !generated && !slices.Contains(sources, i) {
			return fmt.Errorf("the change has column %s, which the table lacks on this node", ident.Quote(name))
		}
	}
	if t.relation, t.sources = relation, sources; alike {
		t.sources = nil
	}
	return nil
}

// expectWhole is expect for rows that are read as they are now, in which an added column has a value of its own.
func (t *table) expectWhole(columns []string) error {
	if !slices.Equal(slices.Sorted(slices.Values(columns)), slices.Sorted(slices.Values(t.ColumnNames()))) {
		return catalog.ErrOtherColumns
	}
	return t.expect(&change.Relation{Table: t.Name, Columns: columns}, false)
}

// stepOf returns the step of a change to the expected relation.
func (t *table) stepOf(c *change.Change, version conflict.Version, source conflict.Source) conflict.Step {
	return conflict.Step{Version: version, Source: source, Verdict: &c.Verdict, Old: t.reshape(c.Old), New: t.reshape(c.New)}
}

// reshape returns a row of the expected relation with the table's columns.
func (t *table) reshape(row change.Row) change.Row {
	if row == nil || t.sources == nil {
		return row
	}
	shaped := make(change.Row, len(t.sources))
	for i, source := range t.sources {
		if source >= 0 {
			shaped[i] = row[source]
		} else if missing := t.Columns[i].Missing; missing != nil {
			shaped[i] = append([]byte{}, *missing...)
		}
	}
	return shaped
}
