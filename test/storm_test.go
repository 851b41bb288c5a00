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
	stormKeys         = 200
	stormTransactions = 400 // per node and round
)

// Every row written gets a token of its own. Local triggers note which were
// written, and which a later write replaced with its eyes open.
const stormSchema = `
	CREATE TABLE plain (id int PRIMARY KEY, email int, token text);
	CREATE TABLE clashing (id int PRIMARY KEY, email int UNIQUE, token text);
	CREATE TABLE keyless (id int, email int, token text);
	CREATE UNLOGGED TABLE written (token text);
	CREATE UNLOGGED TABLE replaced (token text);
	CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		IF TG_OP = 'TRUNCATE' THEN INSERT INTO replaced SELECT token FROM plain; END IF;
		IF TG_OP IN ('UPDATE', 'DELETE') THEN INSERT INTO replaced VALUES (OLD.token); END IF;
		IF TG_OP IN ('UPDATE', 'INSERT') THEN INSERT INTO written VALUES (NEW.token); END IF;
		RETURN NULL;
	END $$;
	CREATE TRIGGER note_truncate BEFORE TRUNCATE ON plain EXECUTE FUNCTION note();
	CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON plain FOR EACH ROW EXECUTE FUNCTION note();
	CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON clashing FOR EACH ROW EXECUTE FUNCTION note();
	CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON keyless FOR EACH ROW EXECUTE FUNCTION note()`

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
	c := testcluster.Start(t, testcluster.Options{Schema: stormSchema, Args: []string{"--journal-retention", "1s"}})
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
	for i, node := range c.Nodes {
		writers.Go(func() error { return stormWrites(writing, node, source(i)) })
	}
	failure := make(chan error, 1)
	go func() { failure <- writers.Wait() }()

	for random := source(len(c.Nodes)); writing.Err() == nil; {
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
	for range stormTransactions {
		var statements []string
		for range 1 + random.IntN(3) {
			statements = append(statements, stormStatement(random))
		}
		sql := strings.Join(statements, ";")
		if _, err := node.DB.Exec(ctx, sql); err != nil && pg.Code(err) != pg.UniqueViolation && pg.Code(err) != pg.DeadlockDetected {
			return fmt.Errorf("node %s: %s: %w", node.Name, sql, err)
		}
		time.Sleep(time.Duration(random.IntN(8)) * time.Millisecond)
	}
	return nil
}

func stormStatement(random *rand.Rand) string {
	table := []string{"plain", "plain", "clashing", "clashing", "keyless"}[random.IntN(5)]
	id, other, token := random.IntN(stormKeys), random.IntN(stormKeys), fmt.Sprintf("'token-%016x'", random.Uint64())
	one := fmt.Sprintf("ctid = (SELECT min(ctid) FROM %s WHERE id = %d)", table, id)
	switch roll := random.IntN(1000); {
	case roll < 2:
		return "TRUNCATE plain"
	case roll < 200:
		return fmt.Sprintf("DELETE FROM %s WHERE %s", table, one)
	case roll < 350:
		return fmt.Sprintf("UPDATE %s SET id = %d, token = %s WHERE %s", table, other, token, one)
	case roll < 500:
		return fmt.Sprintf("UPDATE %s SET token = %s WHERE %s", table, token, one)
	case table == "keyless":
		return fmt.Sprintf("INSERT INTO keyless VALUES (%d, %d, %s)", id, other, token)
	}
	return fmt.Sprintf("INSERT INTO %s VALUES (%d, %d, %s) ON CONFLICT (id) DO UPDATE SET email = excluded.email, token = excluded.token", table, id, other, token)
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
		for _, token := range node.Rows(t, "TABLE replaced UNION SELECT token FROM (TABLE plain UNION ALL TABLE clashing UNION ALL TABLE keyless) live") {
			accounted[token] = true
		}
		// The next round answers for the rows that are left.
		node.Exec(t, "DELETE FROM replaced; DELETE FROM written WHERE token NOT IN (SELECT token FROM (TABLE plain UNION ALL TABLE clashing UNION ALL TABLE keyless) live)")
	}
	t.Logf("%d rows written, %d conflicts", len(written), len(conflicts))
	if missing := slices.DeleteFunc(written, func(token string) bool { return accounted[token] }); len(missing) > 0 {
		t.Fatalf("%d rows vanished and are not in the conflict log, such as %s", len(missing), missing[0])
	}
}
