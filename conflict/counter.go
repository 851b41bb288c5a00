package conflict

import (
	"bytes"
	"fmt"
	"math/big"
	"strconv"

	"pgmm/internal/change"
)

// count returns local + next - old in one column. A row that is absent counts as 0.
func count(local, old, next change.Row, column int) ([]byte, error) {
	var terms [3][]byte
	for i, row := range [3]change.Row{local, next, old} {
		terms[i] = []byte{'0'}
		if row != nil {
			terms[i] = row[column]
		}
	}
	if sum, ok := countSmall(terms); ok {
		return strconv.AppendInt(nil, sum, 10), nil
	}
	var values [3]big.Rat
	scale := 0
	for i, term := range terms {
		if _, ok := values[i].SetString(string(term)); !ok {
			return nil, fmt.Errorf("a counter must be a finite number, and this one is %q", term)
		}
		_, fraction, _ := bytes.Cut(term, []byte{'.'})
		scale = max(scale, len(fraction))
	}
	sum := new(big.Rat).Add(&values[0], &values[1])
	return []byte(sum.Sub(sum, &values[2]).FloatString(scale)), nil
}

// countSmall adds integers that are too small to overflow.
func countSmall(terms [3][]byte) (sum int64, ok bool) {
	var values [3]int64
	for i, term := range terms {
		var err error
		if values[i], err = strconv.ParseInt(string(term), 10, 61); err != nil {
			return 0, false
		}
	}
	return values[0] + values[1] - values[2], true
}
