package test

import (
	"fmt"
	"strings"
	"testing"

	"pgmm/internal/localpg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

func TestLimits(t *testing.T) {
	t.Parallel()
	// columns repeats a format for each of the 1,599 columns besides the first.
	columns := func(format string) string {
		list := make([]string, 1599)
		for i := range list {
			list[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(list, ", ")
	}
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, Schema: `
		CREATE TABLE wide (id int PRIMARY KEY, ` + columns("c%d smallint") + `); INSERT INTO wide VALUES (1), (2), (3);
		CREATE TABLE large (id int PRIMARY KEY, n int, v text); ALTER TABLE large ALTER v SET STORAGE EXTERNAL`})
	a, b := c.Nodes[0], c.Nodes[1]

	t.Run("tables of 1,600 columns", func(t *testing.T) {
		b.Exec(t, `CREATE TABLE wide_bag (id int, `+columns("c%d smallint")+`); INSERT INTO wide_bag VALUES (1), (2)`)
		c.Wait(t)
		a.Pause(t)
		b.Pause(t)
		b.Exec(t, `UPDATE wide SET c0 = 2 WHERE id = 1; INSERT INTO wide VALUES (4)`)
		for _, table := range []string{"wide", "wide_bag"} {
			a.Exec(t, `UPDATE `+table+` SET `+columns("c%d = 3")+` WHERE id <> 2; DELETE FROM `+table+` WHERE id = 2; INSERT INTO `+table+` VALUES (4)`)
		}
		a.Resume(t)
		b.Resume(t)
		c.Converge(t)
		b.WantRows(t, `SELECT id, c0, c1598 FROM wide ORDER BY 1`, "1|3|3", "3|3|3", "4|NULL|NULL")
		b.WantRows(t, `SELECT count(*) FROM mm.conflicts`, "2")
		a.Ctl(t, "verify")
	})

	t.Run("a row of 100 MB", func(t *testing.T) {
		const digest = `SELECT n, length(v), hashtext(v) FROM large`
		a.Exec(t, `INSERT INTO large VALUES (1, 1, repeat(repeat('"0123\6789', 1 << 10), 10 << 10))`)
		c.Wait(t)
		b.Exec(t, `UPDATE large SET n = 2`)
		c.Wait(t)
		a.WantRows(t, digest, b.Rows(t, digest)...)
		a.WantRows(t, `SELECT n, length(v) >> 20 FROM large`, "2|100")
	})

	t.Run("DDL beyond a limit is refused", func(t *testing.T) {
		comment := func(bytes int) error {
			_, err := a.DB.Exec(t.Context(), `COMMENT ON TABLE large IS '`+strings.Repeat("x", bytes)+`'`)
			return err
		}
		ddlWantError(t, comment(16<<20), "54000", "longer than the limit of 16 MB")
		testpg.Must(t, comment(15<<20))
		b.AwaitRows(t, `SELECT length(obj_description('large'::regclass)) >> 20`, "15")

		a.Exec(t, `UPDATE mm.ddl_limits SET tables = 1 + (SELECT count(*) FROM mm.tables)`)
		a.Exec(t, `CREATE TABLE last ()`)
		_, err := a.DB.Exec(t.Context(), `CREATE TABLE one_more ()`)
		ddlWantError(t, err, "54000", "tables is reached")
	})
}

func TestNodesThatDiffer(t *testing.T) {
	t.Parallel()
	older, newer := testcluster.Versions(t)
	c := testcluster.Start(t, testcluster.Options{
		Each:   []testcluster.NodeOptions{{Postgres: localpg.Options{Install: older}}, {Postgres: localpg.Options{Install: newer}}},
		Schema: `CREATE TABLE words (word text PRIMARY KEY, n int); INSERT INTO words SELECT unnest('{a, B, c, _d, é, Z}'::text[]), 1`,
		Prepare: func(c *testcluster.Cluster) {
			c.Nodes[1].DB.Reset()
			admin := testpg.Connect(t, c.Nodes[1].Server.DSN("postgres"))
			testpg.Exec(t, admin, `DROP DATABASE app`)
			testpg.Exec(t, admin, `CREATE DATABASE app TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'`)
		},
	})
	a, b := c.Nodes[0], c.Nodes[1]

	t.Run("DDL goes both ways between major versions", func(t *testing.T) {
		for _, author := range c.Nodes {
			author.Exec(t, strings.ReplaceAll(`
				CREATE TYPE @_mood AS ENUM ('sad');
				CREATE TABLE @ (id serial PRIMARY KEY, n int NOT NULL, twice int GENERATED ALWAYS AS (n * 2) STORED, mood @_mood);
				INSERT INTO @ (n) VALUES (1)`, "@", "by_"+author.Name))
			c.Wait(t)
			for i, change := range []string{`ADD at timestamptz DEFAULT now()`, `ADD token uuid DEFAULT gen_random_uuid()`,
				`ALTER at SET NOT NULL`, `ALTER id TYPE bigint`, `RENAME n TO m`, `DROP mood`} {
				c.Nodes[i%2].Exec(t, `ALTER TABLE by_`+author.Name+` `+change)
			}
			for _, writer := range c.Nodes {
				c.Wait(t)
				writer.Exec(t, `INSERT INTO by_`+author.Name+` (m) VALUES (2)`)
			}
		}
		c.Converge(t)
		c.WantRows(t, `SELECT sum(twice) FROM (TABLE by_a UNION ALL TABLE by_b) t`, "20")
	})

	t.Run("an extension that a peer lacks is refused", func(t *testing.T) {
		if older.Major >= 17 || newer.Major < 17 {
			t.Skip("adminpack must come with just one of the two versions")
		}
		_, err := a.DB.Exec(t.Context(), `CREATE EXTENSION adminpack`)
		ddlWantError(t, err, "0A000", `extension "adminpack" is not available on node "b"`)
		c.WantRows(t, `SELECT extname FROM pg_extension`, "plpgsql")
	})

	t.Run("a tablespace that a peer lacks is refused", func(t *testing.T) {
		create := func(node *testcluster.Node) {
			conn := node.Connect(t)
			testpg.Exec(t, conn, "SET allow_in_place_tablespaces = on")
			testpg.Exec(t, conn, "CREATE TABLESPACE fast LOCATION ''")
		}
		create(a)
		const statement = `CREATE TABLE placed (id int) TABLESPACE fast`
		_, err := a.DB.Exec(t.Context(), statement)
		ddlWantError(t, err, "0A000", `tablespace "fast" does not exist on node "b"`)
		create(b)
		a.Exec(t, statement)
		c.Wait(t)
		c.WantRows(t, `SELECT tablespace FROM pg_tables WHERE tablename = 'placed'`, "fast")
	})

	t.Run("verify does not mind the collation", func(t *testing.T) {
		a.WantRows(t, `SELECT string_agg(word, '' ORDER BY word) FROM words`, "BZ_dacé")
		b.WantRows(t, `SELECT string_agg(word, '' ORDER BY word) FROM words`, "_daBcéZ")
		a.Ctl(t, "verify")
		b.Session(t, `SELECT pg_replication_origin_create('other'); SELECT pg_replication_origin_session_setup('other'); UPDATE words SET n = 2 WHERE word = 'é'`)
		wantText(t, b.CtlFails(t, "verify"), "public.words differs in 1 row", "é")
	})
}
