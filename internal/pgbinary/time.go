package pgbinary

import (
	"bytes"
	"time"

	"pgmm/internal/ident"
)

const (
	daySeconds     = 24 * 60 * 60
	fractionDigits = 6
)

func date(dst, text []byte) ([]byte, bool) {
	days, ok := readDate(text)
	return appendInt(dst, days, 4), ok
}

func timestampInUTC(dst, text []byte) ([]byte, bool) {
	text, inUTC := bytes.CutSuffix(text, []byte("+00"))
	dst, ok := timestamp(dst, text)
	return dst, ok && inUTC
}

func timestamp(dst, text []byte) ([]byte, bool) {
	day, text, _ := bytes.Cut(text, []byte(" "))
	clock, fraction, dotted := bytes.Cut(text, []byte("."))
	days, dayOK := readDate(day)
	hour, minute, second, clockOK := readThree(clock, 2, ':')
	if !dayOK || !clockOK || hour > 23 || minute > 59 || second > 59 || dotted && len(fraction) == 0 || len(fraction) > fractionDigits {
		return dst, false
	}
	micros, ok := padded(fraction, fractionDigits)
	seconds := days*daySeconds + int64(3600*hour+60*minute+second)
	return appendInt(dst, seconds*1_000_000+int64(micros), 8), ok
}

// readDate takes the years 1 to 9999, and returns the days since PostgreSQL's epoch.
func readDate(text []byte) (days int64, ok bool) {
	year, month, day, ok := readThree(text, 4, '-')
	midnight := time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	// A day that its month lacks is moved into another.
	return int64(ident.TimestampOf(midnight)) / (daySeconds * 1_000_000), ok && year > 0 && int(midnight.Month()) == month
}

// readThree reads three numbers with a separator between them: one of so many digits, and two of two.
func readThree(text []byte, digits int, separator byte) (a, b, c int, ok bool) {
	if len(text) != digits+len("-01-01") || text[digits] != separator || text[digits+3] != separator {
		return 0, 0, 0, false
	}
	a, aOK := number(text[:digits])
	b, bOK := number(text[digits+1 : digits+3])
	c, cOK := number(text[digits+4:])
	return a, b, c, aOK && bOK && cOK
}
