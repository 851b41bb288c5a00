package sync

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"pgmm/apply"
	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
	"pgmm/internal/pg"
)

const pipeBytes = 256 << 10

// worker reads on the donor and writes here, under a sync origin of its own.
type worker struct {
	donorID  ident.NodeID
	donor    *pgx.Conn
	session  *apply.Session
	local    *pgx.Conn // the session's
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
	donor, err := pg.Connect(ctx, s.Donor, "table sync", pg.Settings{"client_connection_check_interval": "1s"})
	if err != nil {
		session.Close()
		return nil, err
	}
	return &worker{donorID: s.Link.From, donor: donor, session: session, local: session.Conn(), progress: s.Progress}, nil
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
	if err := t.rows(ctx, w, reader, tx, pages); err != nil {
		return err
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

// transfer moves the rows of one table.
type transfer struct {
	source, target *catalog.Table
	binary         bool
	bytes          *atomic.Int64
}

// rows uses COPY unless that would run a user's code with our rights.
func (t *transfer) rows(ctx context.Context, w *worker, donor *apply.Reader, tx *apply.Tx, pages apply.Pages) error {
	name, columns := t.source.Name, t.source.ColumnNames()
	if t.source.Direct && t.target.Direct {
		query := fmt.Sprintf(`SELECT %s FROM ONLY %s WHERE %s`, quoteAll(columns), name.SQL(), pageFilter(pages))
		return pipe(ctx, w.donor, w.local, query, name, columns, t.binary, t.bytes)
	}
	return donor.Rows(ctx, t.source, pages, func(read []apply.Versioned) error {
		rows := make([]change.Row, len(read))
		for i, r := range read {
			rows[i] = r.Row
			for _, value := range r.Row {
				t.bytes.Add(int64(len(value)) + 1)
			}
		}
		return tx.Insert(ctx, name, columns, rows)
	})
}

func quoteAll(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = ident.Quote(name)
	}
	return strings.Join(quoted, ", ")
}

// pipe sends a query's rows from COPY TO into COPY FROM, without reading them.
func pipe(ctx context.Context, from, to *pgx.Conn, query string, table ident.Table, columns []string, binary bool, bytes *atomic.Int64) error {
	target, format := table.SQL(), ""
	if len(columns) > 0 {
		target += " (" + quoteAll(columns) + ")"
	}
	if binary {
		format = " (FORMAT binary)"
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r, w := io.Pipe()
	read := make(chan error, 1)
	go func() {
		buffer := bufio.NewWriterSize(counter{w, bytes}, pipeBytes)
		_, err := from.PgConn().CopyTo(ctx, buffer, "COPY ("+query+") TO STDOUT"+format)
		if err == nil {
			err = buffer.Flush()
		}
		read <- err
		w.CloseWithError(err)
	}()
	_, err := to.PgConn().CopyFrom(ctx, r, "COPY "+target+" FROM STDIN"+format)
	select {
	case readErr := <-read: // the reader ended first, so its error is the cause
		return cmp.Or(readErr, err)
	default:
		cancel()
		r.CloseWithError(err)
		<-read
		return err
	}
}

type counter struct {
	io.Writer
	bytes *atomic.Int64
}

func (c counter) Write(p []byte) (int, error) {
	c.bytes.Add(int64(len(p)))
	return c.Writer.Write(p)
}
