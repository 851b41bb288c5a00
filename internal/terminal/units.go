package terminal

import (
	"fmt"
	"time"
)

// Bytes is a size in PostgreSQL's units, such as "1.5 MB".
func Bytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, units := float64(n)/1024, []string{"kB", "MB", "GB", "TB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}

// Duration is a length of time to the precision that a person wants.
func Duration(d time.Duration) string {
	switch {
	case d < 0:
		return "-" + Duration(d.Abs())
	case d < time.Second:
		return fmt.Sprintf("%dms", d.Milliseconds())
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	case d < 48*time.Hour:
		return d.Round(time.Second).String()
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}

// Ago is how long before now something happened, or "never".
func Ago(t, now time.Time) string {
	if t.IsZero() {
		return "never"
	}
	return Duration(max(now.Sub(t), 0)) + " ago"
}

// Time is an instant in UTC, to the microsecond as PostgreSQL keeps it.
func Time(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.000000Z") }

// Count is a number with its noun, such as "1 table" or "2 tables".
func Count[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
