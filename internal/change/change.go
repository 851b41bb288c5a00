// Package change holds what a link carries: transactions, their changes and rows.
package change

import "pgmm/internal/ident"

// Op is the kind of a change. Its values are stored in the journal.
type Op byte

// The kinds of change.
const (
	Insert   Op = 'I'
	Update   Op = 'U'
	Delete   Op = 'D'
	Truncate Op = 'T'
)

func (o Op) String() string {
	return map[Op]string{Insert: "insert", Update: "update", Delete: "delete", Truncate: "truncate"}[o]
}

// Verdict is what became of a change here. Its values are stored in the journal.
type Verdict byte

// The verdicts.
const (
	Applied Verdict = iota // without a conflict
	Won                    // over a row or delete that its author had not seen
	Lost                   // to a greater version
	Evicted                // its row clashed with a greater one on another constraint
	Missed                 // in a table without a key, it found no equal row
	LeftOut                // a copy holds it already, or its table is excluded
	Skipped                // set aside by an operator
)

func (v Verdict) String() string {
	return map[Verdict]string{
		Applied: "applied", Won: "won", Lost: "lost", Evicted: "evicted",
		Missed: "missed", LeftOut: "left out", Skipped: "skipped",
	}[v]
}

// Relation is a table as its author had it. It never changes once made.
type Relation struct {
	Table   ident.Table
	Columns []string
}

// Change is one row's change, or one table's truncation.
type Change struct {
	Op       Op
	Verdict  Verdict
	Relation *Relation
	Old, New Row
}

// Txn is a committed transaction or, when that is large, one part of it.
type Txn struct {
	XID         uint32
	CommittedAt ident.Timestamp
	// Commit is where its commit record starts, and End where it ends. Only the
	// last part has an End. A Txn with nothing else just moves the position on.
	Commit, End ident.LSN
	// Part counts from 0.
	Part    int
	Changes []Change
	// Size is about how many bytes of memory it holds.
	Size int
}

// Whole reports whether this is all of its transaction.
func (t *Txn) Whole() bool { return t.Part == 0 && t.End != 0 }

// SizeOf adds up the sizes of transactions.
func SizeOf(txns []*Txn) (size int) {
	for _, txn := range txns {
		size += txn.Size
	}
	return size
}
