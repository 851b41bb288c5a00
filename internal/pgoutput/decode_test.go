package pgoutput

import (
	"runtime"
	"slices"
	"testing"
	"weak"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/change"
	"pgmm/internal/testpg"
)

// recorded returns a real server's messages for an insert, an update that
// leaves a TOAST value alone, a transaction with an origin, a delete and a truncation.
func recorded(t testing.TB) [][]byte {
	return record(t,
		`INSERT INTO t VALUES (1, repeat('x', 3000))`,
		`UPDATE t SET a = 2, c = ''`,
		`SELECT pg_replication_origin_session_setup('o')`, `INSERT INTO t VALUES (9)`, `SELECT pg_replication_origin_session_reset()`,
		`DELETE FROM t WHERE a = 2; TRUNCATE t`)
}

func record(t testing.TB, statements ...string) [][]byte {
	conn := testpg.Connect(t, testpg.DatabaseOn(t, testpg.Server(t)))
	for _, sql := range append([]string{
		`CREATE TABLE t (a int, b text, c text); ALTER TABLE t REPLICA IDENTITY FULL, ALTER b SET STORAGE EXTERNAL; CREATE PUBLICATION p FOR TABLE t`,
		`SELECT pg_create_logical_replication_slot('s', 'pgoutput'), pg_replication_origin_create('o')`,
	}, statements...) {
		testpg.Exec(t, conn, sql)
	}
	rows, _ := conn.Query(t.Context(), `SELECT data FROM pg_logical_slot_get_binary_changes('s', NULL, NULL, 'proto_version', '1', 'publication_names', 'p')`)
	messages, err := pgx.CollectRows(rows, pgx.RowTo[[]byte])
	testpg.Must(t, err)
	return messages
}

func TestDecodeKeepsWholeRowsAndDropsEchoes(t *testing.T) {
	var d decoder
	var changes []change.Change
	ops := ""
	for _, message := range recorded(t) {
		txn, err := d.decode(message)
		testpg.Must(t, err)
		if txn != nil {
			changes = append(changes, txn.Changes...)
		}
	}
	for _, c := range changes {
		ops += string(c.Op)
	}
	if ops != "IUDT" {
		t.Fatalf("got the changes %s", ops)
	}
	if u := changes[1]; len(u.New[1]) != 3000 || u.Old[2] != nil || u.New[2] == nil {
		t.Errorf("the update is %q to %q", u.Old, u.New)
	}
}

func TestDecoderLetsGoOfLongRows(t *testing.T) {
	var d decoder
	var values []weak.Pointer[byte]
	for _, message := range record(t, slices.Repeat([]string{`INSERT INTO t VALUES (1, repeat('x', 1000000))`}, 20)...) {
		txn, err := d.decode(message)
		testpg.Must(t, err)
		if txn != nil {
			values = append(values, weak.Make(&txn.Changes[0].New[1][0]))
		}
	}
	runtime.GC()
	if kept := slices.DeleteFunc(slices.Clone(values), func(p weak.Pointer[byte]) bool { return p.Value() == nil }); len(values) != 20 || len(kept) > 3 {
		t.Errorf("the decoder keeps %d of %d rows", len(kept), len(values))
	}
	runtime.KeepAlive(&d)
}

// FuzzDecode replaces one message of a real stream. No input may panic, or
// yield a row of another width than its relation's.
func FuzzDecode(f *testing.F) {
	messages := recorded(f)
	for i, message := range messages {
		for _, end := range []int{0, 1, 6, len(message) / 2, len(message) - 1} {
			f.Add(i, message[:min(end, len(message))])
		}
	}
	f.Fuzz(func(t *testing.T, replaced int, with []byte) {
		var d decoder
		for i, message := range messages {
			if i == replaced {
				message = with
			}
			txn, err := d.decode(message)
			if err != nil {
				return
			}
			for n := 0; txn != nil && n < len(txn.Changes); n++ {
				c := txn.Changes[n]
				if width := len(c.Relation.Columns); c.Old != nil && len(c.Old) != width || c.New != nil && len(c.New) != width {
					t.Fatalf("%+v", c)
				}
			}
		}
	})
}
