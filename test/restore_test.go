package test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

func TestToolsLeaveANodesOwnTablesAlone(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, OneServer: true, Schema: `
		CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
		CREATE FUNCTION positive(int) RETURNS bool IMMUTABLE LANGUAGE sql RETURN $1 > 0; CREATE TABLE coded (id int CHECK (positive(id)))`})
	a, b := c.Nodes[0], c.Nodes[1]

	t.Run("a member's dump is restored into its cluster", func(t *testing.T) {
		dump := filepath.Join(t.TempDir(), "dump")
		b.Exec(t, `INSERT INTO coded VALUES (1)`)
		a.Ctl(t, "table", "exclude", "t")
		c.Wait(t)
		testpg.Must(t, exec.CommandContext(t.Context(), a.Server.Program("pg_dump"), "-Fc", "-f", dump, a.PrintableDSN()).Run())
		a.Exec(t, `DROP TABLE t`)
		said, _ := exec.CommandContext(t.Context(), a.Server.Program("pg_restore"), "-d", a.PrintableDSN(), dump).CombinedOutput() // it goes on after errors
		wantText(t, string(said), "table mm.excluded belongs to pgmm", "table mm.journal belongs to pgmm", "this function belongs to pgmm")
		c.WaitHealthy(t)
		b.Exec(t, `INSERT INTO t VALUES (2)`)
		c.Converge(t)
		c.WantRows(t, `TABLE t ORDER BY id`, "1", "2")
	})

	t.Run("every table is truncated", func(t *testing.T) {
		all := a.Rows(t, `SELECT string_agg(format('%I.%I', schemaname, tablename), ', ') FROM pg_tables WHERE schemaname IN ('public', 'mm')`)[0]
		ddlWantError(t, ddlTry(t, a, `SET session_replication_role = replica; TRUNCATE `+all), "0A000", "Leave out the schemas mm and mm_private")
		a.Exec(t, `TRUNCATE mm.conflict_log`)
	})
}
