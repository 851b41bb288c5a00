package apply

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
	"pgmm/internal/pgoutput"
	"pgmm/internal/problem"
	"pgmm/internal/schema"
)

// Config describes a link from its receiving end.
type Config struct {
	Link        ident.Link
	PeerName    string
	Local, Peer pg.DSN
	Log         *slog.Logger
	// SpoolDir, if set, is where a backlog is kept on its way, which makes it faster.
	SpoolDir string
	// PeerRoom, if set, returns how many bytes of temporary files the peer's server can spare for a huge transaction.
	PeerRoom func(context.Context) int64
}

func (c Config) origin() journal.Origin {
	return journal.Origin{Name: c.Link.Name(), Node: c.Link.From, Kind: conflict.Stream}
}

// Prepare creates the link's slot on the peer and notes in the journal where
// it starts, unless the journal knows the link. Creating a slot waits for every
// open transaction on the peer's server, so the caller must have none there.
func Prepare(ctx context.Context, cfg Config) error {
	local, err := pg.Connect(ctx, cfg.Local, "link", nil)
	if err != nil {
		return err
	}
	defer pg.Close(local)
	if _, err := journal.MapOrigin(ctx, local, cfg.origin()); err != nil {
		return err
	}
	peer, err := connectPeer(ctx, cfg)
	if err != nil {
		return err
	}
	defer pg.Close(peer)
	_, err = position(ctx, cfg, local, peer)
	return err
}

func connectPeer(ctx context.Context, cfg Config) (*pgx.Conn, error) {
	peer, err := pgoutput.Connect(ctx, cfg.Peer)
	if err != nil {
		return nil, &problem.Problem{
			What: fmt.Sprintf("cannot reach the database of %q: %v", cfg.PeerName, err),
			Fix:  pg.FixFor(err, "check that its PostgreSQL is running and that its --peer-dsn works from here") + "; the link then resumes by itself",
		}
	}
	ctx, cancel := context.WithTimeout(ctx, pgoutput.SilenceLimit)
	defer cancel()
	id, err := schema.ReadPeerIdentity(ctx, peer)
	if err == nil && (id.Cluster != cfg.Link.Cluster || id.Node != cfg.Link.From) {
		err = &problem.Problem{
			What: fmt.Sprintf("the database at %s is not node %q", cfg.Peer, cfg.PeerName),
			Fix:  fmt.Sprintf("give %q a --peer-dsn that reaches its own database from here", cfg.PeerName),
		}
	}
	if err != nil {
		pg.Close(peer)
		return nil, err
	}
	return peer, nil
}

// position returns where the stream resumes, having checked that the slot can serve it from there.
func position(ctx context.Context, cfg Config, local, peer *pgx.Conn) (resumption, error) {
	var none resumption
	positions, err := journal.Positions(ctx, local)
	if err != nil {
		return none, err
	}
	applied, known := positions[cfg.Link.From]
	if !known {
		if _, err := peer.Exec(ctx, `
			SELECT pg_create_logical_replication_slot($1, 'pgoutput') WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1)`,
			cfg.Link.Name()); err != nil {
			return none, fmt.Errorf("create the slot %s on %q: %w", cfg.Link.Name(), cfg.PeerName, err)
		}
	}
	mark, err := lastLandmark(ctx, local, cfg.Link.From)
	if err != nil {
		return none, err
	}
	var confirmed, end ident.LSN
	var lost, foreign bool
	var seen sighting
	asking, cancel := context.WithTimeout(ctx, pgoutput.SilenceLimit)
	defer cancel()
	err = peer.QueryRow(asking, `
		SELECT coalesce(confirmed_flush_lsn, '0/0')::text, pg_current_wal_insert_lsn()::text,
		       wal_status IS NOT DISTINCT FROM 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL, database IS DISTINCT FROM current_database(),
		       CASE WHEN $2::bigint <> 0 AND current_setting('track_commit_timestamp')::boolean THEN pg_xact_commit_timestamp($2::bigint::text::xid) END,
		       pg_snapshot_xmax(pg_current_snapshot())
		FROM pg_replication_slots s WHERE slot_name = $1`, cfg.Link.Name(), mark.XID).Scan(&confirmed, &end, &lost, &foreign, &seen.committedAt, &seen.recent)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return none, gap(cfg, "is gone: it was dropped, or that database was restored or failed over")
	case err != nil:
		return none, err
	case foreign: // a fetch would pass over the original's changes
		return none, &problem.Problem{
			What: fmt.Sprintf("the database at %s is a copy of that of %q: the slot %s belongs to another", cfg.Peer, cfg.PeerName, cfg.Link.Name()),
			Fix:  "give the original its name back, or that node a --peer-dsn that reaches it; the link then resumes by itself",
		}
	case lost:
		return none, gap(cfg, "was invalidated, and the WAL that it kept is gone")
	case confirmed == 0:
		return none, fmt.Errorf("the slot %s on %q is still being created", cfg.Link.Name(), cfg.PeerName)
	case !known:
		return resumption{confirmed, confirmed}, journal.Append(ctx, local, journal.Part{Peer: cfg.Link.From, Position: confirmed})
	case confirmed > applied:
		return none, gap(cfg, fmt.Sprintf("is at %s and this node at %s: the slot was made again or read by another, or this database was restored", confirmed, applied))
	case end < applied:
		return none, gap(cfg, fmt.Sprintf("ends at %s, before %s that this node has applied: that database was restored", end, applied))
	case mark.XID == 0:
		return resumption{applied, applied}, nil
	case applied-mark.End < xidLasts:
		if denied, err := seen.denies(asking, peer, mark); err != nil {
			return none, err
		} else if denied {
			return none, gap(cfg, fmt.Sprintf("lacks the commit of %s that this node has applied: that database was restored", mark.At))
		}
	}
	return resumption{read: max(confirmed, mark.End), applied: applied}, nil
}

func gap(cfg Config, what string) error {
	return &problem.Problem{
		What: fmt.Sprintf("the slot %s on %q %s", cfg.Link.Name(), cfg.PeerName, what),
		Why:  journal.Gap,
		Fix:  "mmctl leave NAME --force for the node that was restored, else for this one; then join it again with an empty database",
	}
}
