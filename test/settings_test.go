package test

import (
	"testing"

	"pgmm/internal/localpg"
	"pgmm/internal/testcluster"
)

func TestSettingsThatDefeatANodeAreReported(t *testing.T) {
	t.Parallel()
	_, newer := testcluster.Versions(t)
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, Each: []testcluster.NodeOptions{
		{Postgres: localpg.Options{Install: newer}}, {Postgres: localpg.Options{Install: newer}}}})
	a, b := c.Nodes[0], c.Nodes[1]
	alterSystem := func(change string) {
		a.Exec(t, `ALTER SYSTEM `+change)
		a.Exec(t, `SELECT pg_reload_conf()`)
	}

	a.Exec(t, `ALTER EVENT TRIGGER mm_ddl_end DISABLE`)
	wantText(t, b.CtlFails(t, "status"), "ALTER EVENT TRIGGER mm_ddl_end ENABLE ALWAYS;")
	a.Exec(t, `ALTER EVENT TRIGGER mm_ddl_end ENABLE ALWAYS`)

	if newer.Major >= 17 {
		alterSystem(`SET event_triggers = off`)
		awaitStatusText(t, b, "event_triggers is off")
		a.Ctl(t, "ddl", "-c", "CREATE TABLE t (id int)")
		b.WantRows(t, `SELECT count(*) FROM t`, "0")
		alterSystem(`RESET event_triggers`)
		c.WaitHealthy(t)
		a.Exec(t, `CREATE ROLE migrator; ALTER ROLE migrator SET event_triggers = false`)
		wantText(t, b.CtlFails(t, "status"), "event_triggers is off")
		a.Exec(t, `DROP ROLE migrator`)
	}
	c.WaitHealthy(t)

	b.Exec(t, `DROP EVENT TRIGGER mm_ddl_drop`)
	wantText(t, a.CtlFails(t, "status"), "an event trigger of pgmm was dropped", "mmctl leave b --force")

	alterSystem(`SET synchronous_standby_names = 'ANY 1 (*)'`)
	awaitStatusText(t, b, "takes pgmm's links for synchronous standbys")
	a.AwaitRows(t, `SELECT sync_state FROM pg_stat_replication`, "quorum")
}
