package conflict_test

import (
	"strings"
	"testing"

	"pgmm/conflict"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

func row(text string) (r change.Row) {
	for value := range strings.FieldsSeq(text) {
		r = append(r, []byte(value))
	}
	return r
}

func at(time ident.Timestamp, node ident.NodeID) conflict.Version {
	return conflict.Version{At: time, Node: node}
}

func TestOnlyRacesAreLogged(t *testing.T) {
	local := conflict.State{Row: row("k mine"), Version: at(10, 1)}
	for name, c := range map[string]struct {
		state     conflict.State
		step      conflict.Step
		row, lost string
		kind      conflict.Kind
	}{
		"follows":             {local, conflict.Step{Version: at(11, 2), Old: row("k mine"), New: row("k new")}, "k new", "", ""},
		"overwrites unseen":   {local, conflict.Step{Version: at(11, 2), Old: row("k old"), New: row("k new")}, "k new", "k mine", conflict.UpdateUpdate},
		"comes too late":      {local, conflict.Step{Version: at(9, 2), New: row("k new")}, "k mine", "k new", conflict.InsertInsert},
		"tie goes by node":    {local, conflict.Step{Version: at(10, 2), Old: row("k old")}, "", "k mine", conflict.UpdateDelete},
		"clock stepped back":  {local, conflict.Step{Version: at(9, 1), Old: row("k mine"), New: row("k new")}, "k new", "", ""},
		"retry is not latest": {local, conflict.Step{Version: at(9, 1), Source: conflict.Retried, New: row("k new")}, "k mine", "", ""},
		"row beats its tie":   {local, conflict.Step{Version: at(10, 1), Source: conflict.Buried, Old: row("k old")}, "k mine", "", ""},
		"key used again":      {conflict.State{Tombstone: at(10, 1)}, conflict.Step{Version: at(11, 2), New: row("k new")}, "k new", "", ""},
		"both delete":         {conflict.State{Tombstone: at(10, 1)}, conflict.Step{Version: at(9, 2), Old: row("k old")}, "", "", ""},
		"truncated since":     {conflict.State{Truncated: at(10, 1)}, conflict.Step{Version: at(9, 2), New: row("k new")}, "", "k new", conflict.Truncate},
	} {
		out, err := conflict.Rules{}.Resolve(c.state, []conflict.Step{c.step})
		var loss conflict.Loss
		if len(out.Losses) > 0 {
			loss = out.Losses[0]
		}
		if err != nil || !out.Row.Equal(row(c.row)) || loss.Kind != c.kind || !loss.Loser.Row.Equal(row(c.lost)) {
			t.Errorf("%s: row %s, loss %s %s, error %v", name, out.Row, loss.Kind, loss.Loser.Row, err)
		}
	}
}

func TestCountersAreExact(t *testing.T) {
	for _, c := range [][4]string{ // local, old, new, sum
		{"96", "86", "91", "101"},
		{"9223372036854775807", "9223372036854775807", "-9223372036854775808", "-9223372036854775808"},
		{"0.10", "1", "0.875", "-0.025"},
		{"1", "1", "NaN", ""},
	} {
		out, err := conflict.Rules{Counters: []int{0}}.Resolve(conflict.State{Row: row(c[0]), Version: at(2, 1)},
			[]conflict.Step{{Version: at(1, 2), Old: row(c[1]), New: row(c[2])}})
		if (err != nil) != (c[3] == "") || err == nil && (!out.Row.Equal(row(c[3])) || out.Version != at(2, 1)) {
			t.Errorf("%v: got %s at %v, %v", c, out.Row, out.Version, err)
		}
	}
}

func TestRemapSurvivesAReusedOriginID(t *testing.T) {
	remap := conflict.Remap{Self: 1, Mappings: []conflict.Mapping{
		{Origin: 5, Node: 2, Kind: conflict.Sync, DroppedAt: 100},
		{Origin: 6, Node: 2, Kind: conflict.Sync, DroppedAt: 100},
		{Origin: 5, Node: 3, Kind: conflict.Stream},
	}}
	for _, c := range []struct {
		stamp   conflict.Stamp
		version conflict.Version
		exact   bool
	}{
		{conflict.Stamp{}, at(0, 0), true},
		{conflict.Stamp{At: 50}, at(50, 1), true},
		{conflict.Stamp{At: 50, Origin: 5}, at(50, 0), false},
		{conflict.Stamp{At: 150, Origin: 5}, at(150, 3), false},
		{conflict.Stamp{At: 150, Origin: 6}, at(0, 0), true},
	} {
		if version, exact := remap.Version(c.stamp); version != c.version || exact != c.exact {
			t.Errorf("%+v: got %v, %t", c.stamp, version, exact)
		}
	}
}
