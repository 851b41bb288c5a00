package test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

// TestRaces runs each of testdata/races with every link paused, and then
// delivers the writes in every order.
func TestRaces(t *testing.T) {
	t.Parallel()
	scenarios := loadScenarios(t, "races")
	c := testcluster.Start(t, testcluster.Options{Schema: "CREATE TABLE marks (node int PRIMARY KEY, n int);" + scenarioSetup(scenarios)})
	st := newStage(t, c)

	// Scenarios that steer the links alike run together.
	groups := map[string][]scenario{}
	for _, s := range scenarios {
		groups[s.steering()] = append(groups[s.steering()], s)
	}
	for _, steering := range slices.Sorted(maps.Keys(groups)) {
		group := groups[steering]
		for round, order := range deliveryOrders(group[0]) {
			if round > 0 { // the first round races over the rows that the join copied
				st.reset(t, group, round%3)
			}
			log := st.race(t, group, order)
			for _, s := range group {
				t.Run(s.name+"/"+order.String(), func(t *testing.T) {
					for _, step := range s.steps {
						if step.verb != "run" && step.verb != "hears" {
							st.check(t, s, step, log)
						}
					}
				})
			}
		}
	}
	c.Equal(t)
	c.WaitHealthy(t)
}

func (s scenario) writes(node int) bool {
	return slices.ContainsFunc(s.steps, func(step scenarioStep) bool { return step.verb == "run" && step.node == node })
}

func (s scenario) deliveries() []scenarioStep {
	return slices.DeleteFunc(slices.Clone(s.steps), func(step scenarioStep) bool { return step.verb != "hears" })
}

func (s scenario) steering() string {
	return fmt.Sprint(s.writes(0), s.writes(1), s.writes(2), s.deliveries())
}

// A delivery says whom a node hears first. It then hears everyone.
type delivery struct{ node, first int }

// deliveryOrder is empty when all links are resumed at once.
type deliveryOrder []delivery

func (o deliveryOrder) String() string {
	var parts []string
	for _, d := range o {
		parts = append(parts, fmt.Sprintf("%c hears %c first", 'a'+d.node, 'a'+d.first))
	}
	if len(parts) == 0 {
		return "all at once"
	}
	return strings.Join(parts, ", ")
}

// deliveryOrders gives both orders to each node that has two writing peers, in every combination.
func deliveryOrders(s scenario) []deliveryOrder {
	orders := []deliveryOrder{nil}
	for node := range 3 {
		x, y := (node+1)%3, (node+2)%3
		if !s.writes(x) || !s.writes(y) {
			continue
		}
		var longer []deliveryOrder
		for _, order := range orders {
			longer = append(longer, append(slices.Clone(order), delivery{node, x}), append(slices.Clone(order), delivery{node, y}))
		}
		orders = longer
	}
	return append(orders, nil)
}

// reset has one node put back the scenarios' first rows.
func (st stage) reset(t *testing.T, group []scenario, node int) {
	t.Helper()
	for _, s := range group {
		// As one statement, it breaks no foreign key.
		const emptyAll = `SELECT 'WITH ' || string_agg(format('t%s AS (DELETE FROM %s)', oid, oid::regclass), ', ') || ' SELECT'
			FROM pg_class WHERE relkind = 'r' AND relnamespace = $1::text::regnamespace`
		st.run(t, s, node, testpg.Value[string](t, st.applications[node], emptyAll, s.name)+";"+s.rows)
	}
	st.Wait(t)
}

// race plays a group's writes and deliveries, and returns the conflicts that they caused.
func (st stage) race(t *testing.T, group []scenario, order deliveryOrder) []loggedConflict {
	t.Helper()
	start := time.Now()
	for _, node := range st.Nodes {
		node.Pause(t)
	}
	deliveries := group[0].deliveries()
	for phase := range len(deliveries) + 1 {
		for _, s := range group {
			heard := 0
			for _, step := range s.steps {
				if step.verb == "hears" {
					heard++
				} else if step.verb == "run" && heard == phase {
					st.run(t, s, step.node, step.text)
				}
			}
		}
		if phase < len(deliveries) {
			st.deliver(t, delivery{deliveries[phase].node, deliveries[phase].peer})
			st.Nodes[deliveries[phase].node].Pause(t)
		}
	}
	st.deliver(t, order...)
	for _, node := range st.Nodes {
		node.Resume(t)
	}
	st.Wait(t)
	return conflictsSince(t, st.Nodes[len(order)%3], start)
}

// deliver resumes links, and returns once they have carried all that was written.
func (st stage) deliver(t *testing.T, deliveries ...delivery) {
	t.Helper()
	var marks []int
	for _, d := range deliveries {
		marks = append(marks, st.Nodes[d.first].Int(t, "INSERT INTO marks VALUES ($1, 1) ON CONFLICT (node) DO UPDATE SET n = marks.n + 1 RETURNING n", d.first))
		st.Nodes[d.node].Resume(t, st.Nodes[d.first])
	}
	for i, d := range deliveries {
		node, peer := st.Nodes[d.node], st.Nodes[d.first]
		testpg.Eventually(t, node.Name+" to hear "+peer.Name, func() bool {
			return node.Int(t, "SELECT count(*) FROM marks WHERE node = $1 AND n >= $2", d.first, marks[i]) == 1
		})
	}
}
