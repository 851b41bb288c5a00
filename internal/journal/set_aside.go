package journal

import (
	"context"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
)

// SetAsideSQL is a subquery with the commit time, at, of each transaction that is set aside, and each table, rel, that it may be about.
const SetAsideSQL = `(WITH aside AS (SELECT xmin AS stored_in, skipped_at, committed_at, tables FROM mm.skipped) ` + suspectsSQL + `)`

// Only names are stored. If DDL has met one of them since, it may have moved to any table that DDL has met.
const suspectsSQL = `
	SELECT s.at, suspects.rel
	FROM (SELECT committed_at AS at, max(age(stored_in)) AS age, min(skipped_at) AS since, array_agg(DISTINCT name) AS names
	      FROM aside, unnest(tables) name GROUP BY 1) s,
	LATERAL (
		WITH named AS MATERIALIZED (
			SELECT t.* FROM unnest(s.names) name LEFT JOIN LATERAL (
				SELECT rel, ` + alteredSQL + ` AS altered FROM mm.tables WHERE rel = to_regclass(name) OFFSET 0) t ON true)
		SELECT rel FROM named WHERE rel IS NOT NULL
		UNION SELECT rel FROM mm.tables WHERE ` + alteredSQL + ` AND EXISTS (SELECT FROM named WHERE rel IS NULL OR altered)) suspects`

// Either sign alone can miss DDL: a local one may have an older xid, and a replayed one has its author's time.
const alteredSQL = `(age(xmin) BETWEEN 0 AND s.age OR pg_xact_commit_timestamp(xmin) >= s.since)`

const forgetSkippedSQL = `
	WITH aside AS (DELETE FROM mm.skipped WHERE xid = $1 RETURNING xmin AS stored_in, skipped_at, committed_at, tables),
	doubted AS (
		INSERT INTO mm.doubts (rel, since)
		SELECT rel, since FROM (` + suspectsSQL + `) s, LATERAL (SELECT statement_timestamp() UNION SELECT at WHERE NOT $2) times(since))
	SELECT EXISTS (TABLE aside)`

// ForgetSkipped drops a transaction that was set aside, and has its tables verified. A retry is
// in doubt too, as DDL or vacuum may have taken the versions that it had to lose to. Unless it was
// applied, a doubt dates from its commit, and so holds evictions back as the transaction did.
func ForgetSkipped(ctx context.Context, db pg.DB, id XID, applied bool) (found bool, err error) {
	err = db.QueryRow(ctx, forgetSkippedSQL, uint64(id), applied).Scan(&found)
	return found, err
}

// MayLackDiscarded reports whether a table has a doubt from a discard, here or on the node that it was copied from.
// Those are the doubts that one statement notes with two dates.
func MayLackDiscarded(ctx context.Context, db pg.DB, table ident.Table) (lacking bool, err error) {
	err = db.QueryRow(ctx, `SELECT EXISTS (
		SELECT FROM mm.doubts WHERE rel = to_regclass($1) AND row_text IS NULL GROUP BY xmin::text, cmin::text HAVING count(*) > 1)`, table.SQL()).Scan(&lacking)
	return lacking, err
}

// SkippedOnExcluded returns the excluded tables that a transaction which is set aside changes, and whether it changes no other.
func SkippedOnExcluded(ctx context.Context, db pg.DB, id XID) (tables []string, all bool, err error) {
	err = db.QueryRow(ctx, `
		SELECT array_agg(DISTINCT rel::text) FILTER (WHERE rel IS NOT NULL), coalesce(bool_and(rel IS NOT NULL), false)
		FROM mm.skipped CROSS JOIN unnest(tables) name LEFT JOIN mm.excluded ON rel = to_regclass(name) WHERE xid = $1`, uint64(id)).Scan(&tables, &all)
	return tables, all, err
}
