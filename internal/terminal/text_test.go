package terminal

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"pgmm/internal/problem"
)

func TestUsersTextCannotSteerTheTerminal(t *testing.T) {
	const hostile = "a\x1b[2J\r\n\t\u009b\u202e é日"
	const want = `a\x1b[2J\r\n\t\u009b\u202e é日`
	var out strings.Builder
	p := NewPrinter(&out)
	p.Linef("%s", hostile+"\xff")
	p.Table([][]string{{hostile, ""}})
	p.Problems("error", problem.Problem{What: "x\x1b", Why: "one\ntwo", Fix: "y"})
	if want := want + `\xff` + "\n" + want + "\nerror: x\\x1b\n  one\n  two\n  fix: y\n"; out.String() != want {
		t.Errorf("printed %q, want %q", out.String(), want)
	}

	out.Reset()
	p.JSON(hostile)
	var back string
	if err := json.Unmarshal([]byte(out.String()), &back); err != nil || back != hostile || strings.ContainsAny(out.String(), "\x1b\u009b\u202e") {
		t.Errorf("JSON %q reads back as %q, %v", out.String(), back, err)
	}
}

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		"bad postgres://u:p@ss@h:5432/db here":      "bad postgres://u:***@h:5432/db here",
		"postgresql://h/db?password=x&user=u":       "postgresql://h/db?password=***&user=u",
		`host=h PASSWORD = 'a \' b' user=u`:         "host=h PASSWORD = *** user=u",
		"postgres://h:5432/db":                      "postgres://h:5432/db",
		`password authentication failed for user u`: `password authentication failed for user u`,
	} {
		if got := Redact(text); got != want {
			t.Errorf("Redact(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestUnits(t *testing.T) {
	for got, want := range map[string]string{
		Bytes(1023): "1023 B", Bytes(3 << 19): "1.5 MB", Bytes(1 << 51): "2048.0 TB",
		Duration(0): "0ms", Duration(-1540 * time.Millisecond): "-1.5s", Duration(90 * time.Second): "1m30s", Duration(80 * time.Hour): "3d",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
