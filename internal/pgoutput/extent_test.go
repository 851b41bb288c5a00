package pgoutput

import (
	"testing"
	"time"

	"pgmm/internal/ident"
)

func TestStretchIsSizedByTheLast(t *testing.T) {
	for name, c := range map[string]struct {
		last extent
		at   whereabouts
		want int64
	}{
		"the first":        {want: leastMessages},
		"small rows":       {last: extent{messages: 100_000, bytes: 10 << 20, took: time.Second}, want: 300_000},
		"long rows":        {last: extent{messages: 16_000, bytes: 1 << 30, took: time.Second}, want: 8001},
		"a slow peer":      {last: extent{messages: 100_000, bytes: 10 << 20, took: 16 * time.Second}, want: 50_001},
		"much to reread":   {last: extent{messages: 10, bytes: 100, took: 16 * time.Second}, at: whereabouts{fetched: 512 << 20}, want: 256 << 10},
		"a very large one": {last: extent{messages: 3 << 20, bytes: 100 << 20, took: time.Second}, want: mostMessages},
	} {
		if got := c.at.next(1<<40, c.last.messages, c.last.fit()).messages; got != c.want {
			t.Errorf("%s: %d messages, want %d", name, got, c.want)
		}
	}
}

const mb = 1 << 20

func TestLargeTransactionIsFetchedAgainOnlyIfThatGetsFarther(t *testing.T) {
	const few, many = 1000, 1_000_000
	pieces := extent{messages: 100, bytes: 50 * mb, unfinished: map[uint32]int64{7: 99}}
	whole, nothing := extent{messages: 100, bytes: 50 * mb}, extent{}
	for name, c := range map[string]struct {
		got             extent
		pending         uint64
		end, goal, want ident.LSN
	}{
		"a near goal":                      {pieces, many, 612 * mb, 2000 * mb, 2000 * mb},
		"a far goal, a short stretch":      {pieces, few, 150 * mb, 7000 * mb, 612 * mb},
		"a far goal, few transactions":     {pieces, few, 612 * mb, 7000 * mb, 7000 * mb},
		"a far goal, many transactions":    {pieces, many, 612 * mb, 7000 * mb, 0},
		"too far a goal":                   {pieces, few, 612 * mb, 9000 * mb, 0},
		"no piece yet":                     {nothing, few, 612 * mb, 7000 * mb, 7000 * mb},
		"no piece in the first stretch":    {nothing, few, 356 * mb, 7000 * mb, 7000 * mb},
		"no piece yet, many transactions":  {nothing, many, 612 * mb, 7000 * mb, 0},
		"nothing for us, nearly all of it": {nothing, few, 150 * mb, 151 * mb, 0},
		"whole transactions":               {whole, few, 612 * mb, 7000 * mb, 0},
		"the goal is reached":              {pieces, few, 612 * mb, 612 * mb, 0},
	} {
		c.got.end = c.end
		if got := (whereabouts{fetched: 100 * mb, pending: c.pending}).farther(c.got, c.goal); got != c.want {
			t.Errorf("%s: fetched up to %s, want %s", name, got, c.want)
		}
	}
}

func TestHugeTransactionThatMayBeOpenIsLeftToASender(t *testing.T) {
	for open, want := range map[bool]ident.LSN{false: 7000 * mb, true: 0} {
		if got := (whereabouts{longWriter: open}).farther(extent{end: 512 * mb}, 7000*mb); got != want {
			t.Errorf("with a long writer %t: fetched up to %s, want %s", open, got, want)
		}
	}
}

func TestAllowanceGrowsWithALongStretch(t *testing.T) {
	for end, times := range map[ident.LSN]int64{0: 1, 612 * mb: 1, 100*mb + mostOfFew: 4} {
		bytes, silence := whereabouts{fetched: 100 * mb}.allowance(end)
		if bytes != uint64(times)<<31 || silence != time.Duration(times)*25*time.Second { //nolint:gosec // positive
			t.Errorf("up to %s: %d bytes and %s, want %d times 2 GB and 25 s", end, bytes, silence, times)
		}
	}
}

func TestStretchDoesNotEndRightBehindALargeTransaction(t *testing.T) {
	const few, many = 100, 100_000
	first, thin, full := extent{}, extent{end: 100 * mb, bytes: 9000}, extent{end: 100 * mb, bytes: 5 * mb}
	for name, c := range map[string]struct {
		last          extent
		pending       uint64
		goal, wantEnd ident.LSN
		wantMessages  int64
	}{
		"the first probes":                {first, few, 300 * mb, 108 * mb, leastMessages},
		"but not beyond the goal":         {first, 1, 101 * mb, 101 * mb, leastMessages},
		"after little, all the rest":      {thin, few, 300 * mb, 300 * mb, mostMessages},
		"after whole transactions":        {full, few, 300 * mb, 300 * mb, leastMessages},
		"the first of many transactions":  {first, many, 300 * mb, 300 * mb, leastMessages},
		"after little, many transactions": {thin, many, 300 * mb, 300 * mb, leastMessages},
		"the first of a longer backlog":   {first, few, 700 * mb, 356 * mb, leastMessages},
		"after little, a longer backlog":  {thin, few, 700 * mb, 612 * mb, leastMessages},
	} {
		at := whereabouts{restart: 100 * mb, fetched: 100 * mb, pending: c.pending}
		got := at.aroundLarge(at.next(c.goal, 0, 0), c.last, c.goal)
		if got.end != c.wantEnd || got.messages != c.wantMessages {
			t.Errorf("%s: %d messages up to %s, want %d up to %s", name, got.messages, got.end, c.wantMessages, c.wantEnd)
		}
		if want := name == "the first of a longer backlog"; got.large != want {
			t.Errorf("%s: small pieces is %t, want %t", name, got.large, want)
		}
	}
}
