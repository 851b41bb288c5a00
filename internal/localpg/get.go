package localpg

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// A source gets a server through a package manager, into dir where it can.
type source struct {
	manager string
	get     func(ctx context.Context, manager, dir string) error
}

// Those that leave the system as it is come first.
var sources = []source{
	{"apt-get", unpackDebs},
	{"micromamba", createCondaEnv},
	{"mamba", createCondaEnv},
	{"conda", createCondaEnv},
	{"brew", installFormula},
	{"dnf", installRPM},
}

// FindOrGet is Find, but on a machine with no server it gets one through a
// package manager that is present, and says so on progress.
func FindOrGet(ctx context.Context, progress io.Writer) (Install, error) {
	install, err := Find(ctx)
	if !errors.Is(err, ErrNotFound) {
		return install, err
	}
	for _, source := range sources {
		if _, err := exec.LookPath(source.manager); err != nil {
			continue
		}
		fmt.Fprintf(progress, "found no PostgreSQL server; getting one with %s\n", source.manager)
		dir := filepath.Join(downloadDir(), source.manager)
		if err = source.get(ctx, source.manager, dir); err == nil {
			if install, err = Find(ctx); err == nil {
				return install, nil
			}
		}
		fmt.Fprintf(progress, "%s did not get one: %v\n", source.manager, errors.Join(err, os.RemoveAll(dir)))
	}
	return Install{}, ErrNotFound
}

func output(ctx context.Context, dir, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stderr, cmd.Env = dir, &stderr, append(os.Environ(), "LC_ALL=C")
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", program, err, stderr.String())
	}
	return string(out), nil
}

func createCondaEnv(ctx context.Context, manager, dir string) error {
	_, err := output(ctx, "", manager, "create", "--yes", "--prefix", dir, "--override-channels", "--channel", "conda-forge", fmt.Sprint("postgresql=", newestMajor))
	return err
}

func installFormula(ctx context.Context, manager, _ string) error {
	_, err := output(ctx, "", manager, "install", fmt.Sprint("postgresql@", newestMajor))
	return err
}

func installRPM(ctx context.Context, manager, _ string) error {
	_, err := output(ctx, "", manager, "install", "--assumeyes", "postgresql-server", "postgresql-contrib")
	return err
}
