package fence

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
)

// habit is how many recent transactions must agree before a table counts as a lead.
const habit = 3

// recentLeads learns the leads of some tables from what the peers have just written.
func (h *Holder) recentLeads(ctx context.Context, fenced []ident.Table) ([]ident.Table, error) {
	rows, _ := h.pool.Query(ctx, `
		SELECT events FROM (SELECT events, last_at FROM mm.journal ORDER BY xid DESC, part DESC LIMIT 40) latest
		WHERE last_at > now() - interval '10 s' AND octet_length(events) < 100000 LIMIT 20`)
	var txns []*change.Txn
	var events []byte
	_, err := pgx.ForEachRow(rows, []any{&events}, func() error {
		decoded, err := journal.DecodeEvents(slices.Clone(events))
		txns = append(txns, decoded...)
		return err
	})
	return leads(txns, fenced), err
}

// leads returns the tables that transactions write to on their way to a fenced
// one. Plugging those makes an application wait before it has locked any row.
func leads(txns []*change.Txn, fenced []ident.Table) []ident.Table {
	var found []ident.Table
	seen := map[ident.Table]int{}
	for _, txn := range txns {
		var before []ident.Table
		counted := 0
		for i := range txn.Changes {
			table := txn.Changes[i].Relation.Table
			if !slices.Contains(fenced, table) {
				if table.Schema != "mm" && !slices.Contains(before, table) && len(before) < maxPlugs {
					before = append(before, table)
				}
				continue
			}
			for _, lead := range before[counted:] {
				if seen[lead]++; seen[lead] == habit {
					found = append(found, lead)
				}
			}
			counted = len(before)
		}
	}
	return found
}
