package pgbinary_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"pgmm/internal/pg"
	"pgmm/internal/pgbinary"
	"pgmm/internal/testpg"
)

const (
	anyMoment = `timestamp '0001-01-01' + floor(random() * 3652058) * interval '1 day' + round((random() * 86399)::numeric, n % 7) * interval '1 s'`
	anyText   = `(SELECT string_agg(chr(1 + floor(random() * 300)::int), '') FROM generate_series(0, n % 9))`
)

// Of each type: SQL for a random value and some texts that must be taken, and texts that may be taken only if they come out right.
var samples = map[string]struct{ random, plain, odd string }{
	"bool": {`random() < 0.5`, `t|f`, `|true|T|y|0`},
	"int2": {`floor(random() * 65536) - 32768`, `-32768|32767|0`, `32768|-32769|+1|-0|007|1_0|0x1|1.0| 1|`},
	"int4": {`floor((random() - 0.5) * 2 ^ (n % 32))`, `-2147483648|2147483647`, `2147483648|-2147483649`},
	"int8": {`floor((random() - 0.5) * 2 ^ (n % 64))`, `-9223372036854775808|9223372036854775807`, `9223372036854775808`},
	"float4": {`(random() - 0.5) * 10 ^ (n % 60 - 25)`, `0|1e-45|3.4028235e+38|7.038531e-26`,
		`-0|NaN|Infinity|-Infinity|inf|1e39|1e-46|0x1p-2|0x1_0p0|1.00000005960464477539062500001|.5|5.`},
	"float8": {`(random() - 0.5) * 10 ^ (n % 600 - 300)`, `0|5e-324|1.7976931348623157e+308`, `-0|NaN|1e309|1e-400|1_0`},
	"numeric": {`round((random()::numeric - 0.5) * 10.0 ^ (n % 41 - 20), n % 23)`, `0|0.00|10000|-0.00010|99990000.00009999`,
		`NaN|Infinity|-Infinity|-0|-0.0|.5|5.|-|1e5|1.2.3|0001|1_000|` + strings.Repeat("9", 140_000) + `|0.` + strings.Repeat("1", 17_000)},
	"date": {anyMoment, `0001-01-01|9999-12-31|2000-02-29|1582-10-10|1999-12-31`,
		`infinity|-infinity|0001-01-01 BC|10000-01-01|0000-01-01|1900-02-29|2020-13-01|2020-00-10|2020-01-00|2020-01-99|2020-01-01 10:00:00`},
	"timestamp": {anyMoment, `0001-01-01 00:00:00|9999-12-31 23:59:59.999999|1999-12-31 23:59:59.5`,
		`infinity|0001-01-01 00:00:00 BC|2020-01-01|2020-01-01 24:00:00|2020-01-01 25:00:00|2020-01-01 23:59:60|2020-01-01 23:59:61|2020-01-01 10:60:00|` +
			`2020-01-01 10:00:00.|2020-01-01 10:00:00.1234567|2020-01-01 10:00:00+00`},
	"timestamptz": {anyMoment, `0001-01-01 00:00:00+00|2020-06-01 10:00:00.000001+00`,
		`-infinity|0001-01-01 00:00:00+00 BC|2020-01-01 10:00:00|2020-01-01 10:00:00+01|2020-01-01 10:00:00+00:30`},
	"uuid":    {`md5(random()::text)`, `00000000-0000-0000-0000-000000000000`, `FFFFFFFF-0000-0000-0000-000000000000|000000000000000000000000000000000000|`},
	"bytea":   {`convert_to(` + anyText + `, 'UTF8')`, `\x|\x00ff`, `|00|\x0|\X00|\x00 ff|\\|\000`},
	"text":    {anyText, `|\N| a `, ``},
	"varchar": {anyText, ` a `, ``},
	"bpchar":  {anyText, `a  `, ``},
	"json":    {`json_build_object(` + anyText + `, random())`, ` {"a": 1,"a" : 1.0}|null`, `{|`},
	"jsonb":   {`jsonb_build_object(` + anyText + `, random())`, `[1.00, "é"]|null`, `{|`},
}

// garble changes, adds or drops one character.
func garble(random *rand.Rand, text string) string {
	const likely = "0123456789-+.: e_x"
	at, char := random.IntN(len(text)+1), string(likely[random.IntN(len(likely))])
	return strings.ToValidUTF8(text[:at]+char[:random.IntN(2)]+text[min(len(text), at+random.IntN(2)):], "")
}

func TestTheServerGetsWhatItWouldFromTheText(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	conn, err := pg.Connect(t.Context(), testpg.Database(t), "test", nil)
	testpg.Must(t, err)
	defer pg.Close(conn)
	for name, s := range samples {
		t.Run(name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			sqlType := testpg.Value[string](t, conn, `SELECT format('pg_catalog.%I', $1::text)`, name)
			// read returns what the server has made of a value, and nil if it refuses that.
			read := func(value []byte, format int16) []byte {
				result := conn.PgConn().ExecParams(t.Context(), "SELECT $1::"+sqlType, [][]byte{value}, nil, []int16{format}, []int16{pgx.BinaryFormatCode}).Read()
				if result.Err != nil {
					return nil
				}
				return append([]byte("="), result.Rows[0][0]...)
			}
			testpg.Exec(t, conn, `SELECT setseed($1)`, random.Float64())
			plain := slices.Concat(strings.Split(s.plain, "|"), testpg.Rows(t, conn, `SELECT concat((`+s.random+`)::`+sqlType+`) FROM generate_series(1, 600) n`))
			texts := slices.Concat(plain, strings.Split(s.odd, "|"))
			for _, text := range plain {
				texts = append(texts, garble(random, text), garble(random, text))
			}
			for i, text := range texts {
				const before = "kept"
				encoded, ok := pgbinary.For(sqlType)([]byte(before), []byte(text))
				if !ok {
					if i < len(plain) {
						t.Errorf("%q is declined", text)
					}
					continue
				}
				encoded, kept := bytes.CutPrefix(encoded, []byte(before))
				got, want := read(encoded, pgx.BinaryFormatCode), read([]byte(text), pgx.TextFormatCode)
				if !kept || !bytes.Equal(got, want) || want == nil && i < len(plain) {
					t.Errorf("%.60q gives %.60x, want %.60x", text, got, want)
				}
			}
		})
	}
}

func TestOtherTypesHaveNoEncoder(t *testing.T) {
	for _, sqlType := range []string{"public.int4", "int4", "pg_catalog._int4", `pg_catalog."char"`, "pg_catalog.xml"} {
		if pgbinary.For(sqlType) != nil {
			t.Errorf("%s has one", sqlType)
		}
	}
}
