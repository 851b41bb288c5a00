package node

import (
	"context"
	"errors"
	"slices"
	"strings"

	"pgmm/internal/admin"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
	"pgmm/internal/journal"
)

var errLimitReached = errors.New("limit reached")

func (m *member) browseJournal(ctx context.Context, filter admin.JournalFilter, send func(admin.Change) error) error {
	tables, err := m.tablesOf(ctx, filter.Table)
	if err != nil {
		return err
	}
	describer, sent := m.newDescriber(), 0
	err = journal.Backward(ctx, m.db, func(author ident.NodeID, at ident.Timestamp, c *change.Change) error {
		// Messages between nodes travel as changes to a table of ours.
		if c.Relation.Table.Schema == "mm" || tables != nil && !slices.Contains(tables, c.Relation.Table) {
			return nil
		}
		described, key, err := describer.describe(ctx, author, at, c)
		if err != nil || filter.Key != "" && !hasKey(described, key, filter.Key) {
			return err
		}
		if err := send(described); err != nil {
			return err
		}
		if sent++; sent == filter.Limit {
			return errLimitReached
		}
		return nil
	})
	if errors.Is(err, errLimitReached) {
		return nil
	}
	return err
}

// describer puts changes into the form that users see.
type describer struct {
	*member
	keys map[ident.Table][]string
}

func (m *member) newDescriber() describer { return describer{m, map[ident.Table][]string{}} }

// describe also returns the key's columns, in order.
func (d describer) describe(ctx context.Context, author ident.NodeID, at ident.Timestamp, c *change.Change) (admin.Change, []string, error) {
	name, columns := c.Relation.Table, c.Relation.Columns
	key, known := d.keys[name]
	if !known {
		if t, err := catalog.Load(ctx, d.db, name); err == nil {
			key = t.KeyColumns
		} else if !errors.Is(err, catalog.ErrNoTable) {
			return admin.Change{}, nil, err
		}
		d.keys[name] = key
	}
	var all, inKey []int
	for i, column := range columns {
		if all = append(all, i); slices.Contains(key, column) {
			inKey = append(inKey, i)
		}
	}
	member, _ := d.group.State().Member(author)
	described := admin.Change{
		Node: member.Name, CommittedAt: at.Time(), Table: name.String(), Op: c.Op.String(), Verdict: c.Verdict.String(),
		Old: c.Old.Named(columns, all), New: c.New.Named(columns, all),
	}
	if inKey != nil && c.New != nil {
		described.Key = c.New.Named(columns, inKey)
	} else if inKey != nil {
		described.Key = c.Old.Named(columns, inKey)
	}
	return described, key, nil
}

// hasKey reports whether the row had the typed key before or after the change. A truncation concerns every key.
func hasKey(c admin.Change, key []string, typed string) bool {
	return c.Old == nil && c.New == nil || rowHasKey(c.Old, key, typed) || rowHasKey(c.New, key, typed)
}

func rowHasKey(row admin.Row, key []string, typed string) bool {
	is := func(column, value string) bool { return row[column] != nil && *row[column] == value }
	if len(key) == 1 && (is(key[0], typed) || strings.HasPrefix(typed, key[0]+"=") && is(key[0], typed[len(key[0])+1:])) {
		return true // whatever commas it holds
	}
	parts := strings.Split(strings.TrimSuffix(strings.TrimPrefix(typed, "("), ")"), ",")
	for i, part := range parts {
		part = strings.TrimSpace(part)
		column, value, isPair := strings.Cut(part, "=")
		byName := isPair && (is(column, value) || is(column, strings.Trim(value, "'")))
		if !byName && (len(parts) != len(key) || !is(key[i], part)) {
			return false
		}
	}
	return true
}
