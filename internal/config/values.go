package config

import (
	"errors"
	"fmt"
	"math"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The types in this file are flag values. Their errors do not repeat the
// value, which could be a DSN in the wrong place.

// Path names a file or a folder.
type Path string

// Set implements pflag.Value.
func (p *Path) Set(text string) error { *p = Path(text); return nil }

func (p *Path) String() string { return string(*p) }

// Type implements pflag.Value.
func (*Path) Type() string { return "path" }

// Address is HOST:PORT, or empty.
type Address string

// Set implements pflag.Value.
func (a *Address) Set(text string) error {
	if text != "" {
		host, port, err := net.SplitHostPort(text)
		if err == nil {
			_, err = strconv.ParseUint(port, 10, 16)
		}
		if err != nil || strings.ContainsAny(host, "/@= ") {
			return errors.New("an address is HOST:PORT, such as 127.0.0.1:7400")
		}
	}
	*a = Address(text)
	return nil
}

func (a *Address) String() string { return string(*a) }

// Type implements pflag.Value.
func (*Address) Type() string { return "host:port" }

// Duration is a length of time that is not negative: Go's form, or whole days as in "30d".
type Duration time.Duration

// Day is the longest unit of a Duration.
const Day = 24 * time.Hour

// Set implements pflag.Value.
func (d *Duration) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		var n uint64
		n, err = strconv.ParseUint(days, 10, 16)
		parsed = time.Duration(n) * Day
	}
	if err != nil || parsed < 0 {
		return errors.New("a duration is a number with a unit, such as 500ms, 30s, 5m, 12h or 30d")
	}
	*d = Duration(parsed)
	return nil
}

func (d *Duration) String() string {
	switch span := time.Duration(*d); {
	case span == 0:
		return "0"
	case span%Day == 0:
		return fmt.Sprintf("%dd", span/Day)
	case span%time.Minute == 0 && span < time.Hour:
		return fmt.Sprintf("%dm", span/time.Minute)
	default:
		return span.String()
	}
}

// Type implements pflag.Value.
func (*Duration) Type() string { return "duration" }

// Size is a number of bytes, written with PostgreSQL's units, each 1024 times the last.
type Size int64

var sizePattern = regexp.MustCompile(`^(\d+) ?(?:([KMGT])I?)?B?$`)

// Set implements pflag.Value.
func (s *Size) Set(text string) error {
	if parts := sizePattern.FindStringSubmatch(strings.ToUpper(text)); parts != nil {
		shift := 10 * strings.Index(" KMGT", parts[2])
		if n, err := strconv.ParseInt(parts[1], 10, 64); err == nil && n <= math.MaxInt64>>shift {
			*s = Size(n << shift)
			return nil
		}
	}
	return errors.New("a size is a whole number with a unit, such as 512MB or 20GB")
}

func (s *Size) String() string {
	n, units := int64(*s), []string{"", "kB", "MB", "GB", "TB"}
	for n != 0 && n%1024 == 0 && len(units) > 1 {
		n, units = n/1024, units[1:]
	}
	return fmt.Sprint(n, units[0])
}

// Type implements pflag.Value.
func (*Size) Type() string { return "size" }
