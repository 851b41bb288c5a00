package sync

import (
	"cmp"
	"maps"
	"slices"

	"pgmm/internal/ident"
	"pgmm/internal/pgdump"
)

// stage says when, in a join, a step of the schema runs.
type stage string

const (
	stageDefinitions stage = "definitions" // before the rows, in order
	stageIndexes     stage = "indexes"     // after the rows, in parallel
	stageConstraints stage = "constraints" // then the rest, in order
	stageRefresh     stage = "refresh"     // materialized views, once caught up
)

const (
	// maxStepEntries keeps a step's locks well within max_locks_per_transaction × connections.
	maxStepEntries = 100
	// maxStepBytes gives each large table's indexes a step, and so a worker, of their own.
	maxStepBytes = 8 << 20
)

// object is what the donor's catalog says about an entry of the dump.
type object struct {
	ours bool
	// scope is the least one that holds the object for its own sake; "" for ScopeDatabase.
	scope      ident.Scope
	table      uint32
	tableBytes int64
}

// group is the entries of one step.
type group struct {
	stage   stage
	entries []pgdump.Entry
}

// selectEntries returns the entries that a scope holds, in their order.
func selectEntries(entries []pgdump.Entry, objects map[pgdump.Object]object, scope ident.Scope) []pgdump.Entry {
	byID := map[pgdump.EntryID]pgdump.Entry{}
	for _, entry := range entries {
		byID[entry.ID] = entry
	}
	selected := map[pgdump.EntryID]bool{}
	var choose func(pgdump.EntryID)
	choose = func(id pgdump.EntryID) {
		if entry, ok := byID[id]; ok && !selected[id] && !objects[entry.Object].ours {
			selected[id] = true
			for _, need := range entry.Needs {
				choose(need)
			}
		}
	}
	for _, entry := range entries {
		least := objects[entry.Object].scope
		if least == scope || least == ident.ScopeTables || scope == ident.ScopeDatabase && !follows(entry) {
			choose(entry.ID)
		}
	}
	missing := func(id pgdump.EntryID) bool {
		_, dumped := byID[id]
		return dumped && !selected[id]
	}
	for _, entry := range entries {
		if follows(entry) && !slices.ContainsFunc(entry.Needs, missing) &&
			(scope == ident.ScopeDatabase || slices.ContainsFunc(entry.Needs, func(id pgdump.EntryID) bool { return selected[id] })) {
			selected[entry.ID] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(entries), func(entry pgdump.Entry) bool { return !selected[entry.ID] })
}

// follows reports whether an entry only completes others, as a comment, a
// grant, an attachment or a domain's late CHECK does.
func follows(entry pgdump.Entry) bool {
	return entry.Object.Catalog == 0 || entry.Is("CHECK CONSTRAINT")
}

// groupEntries divides entries into steps, in the order in which they start.
func groupEntries(entries []pgdump.Entry, objects map[pgdump.Object]object) []group {
	postData := map[pgdump.EntryID]bool{}
	for _, entry := range entries {
		postData[entry.ID] = entry.PostData
	}
	var definitions, constraints, refreshes []group
	indexes := map[uint32][]pgdump.Entry{}
	for _, entry := range entries {
		table := objects[entry.Object].table
		switch {
		case entry.Is("MATERIALIZED VIEW DATA"):
			refreshes = append(refreshes, group{stageRefresh, []pgdump.Entry{entry}})
		case !entry.PostData:
			definitions = extend(definitions, stageDefinitions, entry)
		case table != 0 && entry.Is("INDEX", "CONSTRAINT") &&
			!slices.ContainsFunc(entry.Needs, func(id pgdump.EntryID) bool { return postData[id] }):
			indexes[table] = append(indexes[table], entry)
		default:
			constraints = extend(constraints, stageConstraints, entry)
		}
	}
	return slices.Concat(definitions, groupIndexes(indexes, objects), constraints, refreshes)
}

// extend adds an entry to the last group, or to a new one. Foreign keys and
// CHECKs are kept among themselves, as their SQL does not come from the dump alone.
func extend(groups []group, s stage, entry pgdump.Entry) []group {
	if len(groups) > 0 {
		last := &groups[len(groups)-1]
		if len(last.entries) < maxStepEntries && isCheckable(last.entries[0]) == isCheckable(entry) {
			last.entries = append(last.entries, entry)
			return groups
		}
	}
	return append(groups, group{s, []pgdump.Entry{entry}})
}

func isCheckable(entry pgdump.Entry) bool { return entry.Is("FK CONSTRAINT", "CHECK CONSTRAINT") }

// groupIndexes keeps each table's indexes in one step, so that no step waits
// for another's locks, and puts the largest tables first.
func groupIndexes(indexes map[uint32][]pgdump.Entry, objects map[pgdump.Object]object) []group {
	size := func(table uint32) int64 { return objects[indexes[table][0].Object].tableBytes }
	tables := slices.SortedFunc(maps.Keys(indexes), func(a, b uint32) int {
		return cmp.Or(cmp.Compare(size(b), size(a)), cmp.Compare(a, b))
	})
	var groups []group
	var bytes int64
	for _, table := range tables {
		if len(groups) == 0 || bytes >= maxStepBytes || len(groups[len(groups)-1].entries) >= maxStepEntries {
			groups, bytes = append(groups, group{stage: stageIndexes}), 0
		}
		last := &groups[len(groups)-1]
		last.entries = append(last.entries, indexes[table]...)
		bytes += size(table)
	}
	return groups
}
