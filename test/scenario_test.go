package test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

var onlyScenarios = flag.String("scenario", "*", "run only the scenario files whose names match this pattern")

// A scenario is a text file about nodes a, b and c, run in a schema named
// after it. docs/testing.md describes the format.
type scenario struct {
	name, schema, rows string
	steps              []scenarioStep
}

// A scenarioStep is one of: SQL on a node, a delivery, a wait, or a check.
type scenarioStep struct {
	verb       string // "run", "hears", "wait", "expect", "lost" or "nothing lost"
	node, peer int
	text       string
	want       []string
}

var scenarioLine = regexp.MustCompile(`^(?:(schema|rows|expect):|([abc]):|([abc]) hears ([abc])$|lost by ([abc]):|(wait|nothing lost)$) *(.*)$`)

func loadScenarios(t *testing.T, folder string) []scenario {
	t.Helper()
	files, err := filepath.Glob(filepath.Join("testdata", folder, *onlyScenarios+".txt"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no scenario in testdata/%s matches %q: %v", folder, *onlyScenarios, err)
	}
	var scenarios []scenario
	for _, file := range files {
		scenarios = append(scenarios, parseScenario(t, file))
	}
	return scenarios
}

func parseScenario(t *testing.T, file string) scenario {
	t.Helper()
	text, err := os.ReadFile(file)
	testpg.Must(t, err)
	s := scenario{name: strings.TrimSuffix(filepath.Base(file), ".txt")}
	index := func(name string) int { return int(name[0] - 'a') }
	for _, block := range regexp.MustCompile(`(?m)^[^#\s].*(\n    .*)*`).FindAllString(string(text), -1) {
		lines := strings.Split(block, "\n    ")
		m := scenarioLine.FindStringSubmatch(lines[0])
		if m == nil {
			t.Fatalf("%s: cannot read %q", file, lines[0])
		}
		body := strings.Join(append([]string{m[7]}, lines[1:]...), "\n")
		switch {
		case m[1] == "schema":
			s.schema = body
		case m[1] == "rows":
			s.rows = body
		case m[1] == "expect":
			s.steps = append(s.steps, scenarioStep{verb: "expect", text: m[7], want: lines[1:]})
		case m[2] != "":
			s.steps = append(s.steps, scenarioStep{verb: "run", node: index(m[2]), text: body})
		case m[3] != "":
			s.steps = append(s.steps, scenarioStep{verb: "hears", node: index(m[3]), peer: index(m[4])})
		case m[5] != "":
			s.steps = append(s.steps, scenarioStep{verb: "lost", node: index(m[5]), text: body})
		default:
			s.steps = append(s.steps, scenarioStep{verb: m[6]})
		}
	}
	if !slices.ContainsFunc(s.steps, func(step scenarioStep) bool { return step.verb == "expect" }) {
		t.Fatalf("%s expects nothing", file)
	}
	return s
}

// scenarioSetup makes every scenario's schema and first rows.
func scenarioSetup(scenarios []scenario) string {
	var script strings.Builder
	for _, s := range scenarios {
		fmt.Fprintf(&script, "CREATE SCHEMA %[1]s; SET search_path = %[1]s;\n%s;\n%s;\n", s.name, s.schema, s.rows)
	}
	return script.String()
}

// stage runs scenarios on a cluster. Applications' sessions keep their
// server's settings; readers' have fixed ones, so that rows read alike.
type stage struct {
	*testcluster.Cluster
	applications, readers []pg.DB
}

func newStage(t *testing.T, c *testcluster.Cluster) stage {
	t.Helper()
	st := stage{Cluster: c}
	for _, node := range c.Nodes {
		reader, err := pg.Connect(t.Context(), node.DSN, "test", nil)
		testpg.Must(t, err)
		t.Cleanup(func() { pg.Close(reader) })
		st.applications, st.readers = append(st.applications, node.Connect(t)), append(st.readers, reader)
	}
	return st
}

func (st stage) run(t *testing.T, s scenario, node int, sql string) {
	t.Helper()
	testpg.Exec(t, st.applications[node], "RESET ALL; SET search_path = "+s.name)
	testpg.Exec(t, st.applications[node], sql)
}

type loggedConflict struct{ Schema, Kind, Loser, Row string }

// conflictsSince lists the races that a write made after a time took part in.
func conflictsSince(t *testing.T, node *testcluster.Node, start time.Time) []loggedConflict {
	t.Helper()
	rows, _ := node.DB.Query(t.Context(), `
		SELECT table_schema, kind, coalesce(loser_node, ''), coalesce(loser_row::text, '') FROM mm.conflicts
		WHERE greatest(winner_committed_at, loser_committed_at) >= $1`, start)
	conflicts, err := pgx.CollectRows(rows, pgx.RowToStructByPos[loggedConflict])
	testpg.Must(t, err)
	return conflicts
}

// check judges an "expect", "lost" or "nothing lost" step. Rows match in any order.
func (st stage) check(t *testing.T, s scenario, step scenarioStep, log []loggedConflict) {
	t.Helper()
	var losers []string
	found := false
	for _, c := range log {
		if c.Schema == s.name {
			losers = append(losers, fmt.Sprintf("%s: %s lost %.200s", c.Kind, c.Loser, c.Row))
			found = found || c.Loser == st.Nodes[step.node].Name && strings.Contains(c.Row, step.text)
		}
	}
	switch step.verb {
	case "expect":
		for i, reader := range st.readers {
			testpg.Exec(t, reader, "SET search_path = "+s.name)
			got := testpg.Rows(t, reader, "/* "+s.name+" */ "+step.text) // the name keeps prepared statements apart
			if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(step.want))) {
				t.Errorf("node %s: %s\n got: %q\nwant: %q", st.Nodes[i].Name, step.text, got, step.want)
			}
		}
	case "lost":
		if !found {
			t.Errorf("the conflict log lacks %q, lost by %s; it has %q", step.text, st.Nodes[step.node].Name, losers)
		}
	case "nothing lost":
		if len(losers) > 0 {
			t.Errorf("the conflict log should be empty, and has %q", losers)
		}
	default:
		t.Fatalf("%q has no place here", step.verb)
	}
}
