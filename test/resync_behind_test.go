package test

import (
	"testing"

	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// Additive DDL needs only a majority, so in each case a node has yet to apply some when the command begins.
func TestTableCommandsBesideANodeThatIsBehindInDDL(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OneServer: true, Schema: `
		CREATE TABLE keyed (id int PRIMARY KEY); INSERT INTO keyed VALUES (1);
		CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY LIST (id);
		CREATE TABLE parted_1 PARTITION OF parted FOR VALUES IN (1)`})
	a, b, behind := c.ABC()
	const replicatedParts = `SELECT rel::text FROM mm.tables WHERE rel::text LIKE 'parted%' ORDER BY 1`

	t.Run("a resync keeps a column that its donor has yet to get", func(t *testing.T) {
		behind.Pause(t, a)
		a.Exec(t, `ALTER TABLE keyed ADD note text`)
		a.Exec(t, `UPDATE keyed SET note = 'kept'`)
		b.AwaitRows(t, `TABLE keyed`, "1|kept")
		result := inBackground(t, b, "resync", "keyed", "--from", behind.Name)
		awaitStatusText(t, b, "node b: waiting")
		behind.Resume(t, a)
		testpg.Must(t, result().Err())
		c.WantRows(t, `TABLE keyed`, "1|kept")
	})

	t.Run("an exclude covers a partition that the node asked has yet to get", func(t *testing.T) {
		behind.Pause(t, a)
		a.Exec(t, `CREATE TABLE parted_2 PARTITION OF parted FOR VALUES IN (2)`)
		behind.Ctl(t, "table", "exclude", "parted")
		behind.Resume(t, a)
		c.Wait(t)
		c.WantRows(t, replicatedParts)
	})

	t.Run("an include begins only on a node that has all partitions, and waits for the others", func(t *testing.T) {
		behind.Pause(t, a)
		a.Exec(t, `CREATE TABLE parted_3 PARTITION OF parted FOR VALUES IN (3)`)
		a.Exec(t, `INSERT INTO parted VALUES (3)`)
		wantText(t, behind.CtlFails(t, "table", "include", "parted"), `node "c" has yet to apply the latest DDL`)
		result := inBackground(t, b, "table", "include", "parted")
		awaitStatusText(t, b, "node c: waiting to apply the latest DDL")
		behind.Resume(t, a)
		testpg.Must(t, result().Err())
		c.WantRows(t, replicatedParts, "parted_1", "parted_2", "parted_3")
		c.WantRows(t, `TABLE parted`, "3")
	})

	t.Run("an exclude does not wait for a partition that is behind a stall", func(t *testing.T) {
		behind.Session(t, `SET mm.local_ddl = on; ALTER TABLE parted_1 ADD CHECK (false)`)
		a.Exec(t, `INSERT INTO parted VALUES (1)`)
		a.Exec(t, `CREATE TABLE parted_4 PARTITION OF parted FOR VALUES IN (4)`)
		a.Ctl(t, "table", "exclude", "parted")
		behind.AwaitRows(t, `SELECT count(*) FROM mm.excluded WHERE rel = to_regclass('parted_4')`, "1")
		c.WantRows(t, replicatedParts)
		behind.Session(t, `SET mm.local_ddl = on; ALTER TABLE parted_1 DROP CONSTRAINT parted_1_check`)
	})

	t.Run("an exclude goes by the partitions that a table has after fenced DDL", func(t *testing.T) {
		a.Ctl(t, "table", "include", "parted")
		behind.Session(t, `SET mm.local_ddl = on; CREATE TABLE obstacle ()`)
		a.Session(t, `BEGIN; ALTER TABLE parted DETACH PARTITION parted_4; CREATE TABLE obstacle (); COMMIT`)
		wantText(t, behind.CtlFails(t, "table", "exclude", "parted"), "has yet to apply the latest DDL")
		result := inBackground(t, a, "table", "exclude", "parted")
		awaitStatusText(t, a, "node c: waiting to apply the latest DDL")
		behind.Session(t, `SET mm.local_ddl = on; DROP TABLE obstacle`)
		testpg.Must(t, result().Err())
		c.WantRows(t, replicatedParts, "parted_4")
	})

	t.Run("an exclude waits for a table that is new", func(t *testing.T) {
		behind.Pause(t, a)
		a.Exec(t, `CREATE TABLE recent (id int PRIMARY KEY)`)
		result := inBackground(t, a, "table", "exclude", "recent")
		awaitStatusText(t, a, "node c: waiting to apply the latest DDL")
		behind.Resume(t, a)
		testpg.Must(t, result().Err())
		c.WantRows(t, `SELECT count(*) FROM mm.excluded WHERE rel = to_regclass('recent')`, "1")
	})

	t.Run("an exclude frees a relay that another link waits for", func(t *testing.T) {
		behind.Session(t, `SET mm.local_ddl = on; ALTER TABLE keyed ADD CHECK (id = 1)`)
		a.Exec(t, `INSERT INTO keyed VALUES (2)`)
		a.Exec(t, `CREATE TABLE last ()`)
		b.Session(t, `BEGIN; COMMENT ON TABLE keyed IS 'a has given up the turn'; ROLLBACK`)
		a.Kill(t)
		c.Forget(a)
		removal := inBackground(t, b, "leave", a.Name, "--force", "--yes")
		awaitStatusText(t, b, "cannot hand on a removed node's last changes")
		b.Ctl(t, "table", "exclude", "keyed")
		testpg.Must(t, removal().Err())
		behind.WantRows(t, `TABLE last`)
	})
}
