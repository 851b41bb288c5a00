package ddl

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

// The SQLSTATEs of refusals.
const (
	tryAgain     = "40001"
	notNow       = "55000"
	notSupported = "0A000"
)

// itemKind is a label of mm_private.item_kind.
type itemKind string

const (
	askTurn        itemKind = "turn"
	askFence       itemKind = "fence"
	askEasyFence   itemKind = "fence if easy"
	askCheck       itemKind = "check"
	itemTable      itemKind = "table"
	itemRole       itemKind = "role"
	itemExtension  itemKind = "extension"
	itemTablespace itemKind = "tablespace"
)

// question is what a transaction has put in the mailbox.
type question struct {
	ticket int32
	xid    uint64
	pid    int32
	items  map[itemKind][]uint32
}

// refusal is an error as the asker raises it.
type refusal struct {
	*problem.Problem
	Code string `json:"code"`
}

func (r refusal) Unwrap() error { return r.Problem }

// Listen answers the mailbox until ctx ends or the database fails.
func (s *Service) Listen(ctx context.Context) error {
	if _, err := s.DB.Exec(ctx, `UPDATE mm.scope SET scope = $1 WHERE scope <> $1`, s.Group.State().Scope); err != nil {
		return err
	}
	conn, err := pg.Connect(ctx, s.DSN, "mailbox", nil)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	for asked, sleeper := true, (sleeper{conn: conn.PgConn()}); ; {
		if asked {
			if err := s.answerOpenQuestion(ctx); err != nil {
				return err
			}
		}
		if asked, err = sleeper.sleep(ctx); err != nil {
			return err
		}
	}
}

func (s *Service) answerOpenQuestion(ctx context.Context) error {
	q := question{items: map[itemKind][]uint32{}}
	var kinds []itemKind
	var ids []uint32
	err := s.DB.QueryRow(ctx, `SELECT * FROM mm_private.read_question()`).Scan(&q.ticket, &q.xid, &q.pid, &kinds, &ids)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	for i, kind := range kinds {
		q.items[kind] = append(q.items[kind], ids[i])
	}
	answer, err := s.answer(ctx, q)
	if err != nil {
		refused := refusal{problem.From(err), notNow}
		errors.As(err, &refused)
		if _, err := s.DB.Exec(ctx, `SELECT mm_private.set_refusal($1)`, refused); err != nil {
			return err
		}
		answer = -1
	}
	_, err = s.DB.Exec(ctx, `SELECT setval('mm_private.answer', $1), setval('mm_private.answered', $2)`, answer, q.ticket)
	return err
}

func (s *Service) answer(ctx context.Context, q question) (int64, error) {
	switch {
	case q.items[askTurn] != nil:
		return s.grantTurn(ctx, q, time.Duration(q.items[askTurn][0])*time.Millisecond)
	case q.items[askFence] != nil:
		return 1, s.grantFence(ctx, q, true, q.items[askFence][0])
	case q.items[askEasyFence] != nil:
		if err := s.grantFence(ctx, q, false, q.items[askEasyFence][0]); err != nil {
			s.Log.Info("DDL goes on without a fence, which it may not need", "reason", problem.From(err).What)
			return 0, nil
		}
		return 1, nil
	case q.items[askCheck] != nil:
		return 1, s.checkPeers(ctx, q)
	}
	return 0, fmt.Errorf("mmnode does not know the question %v", q.items)
}
