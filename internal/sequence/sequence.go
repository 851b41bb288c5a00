// Package sequence keeps each of a database's sequences inside a range that no
// other node has. The arithmetic is in the schema's SQL, since DDL needs it
// inside the user's transaction.
//
// A new sequence is split among the nodes by its author. Every later range comes
// from raft: it is reserved there, stored here as the spare, and put to use when
// the present range runs low. After a crash between the first two steps raft
// gives the same range again. The last step needs no majority.
package sequence

import (
	"context"
	"encoding/json"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/schema"
)

// AdoptAll gives this node, a cluster's first, the first range of every sequence.
func AdoptAll(ctx context.Context, db pg.DB) error {
	return schema.EachLocked(ctx, db,
		`SELECT s::oid FROM mm_private.user_sequences() s WHERE NOT EXISTS (SELECT FROM mm.sequence_ranges WHERE seq = s)`,
		`SELECT mm_private.narrow_sequence(oid, mm_private.plan_sequence(oid)) FROM pg_class WHERE oid = $1`)
}

// Inherit has a joining node know each of the donor's sequences that it has too.
// They give no values until Renew has found them ranges.
func Inherit(ctx context.Context, local, donor pg.DB) error {
	rows, _ := donor.Query(ctx, `
		SELECT to_jsonb(r) || jsonb_build_object('own', CASE WHEN upper_inf(own) THEN own END, 'spare', NULL, 'split_in', NULL)
		FROM mm.sequence_ranges r JOIN pg_sequence ON seqrelid = seq`)
	sequences, err := pgx.CollectRows(rows, pgx.RowTo[json.RawMessage])
	if err != nil {
		return err
	}
	for _, sequence := range sequences {
		if _, err := local.Exec(ctx, `
			SELECT mm_private.place_sequence(jsonb_populate_record(NULL::mm.sequence_ranges, $1), NULL)
			FROM pg_sequence WHERE seqrelid = to_regclass($1::jsonb ->> 'seq')
			 AND NOT EXISTS (SELECT FROM mm.sequence_ranges WHERE seq = seqrelid)`, sequence); err != nil {
			return err
		}
	}
	return nil
}

// SetNodes records the nodes among which new sequences are split.
func SetNodes(ctx context.Context, db pg.DB, nodes []ident.NodeID) error {
	_, err := db.Exec(ctx, `
		WITH gone AS (DELETE FROM mm.sequence_nodes WHERE node_id <> ALL ($1))
		INSERT INTO mm.sequence_nodes SELECT unnest($1::integer[]) ON CONFLICT DO NOTHING`, nodes)
	return err
}
