package localpg

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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

// unpackDebs unpacks the server and the libraries that this machine lacks.
// Installing them would need root, and would start a server on port 5432.
func unpackDebs(ctx context.Context, _, dir string) error {
	work, root := filepath.Join(dir, "work"), filepath.Join(dir, "root")
	if err := errors.Join(os.MkdirAll(filepath.Join(work, "lists", "partial"), 0o755), os.MkdirAll(root, 0o755)); err != nil {
		return err
	}
	defer os.RemoveAll(work)
	apt := func(program string, args ...string) (string, error) {
		return output(ctx, work, program, append([]string{"-o", "Dir::State::Lists=" + filepath.Join(work, "lists"), "-o", "Dir::Cache=" + work}, args...)...)
	}
	if _, err := apt("apt-get", "update"); err != nil {
		return err
	}
	names, err := apt("apt-cache", "pkgnames", "postgresql-1")
	if err != nil {
		return err
	}
	major := newestMajor
	for !slices.Contains(strings.Fields(names), fmt.Sprint("postgresql-", major)) {
		if major--; major < oldestMajor {
			return fmt.Errorf("it offers no PostgreSQL %d to %d", oldestMajor, newestMajor)
		}
	}
	packages := []string{fmt.Sprint("postgresql-", major), fmt.Sprint("postgresql-client-", major)}
	plan, err := apt("apt-get", "--simulate", "--no-install-recommends", "install", packages[0])
	if err != nil {
		return err
	}
	if _, err := apt("apt-get", slices.Concat([]string{"download"}, packages, missingLibraries(plan))...); err != nil {
		return err
	}
	debs, _ := filepath.Glob(filepath.Join(work, "*.deb"))
	for _, deb := range debs {
		if _, err := output(ctx, work, "dpkg-deb", "--extract", deb, root); err != nil {
			return err
		}
	}
	return wrapPrograms(root, major, filepath.Join(dir, "bin"))
}

// missingLibraries reads apt's plan. The JIT compiler's are large and optional.
func missingLibraries(plan string) []string {
	var names []string
	for line := range strings.Lines(plan) {
		if strings.HasPrefix(line, "Inst lib") && !strings.HasPrefix(line, "Inst libllvm") && !strings.HasPrefix(line, "Inst libz3") {
			names = append(names, strings.Fields(line)[1])
		}
	}
	return names
}

// wrapPrograms fills bin with scripts that run each program with the unpacked libraries.
func wrapPrograms(root string, major int, bin string) error {
	if err := os.MkdirAll(bin, 0o755); err != nil {
		return err
	}
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	libraries, _ := filepath.Glob(filepath.Join(root, "usr", "lib", "*-linux-*"))
	older, _ := filepath.Glob(filepath.Join(root, "lib", "*-linux-*"))
	programs, _ := filepath.Glob(filepath.Join(root, "usr", "lib", "postgresql", fmt.Sprint(major), "bin", "*"))
	for _, program := range programs {
		script := fmt.Sprintf("#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s \"$@\"\n", quote(strings.Join(slices.Concat(libraries, older), ":")), quote(program))
		if err := os.WriteFile(filepath.Join(bin, filepath.Base(program)), []byte(script), 0o755); err != nil {
			return err
		}
	}
	return nil
}
