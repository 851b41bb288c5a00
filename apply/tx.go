package apply

import (
	"context"
	"fmt"
	"strconv"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/conflictlog"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
)

// Tx is a local transaction and its journal entry.
type Tx struct {
	*Session
	effort effort
	// began is the local server's clock at the start.
	began ident.Timestamp
	ended bool
	// lazy lets Commit return before the WAL is flushed.
	lazy bool
	// contended means that some row was not as the author had seen it.
	contended bool

	// author and source say whose transactions apply is given.
	author ident.NodeID
	source conflict.Source
	// uniform means that there is one, whose version is entry.Default.
	uniform bool
	// inParts means that it is large, and revised that it has logged a conflict.
	inParts, revised bool
	// afterDDL means that its rows so far were written for a step of DDL.
	afterDDL bool

	entry   journal.Part // the next part
	scratch []byte

	opened  map[ident.Table]*opened
	pending []*opened // in the order of their first change

	losses    []conflictlog.Entry
	evictions []eviction
}

// Begin starts a transaction that waits long for locks and checks for clashes.
func (s *Session) Begin(ctx context.Context) (*Tx, error) {
	return s.begin(ctx, effort{care: thorough, lockWaits: 10})
}

func (s *Session) begin(ctx context.Context, e effort) (*Tx, error) {
	tx := &Tx{Session: s, effort: e, opened: map[ident.Table]*opened{}}
	s.restore = fmt.Sprintf("SET LOCAL lock_timeout = %d;", e.lockWait().Milliseconds())
	results, err := s.conn.PgConn().Exec(ctx, `BEGIN; SET CONSTRAINTS ALL DEFERRED; `+s.restore+`
		SELECT pg_current_xact_id(), (extract(epoch FROM clock_timestamp() - '2000-01-01 00:00:00+00') * 1000000)::bigint`).ReadAll()
	if err != nil {
		tx.Rollback(ctx)
		return nil, err
	}
	values := results[len(results)-1].Rows[0]
	xid, err := strconv.ParseUint(string(values[0]), 10, 64)
	if err != nil {
		return nil, err
	}
	now, err := strconv.ParseInt(string(values[1]), 10, 64)
	s.versions.Reset()
	s.own, s.view, tx.began = journal.XID(xid), nil, ident.Timestamp(now)
	return tx, err
}

// Rollback ends the transaction unless it has ended. If it cannot, it closes
// the connection, to the same effect.
func (tx *Tx) Rollback(ctx context.Context) {
	if tx.ended {
		return
	}
	tx.ended, tx.own, tx.restore = true, 0, ""
	err := tx.conn.PgConn().Exec(ctx, "ROLLBACK").Close()
	if err == nil && tx.tainted {
		err = tx.scrub(ctx)
	}
	if err != nil {
		_ = tx.conn.Close(ctx)
	}
}

// Commit completes the journal entry and commits.
func (tx *Tx) Commit(ctx context.Context) error {
	if err := tx.sendConsequences(ctx); err != nil {
		return err
	}
	if tx.revised {
		if err := conflictlog.SendRevised(ctx, tx.conn, tx.began.Time()); err != nil {
			return err
		}
	}
	if tx.versions.Len() > 0 || tx.entry.Number == 0 && tx.entry.Last != 0 {
		if err := tx.appendPart(ctx, nil); err != nil {
			return err
		}
	}
	// The stamp is set in every commit, as an earlier one would linger.
	sql := fmt.Sprintf("SELECT pg_replication_origin_xact_setup('%s', '%s'); COMMIT", tx.entry.Position, max(tx.entry.Last, 1))
	if tx.lazy {
		sql = "SET LOCAL synchronous_commit = off;" + sql
	}
	results, err := tx.conn.PgConn().Exec(ctx, sql).ReadAll()
	if err != nil {
		return err
	}
	tx.ended, tx.own, tx.restore = true, 0, ""
	if tag := results[len(results)-1].CommandTag.String(); tag != "COMMIT" {
		return fmt.Errorf("the commit ended in %s", tag)
	}
	return nil
}

// cover widens the entry, and with it the stamp, to include a time.
func (tx *Tx) cover(at ident.Timestamp) {
	if tx.entry.First == 0 || at < tx.entry.First {
		tx.entry.First = at
	}
	tx.entry.Last = max(tx.entry.Last, at)
}

// record notes the exact version of a row that is being written.
func (tx *Tx) record(t *catalog.Table, row change.Row, version conflict.Version) {
	tx.recordAs(journal.RowID{}, t, row, version)
}

func (tx *Tx) recordKey(t *catalog.Table, k *keyed) {
	tx.recordAs(k.id, t, k.outcome.Row, k.outcome.Version)
}

// recordAs works out the row's id unless it is given.
func (tx *Tx) recordAs(id journal.RowID, t *catalog.Table, row change.Row, version conflict.Version) {
	if tx.uniform && version == tx.entry.Default {
		return
	}
	if tx.cover(version.At); id == (journal.RowID{}) {
		id = rowID(t, row, &tx.scratch)
	}
	tx.versions.Add(id, version)
}

func rowID(t *catalog.Table, row change.Row, scratch *[]byte) journal.RowID {
	*scratch = row.AppendLiteral((*scratch)[:0], t.Key)
	return journal.IDOf(t.OID, *scratch)
}

// appendPart writes encoded events, if any, and the versions recorded since the last part.
func (tx *Tx) appendPart(ctx context.Context, events []byte) error {
	tx.entry.Versions, tx.entry.Events = tx.versions.Take(), events
	tx.outgoing.Lend(tx.conn.PgConn(), len(tx.entry.Versions)+len(events))
	if err := journal.Append(ctx, tx.conn, tx.entry); err != nil {
		return fmt.Errorf("write the journal: %w", err)
	}
	tx.entry.Number++
	return nil
}

// date sets the versions of rows, also of those that this transaction wrote.
func (tx *Tx) date(ctx context.Context, t *catalog.Table, rows []*stored) error {
	for _, s := range rows {
		if s.xmin == uint32(tx.own) && (tx.versions.Len() > 0 || tx.entry.Number == 0) { //nolint:gosec // xmin is the low half
			if err := tx.appendPart(ctx, nil); err != nil {
				return err
			}
		}
	}
	return tx.Reader.date(ctx, t, rows, new(journal.Twins))
}

func (tx *Tx) logLoss(t *catalog.Table, loss conflict.Loss) {
	tx.losses = append(tx.losses, conflictlog.New(t, loss, tx.self, tx.began.Time()))
}

// sendConsequences stores the conflicts and evictions so far, and queues them for the peers.
func (tx *Tx) sendConsequences(ctx context.Context) error {
	record := conflictlog.Record
	if tx.inParts && len(tx.losses) > 0 {
		record, tx.revised = conflictlog.Revise, true
	}
	if err := record(ctx, tx.conn, tx.losses); err != nil {
		return err
	}
	if len(tx.evictions) > 0 {
		if _, err := tx.conn.Exec(ctx, `INSERT INTO mm.unsent (kind, payload) VALUES ($1, $2)`, kindEvictions, tx.evictions); err != nil {
			return err
		}
	}
	tx.losses, tx.evictions = nil, nil
	return nil
}
