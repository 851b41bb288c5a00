package apply

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
)

// tidyRows bounds the tombstones or misses that one transaction looks at.
const tidyRows = 10000

// The times behind which tombstones are swept for good, and misses given up.
const (
	ownPassedSQL  = `(SELECT passed_at FROM mm.heartbeats WHERE node_id = $1)`
	ownHorizonSQL = `(SELECT horizon FROM mm.heartbeats WHERE node_id = $1)`
	// A miss may be waiting for a row that was set aside.
	expiredSQL = `committed_at < ` + ownHorizonSQL + ` AND rel NOT IN (SELECT rel FROM ` + journal.SetAsideSQL + ` s)`
)

// tidyAfter finishes, after a heartbeat, the deletes that found no row. After a
// barrier it sweeps also those that are not yet due, as someone waits to see the outcome.
func (s *Session) tidyAfter(ctx context.Context, txns []*change.Txn) error {
	eager := hasMessage(txns, kindBarrier)
	if !eager && !hasMessage(txns, kindHeartbeat) {
		return nil
	}
	// Without MATERIALIZED, PostgreSQL 17 may read all tombstones to have them in order.
	rows, _ := s.conn.Query(ctx, `
		WITH unswept AS MATERIALIZED (SELECT rel FROM mm.tombstones WHERE unswept AND committed_at < CASE WHEN $2 THEN 'infinity' ELSE `+ownPassedSQL+` END)
		SELECT n.nspname, c.relname FROM (TABLE unswept UNION SELECT rel FROM mm.misses WHERE `+expiredSQL+`) due
		JOIN mm.tables t ON t.rel = due.rel JOIN pg_class c ON c.oid = due.rel JOIN pg_namespace n ON n.oid = c.relnamespace`, s.self, eager)
	names, err := pgx.CollectRows(rows, pgx.RowToStructByPos[ident.Table])
	for len(names) > 0 && err == nil {
		more := false
		err = s.attempt(ctx, effort{}, func(tx *Tx) error {
			tx.lazy = true
			t, err := tx.openOne(ctx, names[0])
			if err == nil && t.KeyKind == catalog.NoKey {
				more, err = tx.expireMisses(ctx, t)
			} else if err == nil {
				more, err = tx.sweep(ctx, t, eager)
			}
			return err
		})
		if isLockWait(err) {
			err, more = nil, false // the next heartbeat tries again
		}
		if !more {
			names = names[1:]
		}
	}
	return err
}

// sweptBefore returns the time before which a delete of one of the keys needs no
// sweep, provided that its row is sought after this call. A backlog lies before it.
func (tx *Tx) sweptBefore(ctx context.Context, keys []*keyed) (ident.Timestamp, error) {
	if !slices.ContainsFunc(keys, func(k *keyed) bool { return k.last().New == nil }) {
		return 0, nil
	}
	beats, err := journal.Heartbeats(ctx, tx.conn)
	return beats[tx.self].Passed, err
}

// sweep deletes the rows that lie under a tombstone. A remote delete cannot see
// a local insert that has taken its timestamp and is still committing; once this
// node's heartbeat has passed the tombstone, there can be no other.
func (tx *Tx) sweep(ctx context.Context, t *table, eager bool) (more bool, err error) {
	var steps []conflict.Step
	var key []byte
	var at time.Time
	var node ident.NodeID
	var final bool
	// IS TRUE keeps the planner from reading all of the table's tombstones.
	rows, _ := tx.conn.Query(ctx, `
		WITH due AS (
			SELECT ctid, key, committed_at, node_id, coalesce(committed_at < `+ownPassedSQL+`, false) AS final FROM mm.tombstones
			WHERE unswept AND (rel = $2) IS TRUE AND committed_at < CASE WHEN $3 THEN 'infinity' ELSE `+ownPassedSQL+` END
			ORDER BY committed_at LIMIT $4
		), swept AS (UPDATE mm.tombstones SET unswept = false WHERE ctid = ANY (ARRAY(SELECT ctid FROM due WHERE final)))
		SELECT key, committed_at, node_id, final FROM due ORDER BY committed_at`, tx.self, t.OID, eager, tidyRows)
	if _, err := pgx.ForEachRow(rows, []any{&key, &at, &node, &final}, func() error {
		// A key of another shape is from before a schema change, which nothing raced with.
		if row, err := change.ParseLiteral(key, t.Key, len(t.Columns)); err == nil {
			steps = append(steps, conflict.Step{Version: conflict.Version{At: ident.TimestampOf(at), Node: node}, Source: conflict.Buried, Old: row})
		}
		return nil
	}); err != nil {
		return false, err
	}
	return final && len(steps) == tidyRows, tx.writeKeyed(ctx, t, steps)
}

// expireMisses logs and forgets the misses whose row can no longer arrive.
func (tx *Tx) expireMisses(ctx context.Context, t *table) (more bool, err error) {
	var piles []*pile
	var literal string
	var at time.Time
	var node ident.NodeID
	rows, _ := tx.conn.Query(ctx, `
		DELETE FROM mm.misses WHERE id = ANY (ARRAY(SELECT id FROM mm.misses WHERE rel = $2 AND `+expiredSQL+` LIMIT $3))
		RETURNING row_text, committed_at, node_id`, tx.self, t.OID, tidyRows)
	tag, err := pgx.ForEachRow(rows, []any{&literal, &at, &node}, func() error {
		if row := parseMiss(t, []byte(literal)); row != nil {
			version := conflict.Version{At: ident.TimestampOf(at), Node: node}
			tx.logLoss(t.Table, conflict.Loss{Kind: conflict.KeylessMiss, Winner: conflict.Side{Version: version}, Loser: conflict.Side{Version: version, Row: row}})
			piles = append(piles, &pile{row: row, literal: string(row.AppendLiteral(nil, t.Key))})
		}
		return nil
	})
	if err == nil && len(piles) > 0 {
		err = tx.doubtMisses(ctx, t, piles)
	}
	return tag.RowsAffected() == tidyRows, err
}
