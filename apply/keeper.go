package apply

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/conflictlog"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
	"pgmm/internal/schema"
)

const (
	heartbeatEvery = time.Second
	pruneEvery     = 5 * time.Second
)

// KeeperConfig describes the local node.
type KeeperConfig struct {
	Self  ident.NodeID
	Local pg.DSN
	// Peers returns every other node from which a change may still arrive:
	// joining ones too, and removed ones until their relay has ended.
	Peers                               func() []ident.NodeID
	JournalRetention, ConflictRetention time.Duration
	Log                                 *slog.Logger
}

// Keeper sends this node's heartbeats and consequences, and prunes behind the horizon.
//
// A commit can reach the WAL long after it took its timestamp. So the keeper
// reads the clock, takes an xid, and announces that time only once no older xid
// is running. Evictions go out in the same commit as the horizon above them.
// A crash loses only that reading of the clock.
type Keeper struct{ cfg KeeperConfig }

// NewKeeper makes a keeper that has not started.
func NewKeeper(cfg KeeperConfig) *Keeper { return &Keeper{cfg: cfg} }

// Run works until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var wg sync.WaitGroup
	var clock probe
	var scanned time.Time
	wg.Go(func() {
		k.repeat(ctx, "heartbeat", heartbeatEvery, func(conn *pgx.Conn) error {
			err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return k.beat(ctx, tx, &clock) })
			if err != nil {
				clock = probe{}
			}
			return err
		})
	})
	wg.Go(func() {
		k.repeat(ctx, "prune", pruneEvery, func(conn *pgx.Conn) error { return k.prune(ctx, conn, &scanned) })
	})
	wg.Wait()
}

func (k *Keeper) repeat(ctx context.Context, job string, every time.Duration, do func(*pgx.Conn) error) {
	var reported string
	for ctx.Err() == nil {
		conn, err := pg.Connect(ctx, k.cfg.Local, job, nil)
		for err == nil {
			if err = do(conn); err == nil {
				reported, err = "", sleep(ctx, every)
			}
		}
		if conn != nil {
			pg.Close(conn)
		}
		if ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			k.cfg.Log.Warn(job+" failed", "cause", err)
		}
		_ = sleep(ctx, every) // the loop ends with ctx
	}
}

// probe is a reading of the clock and the xid taken after it.
type probe struct {
	at  time.Time
	xid uint64
}

func (k *Keeper) beat(ctx context.Context, tx pgx.Tx, clock *probe) error {
	var next probe
	var oldest uint64
	if err := tx.QueryRow(ctx, `SELECT statement_timestamp(), pg_current_xact_id(), pg_snapshot_xmin(pg_current_snapshot())`).
		Scan(&next.at, &next.xid, &oldest); err != nil {
		return err
	}
	beats, err := journal.Heartbeats(ctx, tx)
	if err != nil {
		return err
	}
	own := beats[k.cfg.Self]
	if oldest >= next.xid { // nothing is running, so a new cluster's rows settle before its first join
		own.Passed = ident.TimestampOf(next.at)
	} else if clock.xid != 0 && oldest > clock.xid {
		own.Passed = ident.TimestampOf(clock.at)
	}
	if oldest > clock.xid {
		*clock = next
	}
	var settled ident.Timestamp
	own.Horizon, settled = conflict.Horizons(own, mapped(k.cfg.Peers(), func(id ident.NodeID) conflict.Heartbeat { return beats[id] }))
	if err := journal.SaveHeartbeat(ctx, tx, k.cfg.Self, own); err != nil {
		return err
	}
	if err := journal.Settle(ctx, tx, settled); err != nil {
		return err
	}
	return send(ctx, tx, kindHeartbeat, own)
}

// send puts all that is unsent into the stream, and then one message.
func send(ctx context.Context, tx pgx.Tx, kind string, payload any) error {
	batch := &pgx.Batch{}
	queueMessage(batch, kind, payload)
	return tx.SendBatch(ctx, batch).Close()
}

func queueMessage(batch *pgx.Batch, kind string, payload any) {
	batch.Queue(`WITH unsent AS (DELETE FROM mm.unsent RETURNING *) INSERT INTO mm.outbox SELECT kind, payload FROM unsent ORDER BY id`)
	batch.Queue(`INSERT INTO mm.outbox VALUES ($1, $2)`, kind, payload)
	batch.Queue(`DELETE FROM mm.outbox WHERE ctid = ANY (ARRAY(SELECT ctid FROM mm.outbox FOR UPDATE SKIP LOCKED))`)
}

// Barrier sends this node's consequences so far and returns a position. A link
// from here that has reached it has applied all that committed before the call.
func (k *Keeper) Barrier(ctx context.Context) (ident.LSN, error) {
	conn, err := pg.Connect(ctx, k.cfg.Local, "barrier", nil)
	if err != nil {
		return 0, err
	}
	defer pg.Close(conn)
	return Barrier(ctx, conn)
}

// Barrier is Keeper.Barrier on a connection without an origin that the caller has at hand.
func Barrier(ctx context.Context, conn pg.DB) (position ident.LSN, err error) {
	// The position is read between two commits: it lies behind the first, and
	// the second carries every link past it. One flush sends both.
	batch := &pgx.Batch{}
	batch.Queue(`BEGIN`)
	batch.Queue(`SET LOCAL synchronous_commit = off`)
	queueMessage(batch, kindBarrier, struct{}{})
	batch.Queue(`COMMIT AND CHAIN`)
	batch.Queue(`SELECT pg_current_wal_insert_lsn()::text`).QueryRow(func(row pgx.Row) error { return row.Scan(&position) })
	queueMessage(batch, kindBarrier, struct{}{})
	batch.Queue(`COMMIT`)
	if err := conn.SendBatch(ctx, batch).Close(); err != nil {
		return 0, fmt.Errorf("send a barrier: %w", err)
	}
	return position, nil
}

// prune notes when it last scanned the journal and the tombstones.
func (k *Keeper) prune(ctx context.Context, conn *pgx.Conn, scanned *time.Time) error {
	rest, err := journal.PruneRest(ctx, conn)
	if err == nil && time.Since(*scanned) >= rest {
		err = journal.Prune(ctx, conn, k.cfg.Peers(), k.cfg.JournalRetention)
		*scanned = time.Now()
	}
	if err != nil {
		return err
	}
	if err := journal.PruneCuts(ctx, conn, k.cfg.Peers()); err != nil {
		return err
	}
	if k.cfg.ConflictRetention > 0 {
		if err := conflictlog.Prune(ctx, conn, k.cfg.ConflictRetention); err != nil {
			return err
		}
	}
	if err := schema.DropIdleRunners(ctx, conn); err != nil {
		return err
	}
	// Autovacuum comes too seldom for tables that turn over this fast.
	rows, _ := conn.Query(ctx, `
		SELECT oid::regclass::text FROM pg_class
		WHERE relnamespace = 'mm'::regnamespace AND relkind = 'r' AND oid = ANY ($1::text[]::regclass[]) AND pg_stat_get_dead_tuples(oid) > 100`,
		[]string{"mm.journal", "mm.tombstones", "mm.outbox", "mm.unsent", "mm.misses", "mm.staged"})
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, table := range tables {
		if err == nil {
			_, err = conn.Exec(ctx, "VACUUM (SKIP_LOCKED, TRUNCATE false) "+table)
		}
	}
	return err
}
