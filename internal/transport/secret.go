package transport

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"
	"unicode/utf8"

	"pgmm/internal/problem"
)

const (
	minSecretLength = 16
	maxSecrets      = 2
)

// Secret is a cluster secret. Printed or logged, it shows nothing.
type Secret string

// NewSecret returns a secret of 130 random bits.
func NewSecret() Secret { return Secret(rand.Text()) }

// Reveal returns the text.
func (s Secret) Reveal() string { return string(s) }

func (Secret) String() string { return "(secret)" }

// GoString keeps the secret out of %#v.
func (s Secret) GoString() string { return s.String() }

// LogValue keeps the secret out of logs.
func (s Secret) LogValue() slog.Value { return slog.StringValue(s.String()) }

// ParseSecrets reads the text of a secret file: the secret to use and, during a
// rotation, a second line with one that is also accepted.
func ParseSecrets(text string) ([]Secret, error) {
	var secrets []Secret
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if line = strings.TrimSpace(line); line != "" {
			secrets = append(secrets, Secret(line))
		}
	}
	return secrets, checkSecrets(secrets)
}

func checkSecrets(secrets []Secret) error {
	const fix = "make one with `mmctl secret` and give it to every node through --secret-file or MM_SECRET"
	if len(secrets) == 0 {
		return &problem.Problem{What: "no cluster secret", Fix: fix}
	}
	if len(secrets) > maxSecrets {
		return &problem.Problem{
			What: fmt.Sprintf("the cluster secret has %d lines", len(secrets)),
			Why:  "the first line is the secret in use; a second is accepted too, during a rotation",
		}
	}
	for _, s := range secrets {
		if utf8.RuneCountInString(s.Reveal()) < minSecretLength {
			return &problem.Problem{What: fmt.Sprintf("the cluster secret is shorter than %d characters", minSecretLength), Fix: fix}
		}
	}
	return nil
}
