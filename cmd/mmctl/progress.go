package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"pgmm/internal/admin"
	"pgmm/internal/problem"
	"pgmm/internal/terminal"
)

const (
	// plainInterval spaces out the lines about one long copy, when they cannot be drawn over.
	plainInterval = 5 * time.Second
	maxSyncRows   = 12
)

// syncProgress shows tables being copied, on standard error: drawn in place on
// a terminal, else as a line for each change.
type syncProgress struct {
	errOut  *terminal.Printer
	live    *terminal.Live
	last    admin.JoinProgress
	warned  map[problem.Problem]bool
	states  map[string]string
	printed time.Time
}

// watch shows a call's progress until it ends, and returns the last of it.
func watch[Request any](ctx context.Context, a *app, stream admin.Stream[Request, admin.JoinProgress], request Request) (admin.JoinProgress, error) {
	progress := a.newSyncProgress()
	defer progress.end()
	err := follow(ctx, a, stream, request, progress.show)
	return progress.last, err
}

func (a *app) newSyncProgress() *syncProgress {
	s := &syncProgress{errOut: a.errOut, warned: map[problem.Problem]bool{}, states: map[string]string{}, printed: time.Now()}
	if terminal.Interactive(os.Stderr) {
		s.live = terminal.NewLive(os.Stderr)
	}
	return s
}

func (s *syncProgress) show(now admin.JoinProgress) error {
	for _, warning := range now.Warnings {
		if !s.warned[warning] {
			s.warned[warning] = true
			s.end()
			s.errOut.Problems("warning", warning)
		}
	}
	if s.live != nil {
		s.live.Draw(func(p *terminal.Printer) {
			p.Linef("%s", now.Step)
			printSync(p, now.Tables, time.Now())
		})
	} else {
		s.printChanges(now)
	}
	s.last = now
	return nil
}

func (s *syncProgress) printChanges(now admin.JoinProgress) {
	if now.Step != s.last.Step {
		s.errOut.Linef("%s", now.Step)
	}
	due := time.Since(s.printed) >= plainInterval
	if due {
		s.printed = time.Now()
	}
	for _, table := range now.Tables {
		if table.State != s.states[table.Node+table.Name] && table.State != "INIT" || due && copying(table) {
			s.errOut.Linef("  %s: %s, %s", table.Name, table.State, copied(table, time.Now()))
		}
		s.states[table.Node+table.Name] = table.State
	}
}

func (s *syncProgress) end() {
	if s.live != nil {
		s.live.Clear()
	}
}

// printSync lists the tables being copied first, and leaves out what would not fit a screen.
func printSync(p *terminal.Printer, tables []admin.TableSync, now time.Time) {
	if len(tables) == 0 {
		return
	}
	var active, others [][]string
	done := 0
	for _, table := range tables {
		row := []string{table.Name, table.Node, table.State, copied(table, now)}
		if copying(table) {
			active = append(active, row)
		} else {
			others = append(others, row)
		}
		if !copying(table) && table.State != "INIT" {
			done++
		}
	}
	rows := append(append([][]string{{"TABLE", "TO", "STATE", "COPIED"}}, active...), others...)
	p.Table(rows[:min(len(rows), maxSyncRows+1)])
	p.Linef("%d of %s copied", done, terminal.Count(len(tables), "table"))
}

func copying(table admin.TableSync) bool { return table.State == "DATASYNC" }

// copied is the amount so far and, during the copy, its rate and the time left.
func copied(table admin.TableSync, now time.Time) string {
	text := terminal.Bytes(table.Bytes)
	seconds := now.Sub(table.StartedAt).Seconds()
	if !copying(table) || table.Bytes == 0 || table.StartedAt.IsZero() || seconds <= 0 {
		return text
	}
	rate := float64(table.Bytes) / seconds
	if table.TotalBytes <= table.Bytes {
		return fmt.Sprintf("%s at %s/s", text, terminal.Bytes(int64(rate)))
	}
	left := time.Duration(float64(table.TotalBytes-table.Bytes) / rate * float64(time.Second))
	return fmt.Sprintf("%s of about %s at %s/s, %s left", text, terminal.Bytes(table.TotalBytes), terminal.Bytes(int64(rate)), terminal.Duration(left))
}
