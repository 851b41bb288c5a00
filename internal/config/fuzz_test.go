package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/spf13/pflag"
)

func FuzzValues(f *testing.F) {
	for _, seed := range []string{"", "0", "30d", "65535d", "90m", "-1s", "20GB", "8 MiB", "9223372036854775807", "9999999TB", "[::1]:7400", "a@b:1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, pair := range [][2]pflag.Value{{new(Duration), new(Duration)}, {new(Size), new(Size)}, {new(Address), new(Address)}} {
			read, again := pair[0], pair[1]
			if read.Set(text) != nil {
				continue
			}
			if err := again.Set(read.String()); err != nil || again.String() != read.String() {
				t.Errorf("the %s %q prints as %q, which reads as %q, %v", read.Type(), text, read, again, err)
			}
		}
	})
}

func FuzzFiles(f *testing.F) {
	for _, seed := range []string{"name = 'a'\r\n", "\xff\xfea\x00=\x001\x00", "\xfe\xff\x00", "\ufeffthe secret of the cluster\r\rthe next secret of it", "a\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		text, unreadable := ReadText(path)
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\x00") {
			t.Errorf("read %q", text)
		}
		if _, err := parse(path); err == nil && unreadable != nil {
			t.Errorf("settings came from a file that is no text: %v", unreadable)
		}
		secrets, err := Secrets(Path(path))
		for _, secret := range secrets {
			if text := secret.Reveal(); err == nil && (len(text) < 16 || text != strings.TrimSpace(text)) {
				t.Errorf("accepted the secret %q", text)
			}
		}
	})
}
