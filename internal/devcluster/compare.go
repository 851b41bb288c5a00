package devcluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/localpg"
	"pgmm/internal/pg"
)

// The comparisons here share nothing with the product, so that they can judge it.

const listTables = `
	SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relkind = 'r' AND c.relpersistence = 'p'
	  AND n.nspname NOT IN ('mm', 'mm_private', 'pg_catalog', 'information_schema')
	  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')`

const shownDifferences = 8

// CompareRows returns an error that shows how two databases differ in the
// named tables, or in any permanent table if none is named.
func CompareRows(ctx context.Context, left, right pg.DSN, tables ...string) error {
	var conns [2]*pgx.Conn
	var lists [2][]string
	for i, dsn := range []pg.DSN{left, right} {
		conn, err := pg.Connect(ctx, dsn, "compare", nil)
		if err != nil {
			return err
		}
		defer pg.Close(conn)
		conns[i] = conn
		if len(tables) == 0 {
			lists[i], err = texts(ctx, conn, listTables)
		} else {
			lists[i], err = qualify(ctx, conn, tables)
		}
		if err != nil {
			return err
		}
	}
	if diff := difference(lists[0], lists[1]); diff != "" {
		return fmt.Errorf("the lists of tables differ:\n%s", diff)
	}
	var errs []error
	for _, table := range lists[0] {
		errs = append(errs, compareTable(ctx, conns, table))
	}
	return errors.Join(errs...)
}

// qualify resolves names as a user would write them.
func qualify(ctx context.Context, conn *pgx.Conn, tables []string) ([]string, error) {
	if _, err := conn.Exec(ctx, "SET search_path = public"); err != nil {
		return nil, err
	}
	names, err := texts(ctx, conn, "SELECT (pg_identify_object('pg_class'::regclass, name::regclass, 0)).identity FROM unnest($1::text[]) name", tables)
	if err == nil {
		_, err = conn.Exec(ctx, "RESET search_path")
	}
	return names, err
}

func compareTable(ctx context.Context, conns [2]*pgx.Conn, table string) error {
	rows := "SELECT (whole.*)::text AS line FROM ONLY " + table + " whole"
	// A sum needs no order and, unlike XOR, notices a row that is there twice.
	digest := "SELECT concat(count(*), ' ', sum(('x' || left(md5(convert_to(line, 'UTF8')), 15))::bit(60)::bigint)) FROM (" + rows + ") lines"
	var diff string
	for _, query := range []string{digest, rows} {
		left, leftErr := texts(ctx, conns[0], query)
		right, rightErr := texts(ctx, conns[1], query)
		if err := errors.Join(leftErr, rightErr); err != nil {
			return err
		}
		found := difference(left, right)
		if found == "" {
			break
		}
		diff = found
	}
	if diff != "" {
		return fmt.Errorf("%s differs:\n%s", table, diff)
	}
	return nil
}

func texts(ctx context.Context, conn *pgx.Conn, sql string, args ...any) ([]string, error) {
	rows, _ := conn.Query(ctx, sql, args...)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// difference compares two bags of lines: "<" marks those that only the left has.
func difference(left, right []string) string {
	surplus := map[string]int{}
	for _, line := range left {
		surplus[line]++
	}
	for _, line := range right {
		surplus[line]--
	}
	maps.DeleteFunc(surplus, func(_ string, count int) bool { return count == 0 })
	var text strings.Builder
	for i, line := range slices.Sorted(maps.Keys(surplus)) {
		if i == shownDifferences {
			fmt.Fprintf(&text, "  and %d more\n", len(surplus)-i)
			break
		}
		side, count := "<", surplus[line]
		if count < 0 {
			side, count = ">", -count
		}
		fmt.Fprintf(&text, "  %s %dx %.600s\n", side, count, line)
	}
	return text.String()
}

var (
	// ours matches the dump's entries for pgmm's own objects.
	ours = regexp.MustCompile(`\A(Name: (.* )?mm_[^;]*; Type: (TRIGGER|EVENT TRIGGER|PUBLICATION)|Name: mm_.*; Type: PUBLICATION TABLE)`)
	// perNode matches comments, the dump's random key, sequence bounds, and a
	// column option of the server's own that an earlier minor release's pg_dump shows.
	perNode = regexp.MustCompile(`(?m)^(--.*|\\(un)?restrict .*|    (START WITH|MINVALUE|MAXVALUE) -?\d+|    NO (MINVALUE|MAXVALUE)|ALTER .* SET \(pg_attver=\d+\);|)\n`)
	// notNullName matches the names that PostgreSQL 18 makes up and older versions lack.
	notNullName = regexp.MustCompile(`CONSTRAINT \S+_not_null\d*"? `)
)

// CompareSchemas returns an error that shows how two databases' dumps differ,
// pgmm's own objects and sequence bounds aside. The installation must be at
// least as new as both servers. The DSNs go on a command line.
func CompareSchemas(ctx context.Context, install localpg.Install, left, right string) error {
	var entries [2][]string
	for i, dsn := range []string{left, right} {
		var stderr strings.Builder
		cmd := exec.CommandContext(ctx, install.Program("pg_dump"), "--schema-only", "--exclude-schema=mm", "--exclude-schema=mm_private", "--encoding=UTF8", dsn)
		cmd.Env, cmd.Stderr = append(CleanEnv(), "PGOPTIONS=-c standard_conforming_strings=on -c quote_all_identifiers=off"), &stderr
		dump, err := cmd.Output()
		if err != nil {
			return fmt.Errorf("pg_dump: %w\n%s", err, stderr.String())
		}
		for entry := range strings.SplitSeq(string(dump), "\n--\n-- ") {
			if !ours.MatchString(entry) {
				entries[i] = append(entries[i], notNullName.ReplaceAllString(perNode.ReplaceAllString(entry+"\n", ""), ""))
			}
		}
	}
	if diff := difference(entries[0], entries[1]); diff != "" {
		return fmt.Errorf("the schemas differ:\n%s", diff)
	}
	return nil
}
