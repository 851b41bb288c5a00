package pgdump

import (
	"maps"
	"strings"
	"testing"
)

func FuzzEntries(f *testing.F) {
	f.Add("; header\n215; 1259 16385 TABLE public t alice\n;\tdepends on: 5 7\n")
	f.Add(";\tdepends on: 5\n1; 99999999999 1 x")
	f.Add("1; 2 3 \n;\tdepends on: x")
	f.Fuzz(func(t *testing.T, listing string) {
		entries, err := parseEntries(listing, listing)
		for _, entry := range entries {
			if err == nil && (!entry.PostData || !strings.Contains(listing, entry.Title)) {
				t.Errorf("read %+v", entry)
			}
		}
	})
}

func FuzzScript(f *testing.F) {
	const header = "\\restrict key\nSET statement_timeout = 0;\nSET transaction_timeout = 0;\nSET client_encoding = 'UTF8';\n"
	f.Add("COMMENT ON TABLE t IS '\n\\restrict x\nSET transaction_timeout = 0;\n';")
	f.Fuzz(func(t *testing.T, body string) {
		if strings.Contains(body, "restrict key") {
			t.Skip("pg_restore chooses a key that nobody can know")
		}
		if got := forServer(header+body, 15); got != "\nSET statement_timeout = 0;\nSET client_encoding = 'UTF8';\n"+body {
			t.Errorf("got %q", got)
		}
	})
}

func FuzzDSN(f *testing.F) {
	for _, seed := range []string{`host=h password='a \' b' x=\ `, "postgres://u:p%40@h:1,i:2/db?sslmode=require&a=b+c", "postgres://%", "a='", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, dsn string) {
		base, params, err := splitDSN(dsn)
		if err != nil || strings.Contains(base, "@") || !strings.HasPrefix(dsn, "postgres") && strings.ToValidUTF8(dsn, "") != dsn {
			return
		}
		_, again, err := splitDSN(joinDSN(base, params))
		if err != nil || !maps.Equal(params, again) {
			t.Errorf("%q became %q, %v", params, again, err)
		}
	})
}
