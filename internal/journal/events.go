package journal

import (
	"encoding/binary"
	"errors"

	"github.com/klauspost/compress/s2"

	"pgmm/internal/change"
	"pgmm/internal/ident"
)

// Events are the format byte and an S2 block of records. Numbers are uvarints,
// and a text is its length and bytes.
//
//	'B' xid time commit end part        starts a transaction, or a part of one
//	'R' schema name count column...     defines the next relation number
//	op verdict relation [old] [new]     a change, with a value for each column
//
// A value is 0 for NULL, 1 for the same as in old, else its length + 2 and its bytes.
const (
	tagBegin    = 'B'
	tagRelation = 'R'

	valueNull = 0
	valueSame = 1
	valueText = 2
)

var errCorrupt = errors.New("a journal entry is corrupt")

// Encoder encodes events, reusing its memory.
type Encoder struct {
	raw, packed []byte
	// verdicts has the place in raw of each change's verdict.
	verdicts []int
	// judged means that the last events had a verdict besides Applied, as the next then likely have.
	judged bool
}

const (
	// backgroundBytes is the size of events from which a goroutine pays.
	backgroundBytes = 64 << 10
	// keptBytes keeps one huge row from setting the encoder's size for good.
	keptBytes = 16 << 20
)

// Encode returns the stored form of transactions, valid until the next call, or
// nil if there are none.
func (e *Encoder) Encode(txns []*change.Txn) []byte {
	e.layOut(txns)
	return e.complete(txns, nil)
}

// Start encodes transactions while they are applied: only their verdicts may
// change meanwhile. Call finish, which returns what Encode would, before any other use of e.
func (e *Encoder) Start(txns []*change.Txn) (finish func() []byte) {
	if change.SizeOf(txns) < backgroundBytes {
		return func() []byte { return e.Encode(txns) }
	}
	draft := make(chan []byte, 1)
	go func() {
		defer close(draft)
		if e.layOut(txns); !e.judged {
			draft <- e.pack()
		}
	}()
	return func() []byte { return e.complete(txns, <-draft) }
}

// layOut writes the records as if every verdict were Applied.
func (e *Encoder) layOut(txns []*change.Txn) {
	b, verdicts, relations := e.raw[:0], e.verdicts[:0], map[*change.Relation]uint64{}
	for _, txn := range txns {
		b = append(b, tagBegin)
		for _, n := range [...]uint64{uint64(txn.XID), uint64(txn.CommittedAt), uint64(txn.Commit), uint64(txn.End), uint64(txn.Part)} { //nolint:gosec // read back as signed
			b = binary.AppendUvarint(b, n)
		}
		for i := range txn.Changes {
			c := &txn.Changes[i]
			number, known := relations[c.Relation]
			if !known {
				number = uint64(len(relations))
				relations[c.Relation] = number
				b = appendRelation(b, c.Relation)
			}
			verdicts = append(verdicts, len(b)+1)
			b = binary.AppendUvarint(append(b, byte(c.Op), byte(change.Applied)), number)
			b = appendRow(appendRow(b, c.Old, nil), c.New, c.Old)
		}
	}
	e.raw, e.verdicts = b, verdicts
}

// complete fills in the verdicts. A draft that was packed without them serves if there are none.
func (e *Encoder) complete(txns []*change.Txn, draft []byte) []byte {
	if len(txns) == 0 {
		return nil
	}
	e.judged = false
	places := e.verdicts
	for _, txn := range txns {
		for i := range txn.Changes {
			if verdict := txn.Changes[i].Verdict; verdict != change.Applied {
				e.raw[places[i]], e.judged = byte(verdict), true
			}
		}
		places = places[len(txn.Changes):]
	}
	if e.judged || draft == nil {
		draft = e.pack()
	}
	if len(e.raw) > keptBytes {
		*e = Encoder{}
	}
	return draft
}

func (e *Encoder) pack() []byte {
	if need := 1 + s2.MaxEncodedLen(len(e.raw)); len(e.packed) < need {
		e.packed = make([]byte, need+need/4)
	}
	e.packed[0] = format
	return e.packed[:1+len(s2.Encode(e.packed[1:], e.raw))]
}

func appendRelation(b []byte, r *change.Relation) []byte {
	b = appendText(appendText(append(b, tagRelation), r.Table.Schema), r.Table.Name)
	b = binary.AppendUvarint(b, uint64(len(r.Columns)))
	for _, column := range r.Columns {
		b = appendText(b, column)
	}
	return b
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

func appendRow(b []byte, row, old change.Row) []byte {
	for i, value := range row {
		switch {
		case value == nil:
			b = append(b, valueNull)
		case old != nil && change.SameValue(value, old[i]):
			b = append(b, valueSame)
		default:
			b = append(binary.AppendUvarint(b, uint64(len(value))+valueText), value...)
		}
	}
	return b
}

// DecodeEvents is the inverse of Encode.
func DecodeEvents(stored []byte) ([]*change.Txn, error) {
	packed, err := payload(stored)
	if err != nil {
		return nil, err
	}
	raw, err := s2.Decode(nil, packed)
	if err != nil {
		return nil, errCorrupt
	}
	return decodeRecords(raw)
}

func decodeRecords(raw []byte) ([]*change.Txn, error) {
	d := eventDecoder{rest: raw}
	for len(d.rest) > 0 && !d.failed {
		switch tag := d.take(1)[0]; tag {
		case tagBegin:
			d.txns = append(d.txns, &change.Txn{ //nolint:gosec // written from these types
				XID: uint32(d.number()), CommittedAt: ident.Timestamp(d.number()),
				Commit: ident.LSN(d.number()), End: ident.LSN(d.number()), Part: int(d.number()),
			})
		case tagRelation:
			r := &change.Relation{Table: ident.Table{Schema: d.text(), Name: d.text()}}
			for n := d.number(); n > 0 && !d.failed; n-- {
				r.Columns = append(r.Columns, d.text())
			}
			d.relations = append(d.relations, r)
		default:
			d.change(change.Op(tag))
		}
	}
	if d.failed {
		return nil, errCorrupt
	}
	return d.txns, nil
}

type eventDecoder struct {
	rest      []byte
	failed    bool
	relations []*change.Relation
	txns      []*change.Txn
}

func (d *eventDecoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.failed = true
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *eventDecoder) take(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.failed = true
		return []byte{0}
	}
	taken := d.rest[:n:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *eventDecoder) text() string { return string(d.take(d.number())) }

func (d *eventDecoder) change(op change.Op) {
	before := len(d.rest)
	c := change.Change{Op: op, Verdict: change.Verdict(d.take(1)[0])}
	number := d.number()
	hasOld, hasNew := op == change.Update || op == change.Delete, op == change.Update || op == change.Insert
	if len(d.txns) == 0 || number >= uint64(len(d.relations)) || !hasOld && !hasNew && op != change.Truncate {
		d.failed = true
		return
	}
	c.Relation = d.relations[number]
	if hasOld {
		c.Old = d.row(len(c.Relation.Columns), nil)
	}
	if hasNew {
		c.New = d.row(len(c.Relation.Columns), c.Old)
	}
	txn := d.txns[len(d.txns)-1]
	txn.Changes = append(txn.Changes, c)
	txn.Size += before - len(d.rest)
}

func (d *eventDecoder) row(width int, old change.Row) change.Row {
	row := make(change.Row, width)
	for i := range row {
		switch n := d.number(); {
		case n >= valueText:
			row[i] = d.take(n - valueText)
		case n == valueSame && old != nil:
			row[i] = old[i]
		case n == valueSame:
			d.failed = true
		}
	}
	return row
}
