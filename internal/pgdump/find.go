// Package pgdump runs pg_dump and pg_restore. Only pg_dump ever connects:
// pg_restore turns chosen entries of an archive into SQL, which the caller runs
// in a transaction of its own.
package pgdump

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"pgmm/internal/problem"
)

// Tool is a folder that holds pg_dump and pg_restore.
type Tool struct {
	Dir   string
	Major int
}

// usualFolders are where Debian, Red Hat, SUSE, Alpine, Homebrew and a source build install.
var usualFolders = []string{
	"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/usr/lib/postgresql*/bin", "/usr/libexec/postgresql*",
	"/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin", "/usr/local/pgsql/bin",
}

// Folders lists where to look on this machine, the most likely first.
func Folders() []string {
	dirs := append([]string{os.Getenv("PGMM_PG_BIN")}, filepath.SplitList(os.Getenv("PATH"))...)
	for _, pattern := range usualFolders {
		matches, _ := filepath.Glob(pattern) // the patterns are well formed
		dirs = append(dirs, matches...)
	}
	return dirs
}

// Find returns the oldest pg_dump in dirs that can read a server of the given
// major version: a newer one may write SQL that the target does not know.
func Find(ctx context.Context, dirs []string, major int) (Tool, error) {
	var best Tool
	var tooOld []string
	for i, dir := range dirs {
		if !filepath.IsAbs(dir) || slices.Contains(dirs[:i], dir) {
			continue
		}
		tool, ok := inspect(ctx, dir)
		switch {
		case !ok:
		case tool.Major == major:
			return tool, nil
		case tool.Major < major:
			tooOld = append(tooOld, fmt.Sprintf("%d in %s", tool.Major, dir))
		case best.Major == 0 || tool.Major < best.Major:
			best = tool
		}
	}
	if best.Major != 0 {
		return best, nil
	}
	why := "the schema is copied with pg_dump and pg_restore, which cannot read a newer server"
	if len(tooOld) > 0 {
		why += "; found only " + strings.Join(tooOld, ", ")
	}
	return Tool{}, &problem.Problem{
		What: fmt.Sprintf("there is no pg_dump of version %d or newer beside this node", major),
		Why:  why,
		Fix: fmt.Sprintf("install postgresql-client-%d (Debian), postgresql%[1]d (Red Hat) or postgresql@%[1]d (Homebrew), "+
			"or start mmnode with PGMM_PG_BIN set to the folder that holds it", major),
	}
}

var versionLine = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

func inspect(ctx context.Context, dir string) (Tool, bool) {
	if _, err := os.Stat(filepath.Join(dir, "pg_restore")); err != nil {
		return Tool{}, false
	}
	out, err := exec.CommandContext(ctx, filepath.Join(dir, "pg_dump"), "--version").Output()
	match := versionLine.FindSubmatch(out)
	if err != nil || match == nil {
		return Tool{}, false
	}
	major, err := strconv.Atoi(string(match[1]))
	return Tool{Dir: dir, Major: major}, err == nil
}
