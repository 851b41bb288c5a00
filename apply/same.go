package apply

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

const (
	// separator stands between joined values.
	separator = 0x1f
	// joinFrom is the number of values from which joining them is worth a statement that depends on them.
	joinFrom = 2000
	// mostJoined leaves room for the separator among a function's 100 arguments.
	mostJoined = 99
	// mostDigested leaves room for the 1,600 columns of a table among a query's 1,664.
	mostDigested = 32
)

// survey is what the rows of a statement hold in one column.
type survey struct {
	bytes int
	// awkward means a NULL or a separator.
	awkward bool
}

func surveyColumns(rows []change.Row) []survey {
	columns := make([]survey, len(rows[0]))
	for _, row := range rows {
		for c, value := range row {
			s := &columns[c]
			s.bytes += len(value)
			s.awkward = s.awkward || value == nil || bytes.IndexByte(value, separator) >= 0
		}
	}
	return columns
}

// sameSQL is the condition that the row t, found by an exact key, prints as its match in rows, counters aside.
// A key with a rival is compared too. Its row is found by place, which
// older minor releases, such as 17.6, do not check again after a lock wait.
func sameSQL(t *table, p *params, rows []change.Row) string {
	var quoted, joined []int
	var terms []string
	for c, s := range surveyColumns(rows) {
		switch {
		case t.Columns[c].Counter || !t.KeyHasRival && slices.Contains(t.Key, c):
		case s.bytes >= longValue*len(rows) && len(terms) < mostDigested:
			terms = append(terms, sameDigestSQL(t.Table, p, rows, c))
		case s.awkward || len(rows)*len(t.Columns) < joinFrom:
			quoted = append(quoted, c)
		default:
			joined = append(joined, c)
		}
	}
	for some := range slices.Chunk(joined, mostJoined) {
		terms = append(terms, sameJoinedSQL(t.Table, p, rows, some))
	}
	if len(quoted) > 0 || len(terms) == 0 {
		terms = append(terms, rowText(t.Table, quoted)+" = "+p.literals(rows, quoted))
	}
	return strings.Join(terms, " AND ")
}

// sameJoinedSQL takes half the time of printing a row. Without NULLs, t's text has a separator between
// any two columns. The rows' has no others, so the texts are equal only if each column is.
func sameJoinedSQL(t *catalog.Table, p *params, rows []change.Row, columns []int) string {
	var text []byte
	seen := p.column(func(i int) []byte {
		text = text[:0]
		for _, c := range columns {
			text = append(append(text, separator), rows[i][c]...)
		}
		return text[1:]
	})
	return fmt.Sprintf(`pg_catalog.num_nulls(%[1]s) = 0 AND pg_catalog.concat_ws(E'\x%[2]x', %[1]s) COLLATE pg_catalog."C" = %[3]s`,
		columnList(t, columns), separator, seen)
}

// sameDigestSQL compares long values by their SHA-256, to spare sending them.
// Unlike a cast, concat prints as the stream does, and num_nulls does not look inside a row.
func sameDigestSQL(t *catalog.Table, p *params, rows []change.Row, column int) string {
	return fmt.Sprintf(
		`CASE WHEN pg_catalog.num_nulls(t.%[1]s) = 0 THEN pg_catalog.sha256(pg_catalog.textsend(pg_catalog.concat(t.%[1]s))) END
		IS NOT DISTINCT FROM pg_catalog.decode(%[2]s, 'hex')`,
		ident.Quote(t.Columns[column].Name), p.column(func(i int) []byte { return digest(rows[i][column]) }))
}

func digest(value []byte) []byte {
	if value == nil {
		return nil
	}
	sum := sha256.Sum256(value)
	return hex.AppendEncode(nil, sum[:])
}
