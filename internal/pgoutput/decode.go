package pgoutput

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/problem"
)

// partBytes is the size at which a transaction is handed on in parts.
const partBytes = 4 << 20

// Values and changes are cut from slabs, to allocate seldom.
const (
	slabBytes   = 256 << 10
	slabValues  = 8 << 10
	slabChanges = 1 << 10
	// A slab keeps all rows alive that it has pointed to, so it is left once they hold slabReach.
	slabReach = 2 << 20

	valueOverhead  = 24
	changeOverhead = 64
)

var errMalformed = errors.New("the peer sent a malformed pgoutput message")

// decoder turns version 1 of the pgoutput protocol into transactions. It leaves
// out those with an origin, which the peer only applied.
type decoder struct {
	relations map[uint32]*change.Relation
	txn       *change.Txn // nil between transactions
	echo      bool

	bytes   []byte
	values  [][]byte
	changes []change.Change // of txn, with room to spare
	reach   int             // bytes that were cut since the last two were left
}

// cursor reads one message. Past its end it yields zeros and notes the failure.
type cursor struct {
	rest   []byte
	failed bool
}

func (c *cursor) take(n int) []byte {
	if n < 0 || n > len(c.rest) {
		c.failed = true
		return make([]byte, 8)
	}
	taken := c.rest[:n:n]
	c.rest = c.rest[n:]
	return taken
}

func (c *cursor) uint8() byte    { return c.take(1)[0] }
func (c *cursor) uint16() uint16 { return binary.BigEndian.Uint16(c.take(2)) }
func (c *cursor) uint32() uint32 { return binary.BigEndian.Uint32(c.take(4)) }
func (c *cursor) uint64() uint64 { return binary.BigEndian.Uint64(c.take(8)) }

func (c *cursor) name() string {
	text := string(c.take(bytes.IndexByte(c.rest, 0)))
	c.take(1)
	return text
}

// decode takes one message, which it does not keep, and returns a transaction
// or a part of one when that is complete.
func (d *decoder) decode(message []byte) (done *change.Txn, err error) {
	c := &cursor{rest: message}
	switch tag := c.uint8(); {
	case tag == 'R':
		d.relation(c)
	case tag == 'Y': // a type's name, which text needs no more than its OID
	case tag == 'B' && d.txn == nil:
		d.txn = &change.Txn{Commit: ident.LSN(c.uint64()), CommittedAt: ident.Timestamp(c.uint64()), XID: c.uint32()} //nolint:gosec // signed on the wire
		d.echo = false
	case d.txn == nil:
		c.failed = true
	case tag == 'O':
		d.echo = true
	case tag == 'C':
		c.take(1 + 8)
		d.txn.End = ident.LSN(c.uint64())
		if done, d.txn = d.cut(), nil; d.echo {
			done = nil
		}
	case d.echo:
	case tag == 'T':
		d.truncate(c)
	default:
		if err = d.row(change.Op(tag), c); d.txn.Size >= partBytes {
			done = d.cut()
			d.changes = make([]change.Change, 0, len(done.Changes)+slabChanges)
			d.txn = &change.Txn{Commit: done.Commit, CommittedAt: done.CommittedAt, XID: done.XID, Part: done.Part + 1}
		}
	}
	if c.failed {
		return nil, errMalformed
	}
	return done, err
}

func (d *decoder) cut() *change.Txn {
	n := len(d.changes)
	d.txn.Changes, d.changes = d.changes[:n:n], d.changes[n:]
	if d.reach += d.txn.Size; d.reach >= slabReach {
		d.changes, d.values, d.reach = nil, nil, 0
	}
	return d.txn
}

func (d *decoder) add(c change.Change, size int) {
	if len(d.changes) == cap(d.changes) {
		d.changes = append(make([]change.Change, 0, max(slabChanges, 4*len(d.changes))), d.changes...)
	}
	d.changes = append(d.changes, c)
	d.txn.Size += size + changeOverhead + valueOverhead*(len(c.Old)+len(c.New))
}

func (d *decoder) relation(c *cursor) {
	id := c.uint32()
	r := &change.Relation{Table: ident.Table{Schema: c.name(), Name: c.name()}}
	c.uint8()
	for n := c.uint16(); n > 0 && !c.failed; n-- {
		c.uint8()
		r.Columns = append(r.Columns, c.name())
		c.take(4 + 4)
	}
	if d.relations == nil {
		d.relations = map[uint32]*change.Relation{}
	}
	d.relations[id] = r
}

func (d *decoder) truncate(c *cursor) {
	n := c.uint32()
	c.uint8() // each table that CASCADE reached is listed, and sequences are each node's own
	for ; n > 0 && !c.failed; n-- {
		r := d.relations[c.uint32()]
		c.failed = c.failed || r == nil
		d.add(change.Change{Op: change.Truncate, Relation: r}, 0)
	}
}

func (d *decoder) row(op change.Op, c *cursor) error {
	next := change.Change{Op: op, Relation: d.relations[c.uint32()]}
	if next.Relation == nil || op != change.Insert && op != change.Update && op != change.Delete {
		return errMalformed
	}
	size := len(c.rest)
	if size > cap(d.bytes)-len(d.bytes) {
		d.bytes = make([]byte, 0, max(slabBytes, size))
	}
	d.bytes = append(d.bytes, c.rest...)
	c.rest = d.bytes[len(d.bytes)-size:]

	if op != change.Insert {
		if c.uint8() != 'O' {
			return &problem.Problem{
				What: fmt.Sprintf("the peer changed table %s while its replica identity was not FULL", next.Relation.Table),
				Why:  "without the whole old row the change cannot be judged",
				Fix:  fmt.Sprintf("on the peer, ALTER TABLE %s REPLICA IDENTITY FULL; then make this node leave and join again", next.Relation.Table),
			}
		}
		next.Old = d.tuple(c, next.Relation, nil)
	}
	if op != change.Delete {
		c.failed = c.uint8() != 'N' || c.failed
		next.New = d.tuple(c, next.Relation, next.Old)
	}
	d.add(next, size)
	return nil
}

func (d *decoder) tuple(c *cursor, r *change.Relation, old change.Row) change.Row {
	n := len(r.Columns)
	c.failed = int(c.uint16()) != n || c.failed
	if len(d.values) <= n {
		d.values = make([][]byte, max(slabValues, n))
	}
	row := d.values[:n:n]
	d.values = d.values[n:]
	for i := range row {
		switch kind := c.uint8(); {
		case kind == 't':
			row[i] = c.take(int(c.uint32()))
		case kind == 'u' && old != nil: // an unchanged TOAST value comes only in the old row
			row[i] = old[i]
		case kind != 'n':
			c.failed = true
			return row
		}
	}
	return row
}
