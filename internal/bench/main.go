// Command bench is `make bench`. It measures pgmm, built-in logical replication
// and pglogical on servers of its own, in turn, and checks after each that the
// data is equal.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"pgmm/internal/devcluster"
	"pgmm/internal/localpg"
	"pgmm/internal/proc"
)

type options struct {
	bin, only, systems, servers, jsonFile, profiler string
	size                                            float64
	repeats                                         int
	timeout                                         time.Duration
	list                                            bool
}

func main() {
	var o options
	flag.StringVar(&o.bin, "bin", "bin", "the folder that holds mmnode and mmctl")
	flag.StringVar(&o.only, "only", "*", "workloads to run, as patterns with commas between")
	flag.StringVar(&o.systems, "systems", "*", "systems to measure, such as pgmm-18,builtin-*")
	flag.StringVar(&o.servers, "servers", "", "PostgreSQL bin folders with commas between (default: "+localpg.BinVariable+" and "+localpg.OtherBinVariable+", or what is installed)")
	flag.StringVar(&o.jsonFile, "json", "", "also write the figures to this file")
	flag.StringVar(&o.profiler, "profiler", "", "a command to run during each catch-up, and then interrupt, such as 'perf record -a'")
	flag.Float64Var(&o.size, "size", 1, "scales every workload; the goals are for 1")
	flag.IntVar(&o.repeats, "repeats", 3, "runs of each workload on each system")
	flag.DurationVar(&o.timeout, "timeout", time.Hour, "limit on one run")
	flag.BoolVar(&o.list, "list", false, "list the workloads")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, release := proc.UntilHangup(ctx)
	err := run(ctx, o)
	release()
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	chosen := slices.DeleteFunc(workloads(), func(w workload) bool { return !matches(o.only, w.name) })
	if len(chosen) == 0 || o.size <= 0 || o.repeats < 1 || flag.NArg() > 0 {
		return errors.New("nothing to run; see -help and -list")
	}
	if o.list {
		for _, w := range chosen {
			fmt.Printf("%-16s %s\n", w.name, w.about)
		}
		return nil
	}
	systems, err := findSystems(ctx, o)
	if err != nil {
		return err
	}
	report := newReport(o, systems)
	var failures []error
	for _, w := range chosen {
		samples, err := measure(ctx, o, w, systems)
		report.add(w, samples)
		failures = append(failures, err)
		if ctx.Err() != nil {
			break
		}
	}
	failures = append(failures, report.print(os.Stdout))
	if o.jsonFile != "" {
		failures = append(failures, report.save(o.jsonFile))
	}
	return errors.Join(failures...)
}

// measure interleaves the systems, and starts each repeat with another, so that drift favours none.
func measure(ctx context.Context, o options, w workload, systems []system) ([]sample, error) {
	systems = slices.DeleteFunc(slices.Clone(systems), func(s system) bool { return s.kind != pgmm && !slices.Contains(w.peers, s.kind) })
	var samples []sample
	for repeat := range o.repeats {
		for i := range systems {
			s := systems[(i+repeat)%len(systems)]
			start := time.Now()
			limited, cancel := context.WithTimeout(ctx, o.timeout)
			values, err := w.run(limited, trial{system: s, size: o.size, programs: devcluster.ProgramsIn(o.bin), profiler: strings.Fields(o.profiler)})
			cancel()
			if err != nil {
				err = fmt.Errorf("%s on %s: %w", w.name, s, err)
				fmt.Fprintln(os.Stderr, err)
				return samples, err
			}
			fmt.Fprintf(os.Stderr, "%-16s %-13s run %d, in %3.0f s: %s\n", w.name, s, repeat+1, time.Since(start).Seconds(), values)
			samples = append(samples, sample{s, values})
		}
	}
	return samples, nil
}

func findSystems(ctx context.Context, o options) ([]system, error) {
	installs, err := findInstalls(ctx, o.servers)
	if err != nil {
		return nil, err
	}
	var systems []system
	for _, install := range installs {
		for _, k := range []kind{pgmm, builtin, plain} {
			systems = append(systems, system{k, install})
		}
		if s := (system{pglogical, install}); matches(o.systems, s.String()) {
			if has, err := hasPglogical(ctx, install); err != nil {
				return nil, err
			} else if has {
				systems = append(systems, s)
			} else {
				fmt.Fprintf(os.Stderr, "PostgreSQL %d has no pglogical to measure\n", install.Major)
			}
		}
	}
	if systems = slices.DeleteFunc(systems, func(s system) bool { return !matches(o.systems, s.String()) }); len(systems) == 0 {
		return nil, fmt.Errorf("no system matches %q", o.systems)
	}
	return systems, nil
}

func findInstalls(ctx context.Context, folders string) ([]localpg.Install, error) {
	if folders == "" {
		older, newer, err := localpg.FindTwo(ctx)
		return slices.Compact([]localpg.Install{older, newer}), err
	}
	var installs []localpg.Install
	for folder := range strings.SplitSeq(folders, ",") {
		install, err := localpg.At(ctx, folder)
		if err != nil {
			return nil, err
		}
		installs = append(installs, install)
	}
	slices.SortFunc(installs, func(a, b localpg.Install) int { return cmp.Compare(a.Major, b.Major) })
	return installs, nil
}

func matches(patterns, name string) bool {
	return slices.ContainsFunc(strings.Split(patterns, ","), func(pattern string) bool {
		matched, err := path.Match(pattern, name)
		return err == nil && matched
	})
}
