package main

import (
	"maps"
	"slices"
	"strings"

	"pgmm/internal/admin"
	"pgmm/internal/pg"
)

// valueText quotes a value where it could else be taken for NULL, for nothing or for two.
func valueText(value *string) string {
	switch {
	case value == nil:
		return "NULL"
	case *value == "" || *value == "NULL" || strings.ContainsAny(*value, " ,'"):
		return pg.Literal(*value)
	}
	return *value
}

// rowText is a row on one line, as in "id=1, name='a b'".
func rowText(row admin.Row) string {
	row = row.Shortened()
	var pairs []string
	for _, column := range slices.Sorted(maps.Keys(row)) {
		pairs = append(pairs, column+"="+valueText(row[column]))
	}
	return strings.Join(pairs, ", ")
}
