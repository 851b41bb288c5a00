package fence

import (
	"slices"
	"strings"
	"testing"

	"pgmm/internal/change"
	"pgmm/internal/ident"
)

// Each letter is a write to that table, and f is fenced.
func TestLeads(t *testing.T) {
	table := func(letter rune) ident.Table { return ident.Table{Schema: "public", Name: string(letter)} }
	for history, want := range map[string]string{
		"abf abf abf":     "ab",
		"afz afz afz":     "a",
		"af af ab ab":     "",
		"aaafafaf":        "",
		"fbf af fbf fabf": "b",
	} {
		var txns []*change.Txn
		for writes := range strings.FieldsSeq(history) {
			txn := &change.Txn{}
			for _, letter := range writes {
				txn.Changes = append(txn.Changes, change.Change{Relation: &change.Relation{Table: table(letter)}})
			}
			txns = append(txns, txn)
		}
		var wanted []ident.Table
		for _, letter := range want {
			wanted = append(wanted, table(letter))
		}
		if got := leads(txns, []ident.Table{table('f')}); !slices.Equal(got, wanted) {
			t.Errorf("%s: the leads are %v, want %v", history, got, wanted)
		}
	}
}
