package apply

// DDL travels as messages in its author's transaction, which is applied alone.
//
// A node applies a peer's DDL under that peer's origin, so its own stream does
// not show it. It therefore first commits a marker of the epoch, without an
// origin: whatever it writes under the new schema lies behind that marker, and a
// worker that meets the marker waits until its own node has the epoch. What lies
// behind it in the old shape is upcast. A crash only repeats the marker.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

const (
	kindDDL   = "ddl"
	kindEpoch = "epoch"

	// epochPatience is how long a wait for an epoch goes unreported.
	epochPatience = 2 * time.Second
)

// epochMessage is a marker, and the part of a DDL message that we read here.
type epochMessage struct {
	Epoch uint64 `json:"epoch"`
}

func standsAlone(txn *change.Txn) bool {
	for i := range txn.Changes {
		if kind := messageKind(&txn.Changes[i]); kind == kindDDL || kind == kindEpoch {
			return true
		}
	}
	return false
}

// holdBack returns once this node has the epoch that a transaction was written under.
func (a *applier) holdBack(ctx context.Context, txn *change.Txn) error {
	for i := range txn.Changes {
		c := &txn.Changes[i]
		kind := messageKind(c)
		if kind != kindDDL && kind != kindEpoch {
			continue
		}
		var message epochMessage
		if err := json.Unmarshal(c.New[1], &message); err != nil {
			return fmt.Errorf("read a message about DDL: %w", err)
		}
		if kind == kindEpoch {
			return a.awaitEpoch(ctx, message.Epoch)
		}
		if err := a.awaitEpoch(ctx, message.Epoch-1); err != nil {
			return err
		}
		return a.session.announce(ctx, message)
	}
	return nil
}

func (a *applier) awaitEpoch(ctx context.Context, epoch uint64) error {
	for began := time.Now(); ; {
		var reached uint64
		if err := a.session.conn.QueryRow(ctx, `SELECT epoch FROM mm.epoch`).Scan(&reached); err != nil || reached >= epoch {
			return err
		}
		waited := time.Since(began)
		if waited > epochPatience {
			held := &problem.Problem{
				What: fmt.Sprintf("the peer's next changes follow the DDL of epoch %d, and this node is at epoch %d", epoch, reached),
				Why:  "that DDL comes through the link from its author",
				Fix:  "`mmctl ddl log` names the author; resume or mend that link",
			}
			// A relay gives way, as the epoch may have to come from another.
			if a.waiting == nil {
				return held
			}
			a.waiting(held)
		}
		if err := sleep(ctx, min(time.Millisecond+waited/10, 200*time.Millisecond)); err != nil {
			return err
		}
	}
}

// announce puts the marker of an epoch into this node's own stream.
func (s *Session) announce(ctx context.Context, marker epochMessage) error {
	if s.announced == marker.Epoch {
		return nil
	}
	if s.plain == nil {
		var err error
		if s.plain, err = pg.NewPool(ctx, s.dsn, "epoch", 1); err != nil {
			return err
		}
	}
	// The commit of the DDL, which follows it in the WAL, flushes it.
	lazy := pgx.TxOptions{BeginQuery: "BEGIN; SET LOCAL synchronous_commit = off"}
	if err := pgx.BeginTxFunc(ctx, s.plain, lazy, func(tx pgx.Tx) error { return send(ctx, tx, kindEpoch, marker) }); err != nil {
		return fmt.Errorf("announce epoch %d: %w", marker.Epoch, err)
	}
	s.announced = marker.Epoch
	return nil
}

// receiveDDL runs one step of a DDL transaction, after the rows that came before it.
func (tx *Tx) receiveDDL(ctx context.Context, payload []byte) error {
	if err := tx.flush(ctx); err != nil {
		return err
	}
	if err := tx.writeStaged(ctx); err != nil {
		return err
	}
	tx.closeTables()
	tx.afterDDL = true
	err := tx.runStep(ctx, string(payload))
	var failed *pgconn.PgError
	if !errors.As(err, &failed) {
		return err
	}
	var step epochMessage
	_ = json.Unmarshal(payload, &step) // the database has just read it
	// The first is for the user, and the second tells whether to try again.
	return errors.Join(&problem.Problem{
		What: fmt.Sprintf("the DDL of epoch %d fails on this node: %s (SQLSTATE %s)", step.Epoch, failed.Message, failed.Code),
		Why:  "it has committed on its author; this link waits behind it and keeps trying",
		Fix:  "find it in `mmctl ddl log`, and remove the cause on this node after SET mm.local_ddl = on",
	}, err)
}

func (tx *Tx) runStep(ctx context.Context, message string) error {
	var role *uint32
	if err := tx.conn.QueryRow(ctx, `SELECT mm_private.begin_step($1)`, pgx.QueryExecModeExec, message).Scan(&role); err != nil || role == nil {
		return err
	}
	tx.tainted = true
	if _, err := tx.conn.Exec(ctx, `SELECT mm_private.run_step($1)`, pgx.QueryExecModeExec, message); err != nil {
		return err
	}
	if err := tx.scrub(ctx); err != nil {
		return err
	}
	var deferrable bool
	if err := tx.conn.QueryRow(ctx, `SELECT mm_private.end_step($1, $2)`, pgx.QueryExecModeExec, message, *role).Scan(&deferrable); err != nil || !deferrable {
		return err
	}
	params := tx.newParams(0)
	params.scalar("", "text")
	return tx.fireDeferred(ctx, &catalog.Table{Owner: *role}, params)
}
