package apply

import (
	"context"
	"time"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/conflictlog"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
)

// eviction tells the peers of a row that lost a clash they may never see.
type eviction struct {
	Table   ident.Table        `json:"table"`
	Key     conflictlog.Values `json:"key"`
	Version conflict.Version   `json:"version"`
}

// contest is the rows to insert, then the stored rows that clash with any of them.
type contest struct {
	candidates []*keyed
	rivals     []*stored
	rivalAt    map[string]int
	clashes    []conflict.Clash
}

// evictClashes removes the lesser row of each clash between the candidates and
// the table, and returns the candidates that may be inserted.
func (tx *Tx) evictClashes(ctx context.Context, t *table, candidates []*keyed) ([]*keyed, error) {
	if len(candidates) == 0 {
		return nil, nil
	}
	c := &contest{candidates: candidates, rivalAt: map[string]int{}}
	for _, constraint := range t.Constraints {
		if constraint.Invalid { // no reason for a row to go
			continue
		}
		if err := tx.findClashes(ctx, t.Table, constraint, c); err != nil {
			return nil, err
		}
	}
	if err := tx.date(ctx, t.Table, c.rivals); err != nil {
		return nil, err
	}
	sides := append(
		mapped(candidates, func(k *keyed) conflict.Side { return conflict.Side{Version: k.outcome.Version, Row: k.outcome.Row} }),
		mapped(c.rivals, func(s *stored) conflict.Side { return conflict.Side{Version: s.version, Row: s.row} })...)
	evictions := conflict.Evict(mapped(sides, func(s conflict.Side) conflict.Version { return s.Version }), c.clashes)

	var losers []conflict.Side
	var removed []*stored
	evicted := map[int]bool{}
	for _, e := range evictions {
		tx.logLoss(t.Table, conflict.Loss{Kind: conflict.Unique, Winner: sides[e.Winner], Loser: sides[e.Loser]})
		losers, evicted[e.Loser] = append(losers, sides[e.Loser]), true
		if e.Winner < len(candidates) {
			candidates[e.Winner].last().Judge(change.Won)
		}
		if e.Loser >= len(candidates) {
			removed = append(removed, c.rivals[e.Loser-len(candidates)])
		}
	}
	var survivors []*keyed
	for i, k := range candidates {
		if evicted[i] {
			k.last().Judge(change.Evicted)
		} else {
			survivors = append(survivors, k)
		}
	}
	if err := tx.remove(ctx, t.Table, removed); err != nil {
		return nil, err
	}
	return survivors, tx.buryEvicted(ctx, t, losers, candidates[0].last().Source)
}

// buryEvicted stores a tombstone for each loser, and queues it for the peers.
func (tx *Tx) buryEvicted(ctx context.Context, t *table, losers []conflict.Side, source conflict.Source) error {
	if len(losers) == 0 {
		return nil
	}
	settled, err := tx.Settled(ctx)
	if err != nil {
		return err
	}
	// The lock keeps a later horizon from being announced ahead of these. A
	// transaction that was set aside may still change the row, so it counts as on its way.
	// So does whatever this node may lack, lest a stale row here take a good one along everywhere.
	var horizon time.Time
	var doubted bool
	if err := tx.conn.QueryRow(ctx, `
		SELECT least(coalesce((SELECT horizon FROM mm.heartbeats WHERE node_id = $1 FOR SHARE), '2000-01-01 00:00:00+00'),
		             (SELECT min(at) FROM `+journal.SetAsideSQL+` s WHERE rel = $2::oid), min(since)), count(*) > 0
		FROM mm.doubts WHERE rel = $2::oid AND row_text IS NULL`, tx.self, t.OID).Scan(&horizon, &doubted); err != nil {
		return err
	}
	var tombstones []tombstone
	for _, loser := range losers {
		// What a copy finds settled and in its way is this node's own damage. So it may
		// be in a doubted table, where a row that was copied has no version to go by.
		if old := !settled.Less(loser.Version); old && source == conflict.Copied || doubted && (old || loser.Version.Node == 0) {
			continue
		}
		version := conflict.EvictionVersion(loser.Version, ident.TimestampOf(horizon))
		tombstones = append(tombstones, tombstone{key: loser.Row, hash: hashOfAny, version: version, unswept: true})
		tx.evictions = append(tx.evictions, eviction{Table: t.Name, Key: loser.Row.Named(t.ColumnNames(), t.Key), Version: version})
	}
	return tx.bury(ctx, t, tombstones)
}
