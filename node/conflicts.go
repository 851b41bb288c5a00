package node

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"pgmm/apply"
	"pgmm/consensus"
	"pgmm/internal/admin"
	"pgmm/internal/catalog"
	"pgmm/internal/conflictlog"
	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

func (m *member) conflicts(ctx context.Context, filter admin.ConflictFilter, send func(admin.Conflict) error) error {
	if filter.Node != "" && !slices.ContainsFunc(m.group.State().Members, func(member consensus.Member) bool { return member.Name == filter.Node }) {
		_, err := named(m.group.State(), filter.Node)
		return err
	}
	tables, missing := m.tablesOf(ctx, filter.Table)
	if missing != nil && !errors.Is(missing, catalog.ErrNoTable) {
		return missing
	}
	// A pager can hold this for long, so it is not one of the pool's.
	conn, err := pg.Connect(ctx, m.dsn(), "conflicts", nil)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	found := false
	err = conflictlog.List(ctx, conn, filter, tables, func(c admin.Conflict) error { found = true; return send(c) })
	switch {
	case err != nil || found: // a table that was dropped keeps its conflicts
		return err
	case filter.ID != "":
		return noConflict(filter.ID)
	}
	return missing
}

// tablesOf is nil if no table is named.
func (m *member) tablesOf(ctx context.Context, typed string) ([]ident.Table, error) {
	if typed == "" {
		return nil, nil
	}
	return catalog.Family(ctx, m.db, typed)
}

func noConflict(id string) error {
	return &problem.Problem{What: fmt.Sprintf("the conflict log has no entry %q", id), Fix: "`mmctl conflicts` lists the entries, each after its ID"}
}

func (m *member) restore(ctx context.Context, request admin.RestoreRequest) (admin.Restored, error) {
	entry, found, err := conflictlog.Find(ctx, m.db, request.ID)
	if err != nil {
		return admin.Restored{}, err
	} else if !found {
		return admin.Restored{}, noConflict(request.ID)
	}
	table := ident.Table{Schema: entry.Schema, Name: entry.Table}
	err = apply.Restore(ctx, m.dsn(), table, entry.Key, entry.LoserRow)
	if pg.Clash(err) != nil {
		err = &problem.Problem{What: "cannot restore the row: " + err.Error(), Fix: "change or delete the row that holds the value now, and restore again"}
	}
	return admin.Restored{Table: table.String(), Key: entry.Key, Deleted: entry.LoserRow == nil}, err
}
