package config

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"pgmm/internal/problem"
	"pgmm/internal/transport"
)

// SecretVariable holds the cluster secret when no file does.
const SecretVariable = "MM_SECRET"

const maxFileBytes = 1 << 20

// ReadText reads a small text file however an editor saved it: UTF-8, or
// UTF-16 with a byte order mark, and with any kind of line end.
func ReadText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	raw, err := io.ReadAll(io.LimitReader(transform.NewReader(file, encoding.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return "", err
	}
	text := string(raw)
	switch {
	case len(text) > maxFileBytes:
		return "", fmt.Errorf("%s is larger than %d MB", path, maxFileBytes>>20)
	case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
		return "", &problem.Problem{What: path + " is not UTF-8 text", Fix: "save it as UTF-8"}
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimLeft(text, "\ufeff")), nil
}

// Secrets reads the cluster secret from the file, or from MM_SECRET if no file is named.
func Secrets(file Path) ([]transport.Secret, error) {
	text := os.Getenv(SecretVariable)
	if file != "" {
		var err error
		if text, err = ReadText(string(file)); err != nil {
			return nil, fmt.Errorf("cannot read the secret file: %w", err)
		}
	}
	// Such a character would make two secrets differ that look the same.
	if strings.ContainsFunc(strings.TrimPrefix(text, "\ufeff"), func(r rune) bool { return !unicode.IsGraphic(r) && !unicode.IsSpace(r) }) {
		return nil, &problem.Problem{What: "the cluster secret holds an invisible character", Fix: "copy it again, as plain text"}
	}
	return transport.ParseSecrets(text)
}
