package pgbinary

import "bytes"

const (
	// groupDigits is how many decimal digits make one of a numeric's.
	groupDigits = 4
	// longestNumeric keeps the counts in a numeric's header within their ranges.
	longestNumeric = 1000
	negativeSign   = 0x4000
)

// numeric leaves it to the server to drop the zeros at either end.
func numeric(dst, text []byte) ([]byte, bool) {
	text, negative := bytes.CutPrefix(text, []byte("-"))
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	if len(whole) == 0 || len(text) > longestNumeric {
		return dst, false
	}
	before, after, sign := groupsFor(whole), groupsFor(fraction), 0
	if negative {
		sign = negativeSign
	}
	for _, field := range [...]int{before + after, before - 1, sign, len(fraction)} {
		dst = appendInt(dst, int64(field), 2)
	}
	valid := true
	for end := len(whole) - (before-1)*groupDigits; end <= len(whole); end += groupDigits {
		group, ok := number(whole[max(0, end-groupDigits):end])
		dst, valid = appendInt(dst, int64(group), 2), valid && ok
	}
	for start := 0; start < len(fraction); start += groupDigits {
		group, ok := padded(fraction[start:min(len(fraction), start+groupDigits)], groupDigits)
		dst, valid = appendInt(dst, int64(group), 2), valid && ok
	}
	return dst, valid
}

func groupsFor(digits []byte) int { return (len(digits) + groupDigits - 1) / groupDigits }

// number reads a few digits.
func number(digits []byte) (n int, ok bool) {
	for _, digit := range digits {
		if digit < '0' || digit > '9' {
			return 0, false
		}
		n = 10*n + int(digit-'0')
	}
	return n, true
}

// padded reads digits as if zeros followed them, up to a width.
func padded(digits []byte, width int) (n int, ok bool) {
	n, ok = number(digits)
	for range width - len(digits) {
		n *= 10
	}
	return n, ok
}
