package apply

import (
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

func TestWhichTablesAnAttemptLocks(t *testing.T) {
	in := func(name string, err error) error { return inTable(ident.Table{Schema: "s", Name: name}, err) }
	deadlock, timeout := &pgconn.PgError{Code: pg.DeadlockDetected}, &pgconn.PgError{Code: pg.LockNotAvailable}
	clash := func(value string) error { return in("a", &pgconn.PgError{Code: pg.UniqueViolation, Detail: value}) }
	refused := func(name string, err error) error { return in(name, fmt.Errorf("%w: %w", errCrowdStays, err)) }
	type attempt struct {
		fails error
		next  string
	}
	for name, attempts := range map[string][]attempt{
		"a long transaction": {{in("a", timeout), "[]"}, {in("a", timeout), "[]"}, {in("a", timeout), "[]"}, {in("a", timeout), "[]"}},
		"the writers' order outlasts a rest": {
			{in("a", deadlock), "[]"}, {in("b", deadlock), "[]"}, {in("b", deadlock), "[s.b s.a]"},
			{refused("a", deadlock), "[s.a s.b]"}, {refused("a", timeout), "[]"}, {in("b", deadlock), "[s.a s.b]"},
		},
		"a clash that is there for good": slices.Repeat([]attempt{{clash("1"), "[]"}}, 2*raceLimit),
		"clashes with ever new values": {
			{clash("1"), "[]"}, {clash("2"), "[]"}, {clash("3"), "[]"}, {clash("4"), "[]"}, {clash("5"), "[]"}, {clash("6"), "[s.a]"},
			{clash("7"), "[]"}, {clash("8"), "[]"}, {clash("9"), "[]"}, {clash("10"), "[]"},
		},
		"a race that no lock prevents": {
			{in("a", errRaced), "[]"}, {in("a", errRaced), "[]"}, {in("a", errRaced), "[s.a]"},
			{in("a", errRaced), "[]"}, {in("a", errRaced), "[]"}, {in("a", errRaced), "[]"}, {in("a", errRaced), "[]"},
		},
	} {
		var e effort
		for i, a := range attempts {
			e.raise(a.fails)
			if got := fmt.Sprint(e.crowd.toLock()); got != a.next {
				t.Errorf("%s: after attempt %d it locks %s, want %s", name, i+1, got, a.next)
			}
		}
	}
}
