package test

import (
	"testing"

	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

func TestSequencesNeverCollide(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Schema: `
		CREATE SEQUENCE "Hi lo" INCREMENT 50;
		CREATE SEQUENCE small AS smallint;
		CREATE SEQUENCE late AS integer START 1; SELECT setval('late', 2000000000);
		CREATE TABLE t (
			id serial PRIMARY KEY,
			big bigint GENERATED ALWAYS AS IDENTITY UNIQUE CHECK (big < 2 ^ 53),
			block integer DEFAULT nextval('"Hi lo"') UNIQUE CHECK (block % 50 = 1));
		CREATE TABLE drawn (n smallint DEFAULT nextval('small'));
		INSERT INTO t SELECT FROM generate_series(1, 5)`})
	a, b, c := cluster.ABC()
	insertOnAll := func(t *testing.T) {
		t.Helper()
		for _, node := range cluster.Nodes {
			node.Exec(t, `INSERT INTO t SELECT FROM generate_series(1, 5); INSERT INTO drawn DEFAULT VALUES`)
		}
	}

	t.Run("those from before init", func(t *testing.T) {
		insertOnAll(t)
		cluster.Converge(t)
		cluster.WantRows(t, `SELECT count(*), count(*) FILTER (WHERE id <= 10) FROM t`, "20|10")
		wantText(t, b.Ctl(t, "status"), "sequence public.late is running out")
	})

	t.Run("setval cannot reach another node's range", func(t *testing.T) {
		if _, err := a.DB.Exec(t.Context(), `SELECT setval('t_id_seq', max(id)) FROM t`); pg.Code(err) != "22003" {
			t.Errorf("setval: %v", err)
		}
	})

	t.Run("a spare range serves without a majority", func(t *testing.T) {
		const draw = `INSERT INTO drawn SELECT FROM mm.sequences, generate_series(1, (range_max - range_min) * $1::integer / 100) WHERE sequence = 'small'::regclass`
		before := b.Int(t, `SELECT range_max FROM mm.sequences WHERE sequence = 'small'::regclass`)
		b.Exec(t, draw, 55)
		b.AwaitRows(t, `SELECT sequence::text FROM mm.sequences WHERE has_spare_range`, "small")
		a.Kill(t)
		c.Kill(t)
		b.Exec(t, draw, 40)
		testpg.Eventually(t, "the next range", func() bool {
			return b.Int(t, `SELECT range_min FROM mm.sequences WHERE sequence = 'small'::regclass`) > before
		})
		b.Exec(t, draw, 40)
		insertOnAll(t)
		a.Start(t)
		c.Start(t)
		cluster.Converge(t)
	})

	t.Run("a node is replaced", func(t *testing.T) {
		c.Kill(t)
		a.Ctl(t, "leave", "c", "--force", "--yes")
		cluster.Forget(c)
		cluster.AddNode(t, testcluster.NodeOptions{Name: "c"}).Join(t, b)
		insertOnAll(t)
		cluster.Converge(t)
		cluster.WantRows(t, `SELECT count(*) FROM t`, "50")
		cluster.WantRows(t, `SELECT count(*) - count(DISTINCT n) FROM drawn`, "0")
	})

	t.Run("RESTART IDENTITY stays in range", func(t *testing.T) {
		b.Exec(t, `TRUNCATE t RESTART IDENTITY`)
		cluster.Wait(t)
		insertOnAll(t)
		cluster.Converge(t)
		cluster.WantRows(t, `SELECT count(*) FROM t`, "15")
	})
	cluster.WantRows(t, `SELECT count(*) FROM mm.conflicts`, "0")
}
