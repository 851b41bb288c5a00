package pgdump

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// EntryID numbers an entry within its archive.
type EntryID int

// Object is a row of a system catalog in the dumped database. Entries that
// describe another entry, such as comments and grants, have the zero Object.
type Object struct{ Catalog, OID uint32 }

// Entry is one line of an archive's table of contents.
type Entry struct {
	ID     EntryID
	Object Object
	// Title is the kind, schema, name and owner, such as "INDEX public t_idx alice".
	Title string
	// PostData is set for what is created after the rows are in.
	PostData bool
	// Needs may name entries that are not in the archive.
	Needs []EntryID
}

// Is reports whether the title starts with one of the kinds. Kinds are words
// like any other, so Is("INDEX") holds for an INDEX ATTACH too.
func (e Entry) Is(kinds ...string) bool {
	for _, kind := range kinds {
		if strings.HasPrefix(e.Title, kind+" ") {
			return true
		}
	}
	return false
}

var entryLine = regexp.MustCompile(`^(\d+); (\d+) (\d+) (.*)$`)

// parseEntries reads a verbose listing, and a plain one of the post-data section.
func parseEntries(all, postData string) ([]Entry, error) {
	late := map[string]bool{}
	for line := range strings.SplitSeq(postData, "\n") {
		late[line] = true
	}
	var entries []Entry
	for line := range strings.SplitSeq(all, "\n") {
		needs, isNeeds := strings.CutPrefix(line, ";\tdepends on:")
		var err error
		switch {
		case isNeeds && len(entries) > 0:
			entries[len(entries)-1].Needs, err = parseIDs(needs)
		case line != "" && line[0] != ';':
			var entry Entry
			entry, err = parseEntry(line)
			entry.PostData = late[line]
			entries = append(entries, entry)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read the line %q of pg_restore --list: %w", line, err)
		}
	}
	return entries, nil
}

func parseEntry(line string) (Entry, error) {
	var e Entry
	parts := entryLine.FindStringSubmatch(line)
	if parts == nil {
		return e, strconv.ErrSyntax
	}
	e.Title = parts[4]
	_, err := fmt.Sscanf(line, "%d; %d %d", &e.ID, &e.Object.Catalog, &e.Object.OID)
	return e, err
}

func parseIDs(text string) ([]EntryID, error) {
	var ids []EntryID
	for field := range strings.FieldsSeq(text) {
		id, err := strconv.Atoi(field)
		if err != nil {
			return nil, err
		}
		ids = append(ids, EntryID(id))
	}
	return ids, nil
}
