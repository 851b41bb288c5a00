package node

// A node's doubts about rows are in its own database, and so end when it leaves.

import (
	"context"
	"fmt"
	"strings"
	"time"

	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

// doubtPatience is short, as a node may be leaving because a link into it is stuck.
const doubtPatience = 15 * time.Second

// settleDoubtsOf gives a node that is about to leave the time to mend what it doubts, and warns of the rest.
// It passes over a node that cannot be reached, which the leave itself then reports.
func (m *member) settleDoubtsOf(ctx context.Context, name string, out *reporter) error {
	leaver, _ := m.group.State().Named(name)
	if leaver.State != consensus.Active || leaver.Witness || len(m.doubtedOn(ctx, leaver)) == 0 {
		return nil
	}
	if err := out.say("mending the rows that it has in doubt"); err != nil {
		return err
	}
	_, _ = m.wait(ctx, admin.WaitRequest{Timeout: doubtPatience}) // what counts is whether doubts remain
	tables := m.doubtedOn(ctx, leaver)
	if len(tables) == 0 {
		return nil
	}
	return out.show(admin.JoinProgress{Step: out.last.Step, Warnings: []problem.Problem{{
		What: fmt.Sprintf("node %q doubts that the nodes have equal rows in %s", name, strings.Join(tables, ", ")),
		Fix:  "run `mmctl verify` once it has left",
	}}})
}

func (m *member) doubtedOn(ctx context.Context, node consensus.Member) (tables []string) {
	ctx, cancel := context.WithTimeout(ctx, closePatience)
	defer cancel()
	conn, err := pg.Connect(ctx, m.dsnOf(node), "leave", nil)
	if err != nil {
		return nil
	}
	defer pg.Close(conn)
	_ = conn.QueryRow(ctx, `SELECT ARRAY(SELECT rel::text FROM mm.tables
		WHERE rel IN (SELECT rel::regclass FROM mm.doubts UNION SELECT rel::regclass FROM mm.misdated) ORDER BY 1)`).Scan(&tables)
	return tables
}
