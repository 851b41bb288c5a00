package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
)

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

type values struct {
	name, dsn string
	dir       Path
	workers   int
	keep      Duration
}

func load(path string, args ...string) (values, error) {
	var v values
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringVar(&v.name, "name", "", "")
	flags.StringVar(&v.dsn, "dsn", "", "")
	flags.Var(&v.dir, "data-dir", "")
	flags.IntVar(&v.workers, "max-sync-workers", 4, "")
	flags.Var(&v.keep, "conflict-retention", "")
	if err := flags.Parse(args); err != nil {
		return v, err
	}
	if err := FromEnvironment(flags); err != nil {
		return v, err
	}
	err := FromFile(flags, path)
	return v, err
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	t.Setenv("MM_NAME", "variable")
	t.Setenv("MM_MAX_SYNC_WORKERS", "2")
	path := write(t, "name = 'file'\nmax-sync-workers = 3\ndata_dir = 'raft'\nconflict-retention = '7d'")
	got, err := load(path, "--name", "flag")
	want := values{name: "flag", workers: 2, dir: Path(filepath.Join(filepath.Dir(path), "raft")), keep: Duration(7 * Day)}
	if err != nil || got != want {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestFilesLoadHoweverTheyWereSaved(t *testing.T) {
	for name, save := range map[string]func(string) string{
		"BOM":  func(s string) string { return "\ufeff" + s },
		"CRLF": func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"CR":   func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		"UTF-16": func(s string) string {
			s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			return s
		},
	} {
		if got, err := load(write(t, save("name = \"é\"\ndsn = 'x'\n"))); err != nil || got.name != "é" || got.dsn != "x" {
			t.Errorf("config with %s: %+v, %v", name, got, err)
		}
		if got, err := Secrets(Path(write(t, save("0123456789abcdef\n")))); err != nil || len(got) != 1 || got[0] != "0123456789abcdef" {
			t.Errorf("secret with %s: %v", name, err)
		}
	}
}

func TestBadFilesAreExplainedWithoutTheirPasswords(t *testing.T) {
	for text, want := range map[string]string{
		"nme = 'a'":                         `did you mean "name"`,
		"datadir = 'a'":                     `did you mean "data-dir"`,
		"[node]\nname = 'a'":                "unknown section [node]",
		"name = ['a']":                      "must be text",
		"data-dir = 'a'\ndata_dir = 'b'":    "sets both",
		"conflict-retention = 30":           "with a unit",
		"name = 'a'\ndsn = hunter2":         "line 2",
		"dns = 'postgres://u:hunter2@h/db'": "unknown key",
		"name = '\xe9'":                     "not UTF-8",
	} {
		if _, err := load(write(t, text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q: error = %v, want %q", text, err, want)
		}
	}
}

func TestValuesReadAndPrint(t *testing.T) {
	var size Size
	var span Duration
	for _, c := range []struct {
		value       pflag.Value
		typed, want string
	}{
		{&size, "20 GiB", "20GB"}, {&size, "1024kb", "1MB"}, {&size, "1000", "1000"}, {&size, "9999999999TB", ""}, {&size, "-1", ""},
		{&span, "48h", "2d"}, {&span, "90s", (90 * time.Second).String()}, {&span, "-1s", ""}, {&span, "999999d", ""},
		{new(Address), "[::1]:7400", "[::1]:7400"}, {new(Address), "host", ""}, {new(Address), "http://host:1", ""}, {new(Address), "host:99999", ""},
	} {
		if err := c.value.Set(c.typed); (err != nil) != (c.want == "") || err == nil && c.value.String() != c.want {
			t.Errorf("%s %q = %s, %v; want %q", c.value.Type(), c.typed, c.value, err, c.want)
		}
	}
}
