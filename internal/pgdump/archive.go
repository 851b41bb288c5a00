package pgdump

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"pgmm/internal/pg"
)

// ErrConnection is wrapped by the error of a dump that could not get or keep its connection.
var ErrConnection = errors.New("no connection")

var lostServer = regexp.MustCompile(`connection to server|server closed the connection|terminating connection`)

// Archive is a database's schema, dumped under one snapshot and held in memory.
type Archive struct {
	// Entries are in an order in which they can be created.
	Entries         []Entry
	tool            Tool
	data            []byte
	internalOptions []string
}

// Omit names what is left out of the SQL for an entry.
type Omit struct {
	Owner          bool `json:"no_owner,omitempty"`
	Privileges     bool `json:"no_privileges,omitempty"`
	Tablespaces    bool `json:"no_tablespaces,omitempty"`
	SecurityLabels bool `json:"no_security_labels,omitempty"`
}

// Dump reads the schema of a database, but for the named schemas, subscriptions and large objects.
func (t Tool) Dump(ctx context.Context, dsn pg.DSN, excludeSchemas ...string) (*Archive, error) {
	conn, err := newConnection(dsn)
	if conn.file != "" {
		defer func() { _ = os.Remove(conn.file) }()
	}
	if err != nil {
		return nil, err
	}
	// Unlike --schema-only, the two sections include the refresh of materialized views.
	args := []string{"--format=custom", "--compress=0", "--encoding=UTF8", "--section=pre-data", "--section=post-data",
		"-B", "--no-subscriptions", "--no-password", "--dbname=" + conn.dbname}
	for _, schema := range excludeSchemas {
		args = append(args, "--exclude-schema="+schema)
	}
	archive := &Archive{tool: t}
	if archive.data, err = t.run(ctx, "pg_dump", args, conn.env, nil); err != nil {
		return nil, err
	}
	if bytes.Contains(archive.data, []byte("pg_attver=")) {
		if archive.internalOptions, err = internalOptions(ctx, dsn); err != nil {
			return nil, err
		}
	}
	all, err := archive.restore(ctx, "--list", "--verbose")
	if err != nil {
		return nil, err
	}
	postData, err := archive.restore(ctx, "--list", "--section=post-data")
	if err != nil {
		return nil, err
	}
	archive.Entries, err = parseEntries(all, postData)
	return archive, err
}

// SQL returns statements that create the given entries on a server of the
// given major version. They change settings of the session that runs them.
func (a *Archive) SQL(ctx context.Context, entries []Entry, omit Omit, major int) (string, error) {
	list, err := os.CreateTemp("", "pgmm-entries-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.Remove(list.Name()) }()
	var ids bytes.Buffer
	for _, entry := range entries {
		fmt.Fprintf(&ids, "%d;\n", entry.ID)
	}
	_, err = ids.WriteTo(list)
	if closeErr := list.Close(); err != nil || closeErr != nil {
		return "", fmt.Errorf("cannot write %s: %w", list.Name(), errors.Join(err, closeErr))
	}
	args := []string{"--file=-", "--use-list=" + list.Name()}
	for flag, set := range map[string]bool{"--no-owner": omit.Owner, "--no-privileges": omit.Privileges,
		"--no-tablespaces": omit.Tablespaces, "--no-security-labels": omit.SecurityLabels} {
		if set {
			args = append(args, flag)
		}
	}
	script, err := a.restore(ctx, args...)
	return withoutOptions(forServer(script, major), a.internalOptions), err
}

var restrictLine = regexp.MustCompile(`(?m)^\\restrict (\w+)$`)

// forServer removes from a script what only psql or a newer server understands.
func forServer(script string, major int) string {
	// Only the header is searched: after it, any text can be a user's.
	header, _, _ := strings.Cut(script, "SET statement_timeout")
	if found := restrictLine.FindStringSubmatch(header); found != nil {
		script = strings.NewReplacer(found[0], "", `\unrestrict `+found[1], "").Replace(script)
	}
	header, body, _ := strings.Cut(script, "SET client_encoding")
	if major < 17 && body != "" {
		return strings.Replace(header, "SET transaction_timeout = 0;\n", "", 1) + "SET client_encoding" + body
	}
	return script
}

func (a *Archive) restore(ctx context.Context, args ...string) (string, error) {
	out, err := a.tool.run(ctx, "pg_restore", args, nil, bytes.NewReader(a.data))
	return string(out), err
}

func (t Tool) run(ctx context.Context, program string, args, env []string, input io.Reader) ([]byte, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(t.Dir, program), args...)
	cmd.Env = append(append(os.Environ(), "LC_ALL=C"), env...)
	cmd.Stdin = input
	var complaint bytes.Buffer
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil && lostServer.Match(complaint.Bytes()) {
		err = ErrConnection
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", program, err, strings.TrimSpace(complaint.String()))
	}
	return out, nil
}
