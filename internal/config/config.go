// Package config fills in flags that the command line left out: from MM_*
// variables first, then from a TOML file with the same keys.
package config

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/agnivade/levenshtein"
	"github.com/spf13/pflag"

	"pgmm/internal/problem"
)

// Variable is the environment variable of a flag.
func Variable(flag string) string {
	return "MM_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// FromEnvironment sets each flag that is not yet set from its variable.
func FromEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		if value := os.Getenv(Variable(f.Name)); value != "" && !f.Changed {
			errs = append(errs, set(f, Variable(f.Name), value))
		}
	})
	return errors.Join(errs...)
}

// FromFile sets each flag that is not yet set from the file, and reports all
// that is wrong with it at once. A relative Path is taken from the file's folder.
func FromFile(flags *pflag.FlagSet, path string) error {
	values, err := parse(path)
	if err != nil {
		return err
	}
	var errs []error
	spelled := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		f := flags.Lookup(strings.ReplaceAll(key, "_", "-"))
		switch {
		case f == nil:
			errs = append(errs, unknownKey(flags, path, key, values[key]))
		case spelled[f.Name] != "":
			errs = append(errs, fmt.Errorf("%s sets both %s and %s", path, spelled[f.Name], key))
		default:
			spelled[f.Name] = key
			errs = append(errs, setFromFile(f, path, key, values[key]))
		}
	}
	return errors.Join(errs...)
}

func parse(path string) (map[string]any, error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the config file: %w", err)
	}
	var values map[string]any
	_, err = toml.Decode(text, &values)
	var syntax toml.ParseError
	if !errors.As(err, &syntax) {
		return values, err
	}
	// The parser's message may quote part of a password.
	return nil, &problem.Problem{
		What: fmt.Sprintf("%s, line %d: not valid TOML, or a key that was already set", path, syntax.Position.Line),
		Fix:  `write each key once, as key = "value", in straight quotes; use 'single quotes' around text with a backslash`,
	}
}

func setFromFile(f *pflag.Flag, path, key string, value any) error {
	switch value.(type) {
	case string, int64, bool:
	default:
		return fmt.Errorf("%s: %s must be text in quotes, a whole number, true or false", path, key)
	}
	if f.Changed {
		return nil
	}
	text := fmt.Sprint(value)
	if _, isPath := f.Value.(*Path); isPath && text != "" && !filepath.IsAbs(text) {
		text = filepath.Join(filepath.Dir(path), text)
	}
	return set(f, path+": "+key, text)
}

func set(f *pflag.Flag, source, value string) error {
	if err := f.Value.Set(value); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	f.Changed = true
	return nil
}

func unknownKey(flags *pflag.FlagSet, path, key string, value any) error {
	if _, isSection := value.(map[string]any); isSection {
		return &problem.Problem{What: fmt.Sprintf("%s: unknown section [%s]", path, key), Fix: "put every key at the top level"}
	}
	typed := strings.ToLower(strings.ReplaceAll(key, "_", "-"))
	nearest, least := "", 0
	flags.VisitAll(func(f *pflag.Flag) {
		distance := levenshtein.ComputeDistance(typed, f.Name)
		if strings.HasPrefix(f.Name, typed) {
			distance = min(distance, 1)
		}
		if nearest == "" || distance < least {
			nearest, least = f.Name, distance
		}
	})
	return &problem.Problem{What: fmt.Sprintf("%s: unknown key %q", path, key), Fix: fmt.Sprintf("did you mean %q?", nearest)}
}
