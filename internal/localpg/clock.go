package localpg

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"pgmm/internal/pg"
	"pgmm/internal/problem"
)

// SkewedClock returns Options that move a server's clock, through
// libfaketime. Where that is missing and apt is present, it unpacks one.
func SkewedClock(ctx context.Context, skew time.Duration, progress io.Writer) (Options, error) {
	env, err := faketime(ctx, progress)
	return faked(append(env, fmt.Sprintf("FAKETIME=%+f", skew.Seconds()))), err
}

// faked turns autovacuum off. PostgreSQL 15 forks it in a signal handler, where
// libfaketime is suspended, so its commits would look like steps of the clock.
func faked(env []string) Options {
	return Options{Env: env, Settings: pg.Settings{"autovacuum": "off"}}
}

// Clock is a server's clock that can be stepped while the server runs.
type Clock struct {
	// Options start a server with this clock.
	Options Options
	file    string
}

// NewClock keeps a clock's skew in a file, which the server's account must be able to reach.
func NewClock(ctx context.Context, file string, progress io.Writer) (*Clock, error) {
	env, err := faketime(ctx, progress)
	if err != nil {
		return nil, err
	}
	c := &Clock{Options: faked(append(env, "FAKETIME_TIMESTAMP_FILE="+file, "FAKETIME_NO_CACHE=1")), file: file}
	return c, c.Set(0)
}

// Set steps the clock to so far ahead of the machine's.
func (c *Clock) Set(skew time.Duration) error {
	if err := os.WriteFile(c.file+".new", fmt.Appendf(nil, "%+f", skew.Seconds()), 0o644); err != nil {
		return err
	}
	return os.Rename(c.file+".new", c.file)
}

func faketime(ctx context.Context, progress io.Writer) ([]string, error) {
	dir := filepath.Join(filepath.Dir(downloadDir()), "libfaketime")
	library := findFaketime(dir)
	if _, err := exec.LookPath("apt-get"); library == "" && err == nil {
		fmt.Fprintln(progress, "found no libfaketime; getting it with apt-get")
		apt, err := openApt(ctx, dir)
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(apt.work)
		if err := apt.unpack(ctx, "libfaketime"); err != nil {
			return nil, err
		}
		library = findFaketime(dir)
	}
	if library == "" {
		return nil, &problem.Problem{What: "found no libfaketime", Fix: "install it with your package manager"}
	}
	preload := "LD_PRELOAD="
	if runtime.GOOS == "darwin" {
		preload = "DYLD_INSERT_LIBRARIES="
	}
	return []string{preload + library, "FAKETIME_DONT_FAKE_MONOTONIC=1", "NO_FAKE_STAT=1"}, nil
}

func findFaketime(unpacked string) string {
	for _, folder := range []string{"/usr/lib/*", "/usr/lib*", "/usr/local/lib", "/opt/homebrew/lib", filepath.Join(unpacked, "root/usr/lib/*")} {
		if found, _ := filepath.Glob(filepath.Join(folder, "*faketime", "libfaketime.*")); len(found) > 0 {
			return found[0]
		}
	}
	return ""
}
