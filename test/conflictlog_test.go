package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgmm/internal/admin"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

func TestConflictLogJournalAndSkip(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Args: []string{"--journal-retention", "10m"}, Schema: `
		CREATE TABLE t (id int PRIMARY KEY, v text, same text DEFAULT 'same');
		INSERT INTO t SELECT generate_series(1, 3), 'old';
		CREATE TABLE stock (region text, item int, code text UNIQUE, PRIMARY KEY (region, item))`})
	a, b, third := c.ABC()
	conflicts := func(args ...string) []admin.Conflict {
		return testcluster.JSON[[]admin.Conflict](t, third, append([]string{"conflicts"}, args...)...)
	}
	if got := third.Ctl(t, "conflicts", "--json"); got != "[]\n" {
		t.Errorf("an empty log is %q", got)
	}
	a.Pause(t)
	b.Pause(t)
	a.Exec(t, `UPDATE t SET v = E'from a\x1b[2J' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO stock VALUES ('eu', 1, 'x')`)
	b.Exec(t, `UPDATE t SET v = 'from b' WHERE id IN (1, 2); INSERT INTO stock VALUES ('us', 1, 'x')`)
	a.Resume(t)
	b.Resume(t)
	c.Wait(t)
	idOf := func(kind string) string { return conflicts("--kind", kind)[0].ID }

	t.Run("any node lists the cluster's conflicts", func(t *testing.T) {
		got := conflicts("--kind", "update_update")[0]
		if got.Table != "public.t" || *got.Key["id"] != "1" || got.Winner.Node != "b" || got.Loser.Node != "a" || *got.Loser.Row["v"] != "from a\x1b[2J" ||
			!got.Loser.CommittedAt.Before(got.Winner.CommittedAt) || !slices.Equal(got.Differing, []string{"v"}) {
			t.Errorf("conflict = %+v", got)
		}
		wantText(t, strings.Join(strings.Fields(third.Ctl(t, "conflicts", "--table", "t")), " "),
			"update_update in public.t (id=1) winner: b loser: a", `id 1 1 * v 'from b' 'from a\x1b[2J' same same same`, "loser: a, deleted")
		tomorrow := time.Now().UTC().Add(24 * time.Hour).Format(time.DateOnly)
		for filter, want := range map[string]int{
			"": 3, "--table public.stock": 1, "--table T": 2, "--author a": 3, "--author c": 0, "--limit 1": 1,
			"--since 1h": 3, "--until 1h": 0, "--since " + tomorrow: 0, got.ID: 1,
		} {
			if found := conflicts(strings.Fields(filter)...); len(found) != want {
				t.Errorf("conflicts %s lists %d, want %d", filter, len(found), want)
			}
		}
		for filter, want := range map[string]string{
			"--table nope": "no such table", "--table t;": "not a table's name", "--author nobody": "no node named", "restore 00": "no entry",
		} {
			wantText(t, third.CtlFails(t, append([]string{"conflicts"}, strings.Fields(filter)...)...), want)
		}
	})

	t.Run("the journal has each change with its verdict", func(t *testing.T) {
		list := func(args ...string) (lines []string) {
			for _, c := range testcluster.JSON[[]admin.Change](t, b, append([]string{"journal"}, args...)...) {
				lines = append(lines, fmt.Sprint(c.Node, " ", c.Op, " ", c.Table, " ", c.Verdict))
			}
			return lines
		}
		if got, want := list("--table", "t"), []string{"a delete public.t lost", "a update public.t lost"}; !slices.Equal(got, want) {
			t.Errorf("journal = %q, want %q", got, want)
		}
		for key, want := range map[string]int{"2": 1, "id=2": 1, "eu,1": 1, "(eu, 1)": 1, "item=1, region='eu'": 1, "us,1": 0, "9": 0} {
			if got := list("--key", key); len(got) != want {
				t.Errorf("journal --key %s = %q, want %d", key, got, want)
			}
		}
		wantText(t, b.Ctl(t, "journal", "--key", "1"), `v='from a\x1b[2J'`, "lost")
	})

	t.Run("restore writes the loser back everywhere", func(t *testing.T) {
		third.Exec(t, "ALTER TABLE t RENAME v TO w")
		wantText(t, third.CtlFails(t, "conflicts", "restore", idOf("update_update")), `column "v", which may since have become "w"`)
		third.Exec(t, "ALTER TABLE t RENAME w TO v")
		third.Ctl(t, "conflicts", "restore", idOf("update_update"))
		wantText(t, third.Ctl(t, "conflicts", "restore", idOf("update_delete")), "Deleted (id=2)")
		wantText(t, third.CtlFails(t, "conflicts", "restore", idOf("unique")), "stock_code_key", "restore again")
		third.Exec(t, "UPDATE stock SET code = 'y'")
		third.Ctl(t, "conflicts", "restore", idOf("unique"))
		c.Converge(t)
		c.WantRows(t, "SELECT id, v FROM t ORDER BY id", "1|from a\x1b[2J", "3|old")
		c.WantRows(t, "SELECT region, code FROM stock ORDER BY 1", "eu|x", "us|y")
	})

	t.Run("a change that cannot apply is set aside, read and retried", func(t *testing.T) {
		wantText(t, b.CtlFails(t, "skip"), "nothing to skip")
		b.Session(t, "SET mm.local_ddl = on; ALTER TABLE t ADD CONSTRAINT small CHECK (id < 100)")
		stall := func(sql string) {
			a.Exec(t, sql)
			testpg.Eventually(t, "the link to stall", func() bool { return b.LinkFrom(t, a).State == admin.LinkStalled })
		}
		stall("INSERT INTO t VALUES (10, 'fine'), (100, 'too big')")
		a.Exec(t, "INSERT INTO t VALUES (11, 'behind it')")
		mend := "mmctl --node " + b.Address + " skip --from a"
		wantText(t, third.CtlFails(t, "status"), "link a -> b, stalled for", "public.t", "(id)=(100)", `check constraint "small"`, mend)
		wantText(t, third.CtlFails(t, "skip"), mend)

		id := fmt.Sprint(testcluster.JSON[admin.Skipped](t, b, "skip").ID)
		c.Wait(t)
		b.WantRows(t, "SELECT id FROM t WHERE id >= 10", "11")
		wantText(t, a.Ctl(t, "status"), "node b: it lacks 1 transaction")
		wantText(t, b.Ctl(t, "skip", "list"), id, "(id)=(100)")
		wantText(t, b.Ctl(t, "skip", "show", id), "v=fine", "v='too big'")
		wantText(t, b.CtlFails(t, "skip", "retry", id), "still cannot be applied")

		stall("INSERT INTO t VALUES (200, 'unwanted'); DELETE FROM t WHERE id = 3")
		b.Ctl(t, "skip", "discard", "--yes", fmt.Sprint(testcluster.JSON[admin.Skipped](t, b, "skip", "--from", "a").ID))

		b.Session(t, "SET mm.local_ddl = on; ALTER TABLE t DROP CONSTRAINT small")
		b.Ctl(t, "skip", "retry", id)
		b.WantRows(t, "SELECT id FROM t ORDER BY id", "1", "3", "10", "11", "100")
		wantText(t, b.CtlFails(t, "skip", "show", id), "no transaction")
		wantText(t, b.Ctl(t, "skip", "list", "--json"), "[]")
		b.WantRows(t, "SELECT roname FROM pg_replication_origin WHERE roname ~ 'retry'")
	})
}
