package node

import (
	"context"
	"errors"

	"pgmm/internal/pg"
	"pgmm/internal/problem"
	"pgmm/internal/schema"
	tablesync "pgmm/sync"
)

// Uninstall makes a plain database of one that no mmnode runs on, such as a copy
// of a node's. It reports whether there was anything to remove.
func Uninstall(ctx context.Context, dsn pg.DSN) (bool, error) {
	conn, err := pg.Connect(ctx, dsn, holderPurpose, nil)
	if err != nil {
		return false, err
	}
	defer pg.Close(conn)
	id, installed, err := schema.ReadIdentity(ctx, conn)
	if err != nil || !installed {
		return false, err
	}
	if err := checkUnheld(ctx, conn); errors.As(err, new(wrongDatabaseError)) {
		return false, &problem.Problem{What: "an mmnode is running on this database", Fix: "use `mmctl leave` for a member; else stop that mmnode first"}
	} else if err != nil {
		return false, err
	}
	// Slots and origins belong to the server, where the original may still be using them.
	var original bool
	if err := conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND starts_with(slot_name, $1))`,
		id.Cluster.Prefix()).Scan(&original); err != nil {
		return false, err
	}
	if original {
		if err := tablesync.Drop(ctx, conn, id.Cluster, func(r tablesync.Resource) bool {
			return r.Slot && r.Link.From == id.Node || !r.Slot && r.Link.To == id.Node
		}); err != nil {
			return false, err
		}
	}
	return true, schema.Uninstall(ctx, conn)
}
