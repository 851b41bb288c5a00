package sync

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"pgmm/internal/ident"
	"pgmm/internal/problem"
)

// Progress is what a join or resync is doing now. Unlike a table's state, it
// does not outlive the process.
type Progress struct {
	log *slog.Logger

	mu       sync.Mutex
	step     string
	bytes    map[ident.Table]*atomic.Int64
	warnings map[string]problem.Problem
	// tables are those of a resync, which keeps no state of its own.
	tables []TableStatus
}

// NewProgress returns a Progress that also logs its steps and warnings.
func NewProgress(log *slog.Logger) *Progress {
	return &Progress{log: log, bytes: map[ident.Table]*atomic.Int64{}, warnings: map[string]problem.Problem{}}
}

// SetStep says, in a user's words, what happens next.
func (p *Progress) SetStep(step string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.step != step {
		p.log.Info(step)
	}
	p.step = step
}

// Step returns the last step that was set.
func (p *Progress) Step() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.step
}

// Warn replaces the warning about a subject. nil withdraws it.
func (p *Progress) Warn(subject string, warning *problem.Problem) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if warning == nil {
		delete(p.warnings, subject)
		return
	}
	if p.warnings[subject] != *warning {
		p.log.Warn(warning.What, "why", warning.Why)
	}
	p.warnings[subject] = *warning
}

// Warnings returns those that still hold.
func (p *Progress) Warnings() []problem.Problem {
	p.mu.Lock()
	defer p.mu.Unlock()
	var all []problem.Problem
	for _, subject := range slices.Sorted(maps.Keys(p.warnings)) {
		all = append(all, p.warnings[subject])
	}
	return slices.Compact(all)
}

// Fill adds the bytes copied so far to the tables that are being copied.
func (p *Progress) Fill(tables []TableStatus) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, t := range tables {
		if count := p.bytes[t.Table]; count != nil && t.State == DataSync {
			tables[i].Bytes = count.Load()
		}
	}
}

// restart returns a table's counter of bytes, at zero.
func (p *Progress) restart(table ident.Table) *atomic.Int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bytes[table] = new(atomic.Int64)
	return p.bytes[table]
}

// Tables returns the tables of a resync.
func (p *Progress) Tables() []TableStatus {
	p.mu.Lock()
	tables := slices.Clone(p.tables)
	p.mu.Unlock()
	p.Fill(tables)
	return tables
}

func (p *Progress) list(names []ident.Table) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tables = nil
	for _, name := range names {
		p.tables = append(p.tables, TableStatus{Table: name, State: Init})
	}
}

func (p *Progress) begin(table ident.Table, size int64) *atomic.Int64 {
	p.update(table, func(t *TableStatus) { t.State, t.TotalBytes, t.StartedAt = DataSync, size, time.Now() })
	return p.restart(table)
}

func (p *Progress) enter(table ident.Table, state State) {
	p.update(table, func(t *TableStatus) { t.State, t.Bytes = state, t.TotalBytes })
}

func (p *Progress) update(table ident.Table, change func(*TableStatus)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.tables[slices.IndexFunc(p.tables, func(t TableStatus) bool { return t.Table == table })])
}
