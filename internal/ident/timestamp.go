package ident

import "time"

// Timestamp is a time as PostgreSQL keeps it: microseconds since the year 2000.
// The zero value stands for none.
type Timestamp int64

const year2000 = 946684800_000000

// TimestampOf converts a time, dropping its nanoseconds.
func TimestampOf(t time.Time) Timestamp { return Timestamp(t.UnixMicro() - year2000) }

// Time converts to a time in UTC.
func (t Timestamp) Time() time.Time { return time.UnixMicro(int64(t) + year2000).UTC() }

func (t Timestamp) String() string { return t.Time().Format("2006-01-02 15:04:05.000000Z07:00") }
