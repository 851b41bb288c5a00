package pgdump

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"pgmm/internal/pg"
)

// pinned overrides the server's settings that would change what a dump means.
const pinned = "-c standard_conforming_strings=on -c lc_monetary=C -c role=none -c idle_session_timeout=0"

// connection is a DSN in the form that pg_dump takes. Any user can read a
// command line, so secrets go into the environment or a private file.
type connection struct {
	dbname string // holds no secret
	env    []string
	file   string // to remove afterwards, or ""
}

func newConnection(dsn pg.DSN) (connection, error) {
	var c connection
	base, params, err := splitDSN(dsn.Reveal())
	if err != nil {
		return c, err
	}
	if password, ok := params["password"]; ok {
		c.env = append(c.env, "PGPASSWORD="+password)
	}
	if passphrase, ok := params["sslpassword"]; ok {
		if c.file, err = writeService("sslpassword=" + passphrase); err != nil {
			return c, err
		}
		c.env = append(c.env, "PGSERVICEFILE="+c.file, "PGSERVICE=pgmm")
	}
	delete(params, "password")
	delete(params, "sslpassword")
	params["options"] = strings.TrimSpace(params["options"] + " " + pinned)
	params["application_name"] = "pgmm schema dump"
	params["target_session_attrs"] = "primary" // a standby may have an older schema
	if params["connect_timeout"] == "" {
		params["connect_timeout"] = "10"
	}
	c.dbname = joinDSN(base, params)
	return c, nil
}

func writeService(line string) (string, error) {
	file, err := os.CreateTemp("", "pgmm-service-") // mode 0600
	if err != nil {
		return "", err
	}
	_, err = fmt.Fprintf(file, "[pgmm]\n%s\n", line)
	return file.Name(), errors.Join(err, file.Close())
}

var (
	urlParts = regexp.MustCompile(`(?s)^(postgres(?:ql)?://)(?:([^:/?]*)(?::([^/?]*))?@)?([^?]*)(?:\?(.*))?$`)
	keyValue = regexp.MustCompile(`(?s)^\s*(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)*))`)
	escaped  = regexp.MustCompile(`(?s)\\(.)`)

	errBadDSN = errors.New("the DSN is not a valid postgres:// URL or key=value text")
)

// splitDSN returns a DSN's parameters and, of a URL, the part that names hosts and database.
func splitDSN(text string) (base string, params map[string]string, err error) {
	params = map[string]string{}
	if parts := urlParts.FindStringSubmatch(text); parts != nil {
		query, err := url.ParseQuery(parts[5])
		if err != nil {
			return "", nil, errBadDSN
		}
		for key, encoded := range map[string]string{"user": parts[2], "password": parts[3]} {
			if encoded == "" {
				continue
			}
			if params[key], err = url.PathUnescape(encoded); err != nil {
				return "", nil, errBadDSN
			}
		}
		for key := range query {
			params[key] = query.Get(key)
		}
		return parts[1] + parts[4], params, nil
	}
	for strings.TrimSpace(text) != "" {
		pair := keyValue.FindStringSubmatch(text)
		if pair == nil {
			return "", nil, errBadDSN
		}
		params[pair[1]] = escaped.ReplaceAllString(pair[2]+pair[3], "$1")
		text = text[len(pair[0]):]
	}
	return "", params, nil
}

func joinDSN(base string, params map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(params)) {
		if base == "" {
			pairs = append(pairs, key+"='"+strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(params[key])+"'")
		} else { // libpq does not read + as a space
			pairs = append(pairs, key+"="+strings.ReplaceAll(url.QueryEscape(params[key]), "+", "%20"))
		}
	}
	if base == "" {
		return strings.Join(pairs, " ")
	}
	return base + "?" + strings.Join(pairs, "&")
}
