// Package ddl is mmnode's part in DDL: it gives transactions the cluster's turn
// and their fences. What a statement does, and its replay, is decided in SQL.
//
// A turn goes through these states, each recorded before it is acted on:
//
//	granted    Raft holds the node, the transaction's xid and so the next epoch.
//	           A node gets it only when it has applied every earlier epoch.
//	committed  The transaction has moved mm.epoch, and its messages are in its
//	           node's stream. The peers apply them whatever becomes of mmnode.
//	ended      The author's mmnode has told raft which way the transaction went.
//
// Ending is a reconciler's work, so it survives the death of the client, the
// server, mmnode or the leader. If the node never comes back, its removal ends
// the turn, after the relay has given every survivor what any of them had.
package ddl

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/fence"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// Config is what a Service works with.
type Config struct {
	Self   ident.NodeID
	Group  *consensus.Group
	Client *admin.Client
	Links  fence.Links
	DSN    pg.DSN
	// DB is a pool on DSN, for short statements.
	DB  pg.DB
	Log *slog.Logger
}

// Service is one member's part in turns and fences.
type Service struct {
	Config
	holder *fence.Holder
	// wake has Settle look again.
	wake chan struct{}
	// tokens are those of the turns that this process has asked for itself and still wants.
	tokens sync.Map
	// tried is the last turn of this node that asked for a fence.
	tried atomic.Uint64
	// silent is when peers last left a check unanswered. Only Listen uses it.
	silent map[ident.NodeID]time.Time

	ending sync.Mutex
	// seen is this node's turn, and since when this process has known of it.
	seen struct {
		turn  uint64
		since time.Time
	}
}

// NewService makes a service. Run Listen and Settle while the database is up.
func NewService(ctx context.Context, cfg Config) (*Service, error) {
	holder, err := fence.NewHolder(ctx, cfg.DSN)
	return &Service{Config: cfg, holder: holder, wake: make(chan struct{}, 1), silent: map[ident.NodeID]time.Time{}}, err
}

// Close drops the connections of fences.
func (s *Service) Close() { s.holder.Close() }

func (s *Service) nudge() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Epoch returns the last epoch that a database has applied.
func Epoch(ctx context.Context, db pg.DB) (uint64, error) {
	var epoch uint64
	err := db.QueryRow(ctx, `SELECT epoch FROM mm.epoch`).Scan(&epoch)
	return epoch, err
}

// pause reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
