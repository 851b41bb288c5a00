package journal

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/conflict"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// Origin is a replication origin and what it stands for.
type Origin struct {
	Name string
	Node ident.NodeID
	Kind conflict.OriginKind
}

// OwnOrigin is the origin under which a node's rows are mended in some way.
func OwnOrigin(cluster ident.ClusterID, node ident.NodeID, purpose string) Origin {
	return Origin{Name: fmt.Sprintf("%s%d_%s", cluster.Prefix(), node, purpose), Node: node, Kind: conflict.Sync}
}

// MapOrigin creates an origin together with its row in mm.origin_remap, unless
// both exist. Call it on a connection that has no origin set.
func MapOrigin(ctx context.Context, db pg.DB, origin Origin) (id conflict.OriginID, err error) {
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if err := tx.QueryRow(ctx, `SELECT coalesce(pg_replication_origin_oid($1), pg_replication_origin_create($1))`, origin.Name).Scan(&id); err != nil {
			return err
		}
		// Someone else dropped the origin, if it now has another id.
		if _, err := tx.Exec(ctx, `
			UPDATE mm.origin_remap SET dropped_at = clock_timestamp()
			WHERE dropped_at IS NULL AND (origin_name = $1) <> (origin_id = $2)`, origin.Name, id); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `INSERT INTO mm.origin_remap VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`, id, origin.Name, origin.Node, origin.Kind)
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("create the origin %s: %w", origin.Name, err)
	}
	return id, nil
}

// DropOrigin drops an origin if it exists. Its rows keep their versions. While
// a backend still holds it, the error has the code pg.ObjectInUse.
func DropOrigin(ctx context.Context, db pg.DB, name string) error {
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_replication_origin_drop(roname) FROM pg_replication_origin WHERE roname = $1`, name); err != nil {
			return err
		}
		// A copy does not wait for the clock, so its stamps may lie ahead.
		_, err := tx.Exec(ctx, `
			UPDATE mm.origin_remap SET dropped_at = greatest(clock_timestamp(), (SELECT max(last_at) FROM mm.journal))
			WHERE origin_name = $1 AND dropped_at IS NULL`, name)
		return err
	})
}

// Origins lists this database's origins that have not been dropped.
func Origins(ctx context.Context, db pg.DB) ([]Origin, error) {
	rows, _ := db.Query(ctx, `SELECT origin_name, node_id, kind FROM mm.origin_remap WHERE dropped_at IS NULL ORDER BY 1`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Origin])
}

// ReadRemap reads mm.origin_remap.
func ReadRemap(ctx context.Context, db pg.DB) (conflict.Remap, error) {
	var remap conflict.Remap
	if err := db.QueryRow(ctx, `SELECT node_id FROM mm.identity`).Scan(&remap.Self); err != nil {
		return remap, err
	}
	var m conflict.Mapping
	var droppedAt *time.Time
	rows, _ := db.Query(ctx, `SELECT origin_id, node_id, kind, dropped_at FROM mm.origin_remap ORDER BY dropped_at NULLS LAST`)
	_, err := pgx.ForEachRow(rows, []any{&m.Origin, &m.Node, &m.Kind, &droppedAt}, func() error {
		m.DroppedAt = 0
		if droppedAt != nil {
			m.DroppedAt = ident.TimestampOf(*droppedAt)
		}
		remap.Mappings = append(remap.Mappings, m)
		return nil
	})
	return remap, err
}
