package localpg

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// apt unpacks Debian packages into root, with package lists of its own in work.
// Installing them would need privileges, and would start a server on port 5432.
type apt struct{ work, root string }

func openApt(ctx context.Context, dir string) (apt, error) {
	a := apt{work: filepath.Join(dir, "work"), root: filepath.Join(dir, "root")}
	if err := errors.Join(os.MkdirAll(filepath.Join(a.work, "lists", "partial"), 0o755), os.MkdirAll(a.root, 0o755)); err != nil {
		return a, err
	}
	_, err := a.run(ctx, "apt-get", "update")
	return a, err
}

func (a apt) run(ctx context.Context, program string, args ...string) (string, error) {
	return output(ctx, a.work, program, append([]string{"-o", "Dir::State::Lists=" + filepath.Join(a.work, "lists"), "-o", "Dir::Cache=" + a.work}, args...)...)
}

func (a apt) unpack(ctx context.Context, packages ...string) error {
	if _, err := a.run(ctx, "apt-get", append([]string{"download"}, packages...)...); err != nil {
		return err
	}
	debs, _ := filepath.Glob(filepath.Join(a.work, "*.deb"))
	for _, deb := range debs {
		if _, err := output(ctx, a.work, "dpkg-deb", "--extract", deb, a.root); err != nil {
			return err
		}
	}
	return nil
}

// unpackDebs unpacks the server and the libraries that this machine lacks.
func unpackDebs(ctx context.Context, _, dir string) error {
	apt, err := openApt(ctx, dir)
	if err != nil {
		return err
	}
	defer os.RemoveAll(apt.work)
	names, err := apt.run(ctx, "apt-cache", "pkgnames", "postgresql-1")
	if err != nil {
		return err
	}
	major := newestMajor
	for !slices.Contains(strings.Fields(names), fmt.Sprint("postgresql-", major)) {
		if major--; major < oldestMajor {
			return fmt.Errorf("it offers no PostgreSQL %d to %d", oldestMajor, newestMajor)
		}
	}
	server, client := fmt.Sprint("postgresql-", major), fmt.Sprint("postgresql-client-", major)
	plan, err := apt.run(ctx, "apt-get", "--simulate", "--no-install-recommends", "install", server)
	if err != nil {
		return err
	}
	if err := apt.unpack(ctx, append(missingLibraries(plan), server, client)...); err != nil {
		return err
	}
	return wrapPrograms(apt.root, major, filepath.Join(dir, "bin"))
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
