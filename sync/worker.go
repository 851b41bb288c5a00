package sync

import (
	"context"

	"github.com/jackc/pgx/v5"

	"pgmm/apply"
	"pgmm/conflict"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
)

// worker reads on the donor and writes here, under a sync origin of its own.
type worker struct {
	donorID  ident.NodeID
	donor    *pgx.Conn
	session  *apply.Session
	local    *pgx.Conn // the session's
	localDSN pg.DSN
	progress *Progress
}

// origin returns a sync origin for what comes over a link. Only one session can
// hold an origin, so each that runs at the same time needs its own suffix.
func origin(link ident.Link, suffix string) journal.Origin {
	return journal.Origin{Name: link.Name() + "_sync_" + suffix, Node: link.From, Kind: conflict.Sync}
}

func (s *Source) openWorker(ctx context.Context, suffix string) (*worker, error) {
	session, err := apply.OpenSession(ctx, s.Local, origin(s.Link, suffix))
	if err != nil {
		return nil, err
	}
	donor, err := pg.ConnectBulk(ctx, s.Donor, "table sync", pg.Settings{"client_connection_check_interval": "1s"})
	if err != nil {
		session.Close()
		return nil, err
	}
	return &worker{donorID: s.Link.From, donor: donor, session: session, local: session.Conn(), localDSN: s.Local, progress: s.Progress}, nil
}

func (w *worker) close() {
	pg.Close(w.donor)
	w.session.Close()
}

// copyPart commits a part's rows together with their versions. After an error
// the worker must be closed.
func (t *tableCopy) copyPart(ctx context.Context, w *worker, reader *apply.Reader, part int) error {
	pages := t.parts[part]
	tx, err := w.session.Begin(ctx)
	if err != nil {
		return err
	}
	unsettled, err := t.rows(ctx, w, reader, tx, pages)
	if err != nil {
		return err
	}
	if !unsettled {
		pages = noPages
	}
	if err := tx.CopyVersions(ctx, reader, t.source, pages); err != nil {
		return err
	}
	if part == 0 {
		if err := tx.CopyTombstones(ctx, reader, t.source); err != nil {
			return err
		}
	}
	if err := t.recordPart(ctx, w.local); err != nil {
		return err
	}
	return tx.Commit(ctx)
}
