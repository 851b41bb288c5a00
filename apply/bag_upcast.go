package apply

import "pgmm/internal/change"

// DDL that adds a column rewrites the table's misses. Under REPEATABLE READ it cannot
// see those stored since its snapshot, so a miss may still lack the columns added last.

// missLiterals returns each literal that a miss of the piles' rows may have, and its pile.
func missLiterals(t *table, piles []*pile) (literals []string, owners []*pile) {
	keys := earlierKeys(t.Table)
	for _, p := range piles {
		literals, owners = append(literals, p.literal), append(owners, p)
		for _, key := range keys {
			// A row without columns is printed like one null.
			if len(key) == 0 || !isValue(p.row[len(key)], t.Columns[len(key)].Missing) {
				break
			}
			literals, owners = append(literals, string(p.row.AppendLiteral(nil, key))), append(owners, p)
		}
	}
	return literals, owners
}

func isValue(value []byte, want *string) bool {
	if value == nil || want == nil {
		return value == nil && want == nil
	}
	return string(value) == *want
}

// parseMiss returns a miss's row with all columns, or nil if the table never had its shape.
func parseMiss(t *table, literal []byte) change.Row {
	if row, err := change.ParseLiteral(literal, t.Key, len(t.Columns)); err == nil {
		return row
	}
	for _, key := range earlierKeys(t.Table) {
		row, err := change.ParseLiteral(literal, key, len(t.Columns))
		if err != nil {
			continue
		}
		for c := len(key); c < len(row); c++ {
			if missing := t.Columns[c].Missing; missing != nil {
				row[c] = append([]byte{}, *missing...)
			}
		}
		return row
	}
	return nil
}
