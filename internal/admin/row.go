package admin

import "unicode/utf8"

// maxShownBytes bounds a value that is only to be looked at.
const maxShownBytes = 200

// Row maps columns to values in PostgreSQL's text form. A nil value is NULL.
type Row map[string]*string

// Shortened returns the row with long values cut, and marked so.
func (r Row) Shortened() Row {
	if r == nil {
		return nil
	}
	short := make(Row, len(r))
	for column, value := range r {
		if value != nil && len(*value) > maxShownBytes {
			end := maxShownBytes
			for end > 0 && !utf8.RuneStart((*value)[end]) {
				end--
			}
			value = new((*value)[:end] + "…")
		}
		short[column] = value
	}
	return short
}
