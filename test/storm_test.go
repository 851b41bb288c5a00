package test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

var (
	stormSeed   = flag.Uint64("storm.seed", 0, "the storm's seed; default: random")
	stormRounds = flag.Int("storm.rounds", 2, "how often the storm blows and is checked")
)

const (
	stormKeys         = 50  // in each table
	stormWriters      = 2   // on each node
	stormTransactions = 150 // of each writer in a round
)

var stormTables = []string{"plain", "clashing", "deferred", "loose", "parted", "keyless"}

// Every row written gets a token of its own. Local triggers note which were
// written, and which a later write replaced with its eyes open.
const stormSchema = `
	CREATE TABLE plain (id int PRIMARY KEY, email int, token text);
	CREATE TABLE clashing (id int PRIMARY KEY, email int UNIQUE, token text);
	CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, email int UNIQUE DEFERRABLE INITIALLY DEFERRED, token text);
	CREATE FUNCTION slot(n int) RETURNS int4range IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN int4range(n, n + 2); END';
	CREATE TABLE loose (id numeric PRIMARY KEY, email int, token text, EXCLUDE USING gist (slot(email) WITH &&));
	CREATE TABLE parted (id int PRIMARY KEY, email int, token text) PARTITION BY RANGE (id);
	CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (0) TO (25);
	CREATE TABLE parted_high PARTITION OF parted DEFAULT;
	CREATE TABLE keyless (id int, email int, token text);
	CREATE VIEW live AS SELECT token FROM (
		TABLE plain UNION ALL TABLE clashing UNION ALL TABLE deferred UNION ALL TABLE loose UNION ALL TABLE parted UNION ALL TABLE keyless) everything;

	CREATE UNLOGGED TABLE written (token text);
	CREATE UNLOGGED TABLE replaced (token text);
	CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		IF TG_OP = 'TRUNCATE' THEN INSERT INTO replaced SELECT token FROM plain; END IF;
		IF TG_OP IN ('UPDATE', 'DELETE') THEN INSERT INTO replaced VALUES (OLD.token); END IF;
		IF TG_OP IN ('UPDATE', 'INSERT') THEN INSERT INTO written VALUES (NEW.token); END IF;
		RETURN NULL;
	END $$;
	CREATE TRIGGER note_truncate BEFORE TRUNCATE ON plain EXECUTE FUNCTION note();`

var stormToken = regexp.MustCompile(`token-[0-9a-f]{16}`)

// TestStorm writes a few hundred keys from three nodes while links pause at
// random. The nodes must end equal, and every row that vanished without being
// seen must be in the conflict log.
func TestStorm(t *testing.T) {
	t.Parallel()
	seed := *stormSeed
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("-storm.seed=%d", seed)
	schema := stormSchema
	for _, table := range stormTables {
		schema += "CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON " + table + " FOR EACH ROW EXECUTE FUNCTION note();"
	}
	c := testcluster.Start(t, testcluster.Options{Schema: schema, Args: []string{"--journal-retention", "1s"}})
	for round := range *stormRounds {
		start := time.Now()
		blow(t, c, seed, uint64(round))
		c.Converge(t)
		checkTokens(t, c, start)
	}
	c.WaitHealthy(t)
}

func blow(t *testing.T, c *testcluster.Cluster, seed, round uint64) {
	t.Helper()
	source := func(i int) *rand.Rand { return rand.New(rand.NewPCG(seed, round<<8|uint64(i))) }
	writers, writing := errgroup.WithContext(t.Context())
	for i := range stormWriters * len(c.Nodes) {
		writers.Go(func() error { return stormWrites(writing, c.Nodes[i%len(c.Nodes)], source(i+1)) })
	}
	failure := make(chan error, 1)
	go func() { failure <- writers.Wait() }()

	for random := source(0); writing.Err() == nil; {
		pair := random.Perm(len(c.Nodes))
		if node, peer := c.Nodes[pair[0]], c.Nodes[pair[1]]; random.IntN(3) == 0 {
			node.Pause(t, peer)
		} else {
			node.Resume(t, peer)
		}
		time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond) // the length of the pause is part of the storm
	}
	testpg.Must(t, <-failure)
	for _, node := range c.Nodes {
		node.Resume(t)
	}
}

func stormWrites(ctx context.Context, node *testcluster.Node, random *rand.Rand) error {
	const rowMoved = "40001"
	expected := []string{pg.UniqueViolation, pg.ExclusionViolation, pg.DeadlockDetected, rowMoved}
	for range stormTransactions {
		var statements []string
		for range 1 + random.IntN(3) {
			statements = append(statements, stormStatement(random))
		}
		sql := strings.Join(statements, ";")
		if _, err := node.DB.Exec(ctx, sql); err != nil && !slices.Contains(expected, pg.Code(err)) {
			return fmt.Errorf("node %s: %s: %w", node.Name, sql, err)
		}
		time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
	}
	return nil
}

func stormStatement(random *rand.Rand) string {
	table := stormTables[random.IntN(len(stormTables))]
	// Equal keys with different text, where the key is numeric.
	key := func() string { return fmt.Sprintf("%.*f", random.IntN(3), float64(random.IntN(stormKeys))) }
	id, email, token := key(), random.IntN(stormKeys), fmt.Sprintf("'token-%016x'", random.Uint64())
	one := "id = " + id
	if table == "keyless" {
		one = fmt.Sprintf("ctid = (SELECT min(ctid) FROM keyless WHERE id = %s)", id)
	}
	switch roll := random.IntN(1000); {
	case roll < 2:
		return "TRUNCATE plain"
	case roll < 200:
		return fmt.Sprintf("DELETE FROM %s WHERE %s", table, one)
	case roll < 350:
		return fmt.Sprintf("UPDATE %s SET id = %s, token = %s WHERE %s", table, key(), token, one)
	case roll < 500:
		return fmt.Sprintf("UPDATE %s SET token = %s WHERE %s", table, token, one)
	case roll < 600:
		return fmt.Sprintf("UPDATE %s SET email = %d, token = %s WHERE %s", table, email, token, one)
	case table == "keyless" || table == "deferred":
		return fmt.Sprintf("INSERT INTO %s VALUES (%s, %d, %s)", table, id, email, token)
	}
	return fmt.Sprintf("INSERT INTO %s VALUES (%s, %d, %s) ON CONFLICT (id) DO UPDATE SET email = excluded.email, token = excluded.token", table, id, email, token)
}

func checkTokens(t *testing.T, c *testcluster.Cluster, start time.Time) {
	t.Helper()
	accounted := map[string]bool{}
	conflicts := conflictsSince(t, c.Nodes[0], start)
	if len(conflicts) == 0 {
		t.Error("the storm caused no conflict")
	}
	for _, conflict := range conflicts {
		accounted[stormToken.FindString(conflict.Row)] = true
	}
	var written []string
	for _, node := range c.Nodes {
		written = append(written, node.Rows(t, "TABLE written")...)
		for _, token := range node.Rows(t, "TABLE replaced UNION TABLE live") {
			accounted[token] = true
		}
		// The next round answers for the rows that are left.
		node.Exec(t, "DELETE FROM replaced; DELETE FROM written WHERE token NOT IN (TABLE live)")
	}
	t.Logf("%d rows written, %d conflicts", len(written), len(conflicts))
	if missing := slices.DeleteFunc(written, func(token string) bool { return accounted[token] }); len(missing) > 0 {
		t.Fatalf("%d rows vanished and are not in the conflict log, such as %s", len(missing), missing[0])
	}
}
