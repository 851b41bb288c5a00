package localpg

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"pgmm/internal/problem"
)

// The environment variables that pick the server's bin folder, and a second major version's.
const (
	BinVariable      = "PGMM_PG_BIN"
	OtherBinVariable = "PGMM_PG_OTHER_BIN"
)

const oldestMajor, newestMajor = 15, 18

// ErrNotFound means that no supported server is installed.
var ErrNotFound = &problem.Problem{
	What: fmt.Sprintf("found no PostgreSQL %d to %d server on this machine", oldestMajor, newestMajor),
	Fix:  "install one with your package manager, or set " + BinVariable + " to the folder that holds initdb and postgres",
}

var usualPlaces = []string{
	"/usr/lib/postgresql/*/bin",
	"/usr/pgsql-*/bin",
	"/usr/local/pgsql/bin",
	"/opt/homebrew/opt/postgresql*/bin",
	"/usr/local/opt/postgresql*/bin",
	"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
	"/Applications/Postgres.app/Contents/Versions/*/bin",
}

var versionPattern = regexp.MustCompile(`\(PostgreSQL\) (\d+)\S*`)

// Install is one installation of PostgreSQL.
type Install struct {
	Bin   string
	Major int
	build string
}

// Program is the path of one of the installation's programs, such as pgbench.
func (i Install) Program(name string) string { return filepath.Join(i.Bin, name) }

// Find returns the installation that PGMM_PG_BIN names, else the one on PATH,
// else the newest in the usual places.
func Find(ctx context.Context) (Install, error) {
	if bin := os.Getenv(BinVariable); bin != "" {
		install, err := At(ctx, bin)
		if err != nil {
			return Install{}, fmt.Errorf("%s: %w", BinVariable, err)
		}
		return install, nil
	}
	if initdb, err := exec.LookPath("initdb"); err == nil {
		// The link's own folder may lack the other programs.
		if target, err := filepath.EvalSymlinks(initdb); err == nil {
			if install, err := At(ctx, filepath.Dir(target)); err == nil {
				return install, nil
			}
		}
	}
	return newest(installed(ctx))
}

// FindTwo returns Find's installation and one of another major version, oldest
// first. A machine that has only one gets that twice.
func FindTwo(ctx context.Context) (older, newer Install, err error) {
	own, err := Find(ctx)
	if err != nil {
		return own, own, err
	}
	other := own
	if bin := os.Getenv(OtherBinVariable); bin != "" {
		if other, err = At(ctx, bin); err != nil {
			return own, own, fmt.Errorf("%s: %w", OtherBinVariable, err)
		}
	} else if found, err := newest(slices.DeleteFunc(installed(ctx), func(i Install) bool { return i.Major == own.Major })); err == nil {
		other = found
	}
	if other.Major < own.Major {
		return other, own, nil
	}
	return own, other, nil
}

func installed(ctx context.Context) []Install {
	var installs []Install
	for _, pattern := range append([]string{filepath.Join(downloadDir(), "*", "bin")}, usualPlaces...) {
		folders, _ := filepath.Glob(pattern)
		for _, bin := range folders {
			if install, err := At(ctx, bin); err == nil {
				installs = append(installs, install)
			}
		}
	}
	return installs
}

func newest(installs []Install) (Install, error) {
	if len(installs) == 0 {
		return Install{}, ErrNotFound
	}
	return slices.MaxFunc(installs, func(a, b Install) int { return a.Major - b.Major }), nil
}

// At returns the installation in a bin folder.
func At(ctx context.Context, bin string) (Install, error) {
	bin, err := filepath.Abs(bin)
	if err != nil {
		return Install{}, err
	}
	out, err := exec.CommandContext(ctx, filepath.Join(bin, "postgres"), "--version").Output()
	if err != nil {
		return Install{}, fmt.Errorf("%s holds no PostgreSQL server: %w", bin, err)
	}
	match := versionPattern.FindStringSubmatch(string(out))
	if match == nil {
		return Install{}, fmt.Errorf("%s/postgres gives its version as %q", bin, out)
	}
	major, err := strconv.Atoi(match[1])
	if err != nil || major < oldestMajor || major > newestMajor {
		return Install{}, fmt.Errorf("%s holds PostgreSQL %s, and pgmm needs %d to %d", bin, match[1], oldestMajor, newestMajor)
	}
	return Install{Bin: bin, Major: major, build: string(out)}, nil
}

// downloadDir holds servers that were fetched for want of an installed one.
// Root's are outside its home, since another user has to run them.
func downloadDir() string {
	if cache, err := os.UserCacheDir(); err == nil && os.Geteuid() != 0 {
		return filepath.Join(cache, "pgmm", "postgresql")
	}
	return "/var/cache/pgmm/postgresql"
}
