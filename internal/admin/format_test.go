package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgmm/internal/testpg"
)

var update = flag.Bool("update", false, "write the fixture of the present version, which must not have been released")

const fixtureFile = "testdata/v1.jsonl"

// exchange is one line of the fixture: a call's request and answer, with every field set.
type exchange struct {
	Call    string          `json:"call"`
	Request json.RawMessage `json:"request"`
	Answer  json.RawMessage `json:"answer"`
}

type wireTypes struct {
	call            string
	request, answer reflect.Type
}

func (e Endpoint[Request, Response]) types() wireTypes {
	return wireTypes{string(e), reflect.TypeFor[Request](), reflect.TypeFor[Response]()}
}

func (s Stream[Request, Event]) types() wireTypes {
	return wireTypes{string(s), reflect.TypeFor[Request](), reflect.TypeFor[Event]()}
}

var calls = []interface{ types() wireTypes }{
	Init, Join, Leave, Recover, Doctor, Status, Wait, Pause, Resume, TableList, TableExclude, TableInclude, TableCounter, Resync,
	Conflicts, Restore, Journal, Skip, ListSkipped, ShowSkipped, RetrySkip, DiscardSkip, Verify, Repair,
	DDL, DDLLog, DDLLogOfNode, DDLNeeds, FenceHold, FenceDrain, FenceLift,
}

// fill gives everything in v a value that is not zero.
func fill(v reflect.Value) {
	switch kind := v.Kind(); {
	case !v.CanSet():
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Date(2026, 1, 31, 14, 0, 0, 0, time.UTC)))
	case v.Type() == reflect.TypeFor[json.RawMessage]():
		v.SetBytes([]byte("1"))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i))
		}
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(filled(v.Type().Key()), filled(v.Type().Elem()))
	case kind == reflect.String:
		v.SetString("text")
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt() || v.CanUint() || v.CanFloat():
		v.Set(reflect.ValueOf(7).Convert(v.Type()))
	}
}

func filled(of reflect.Type) reflect.Value {
	v := reflect.New(of).Elem()
	fill(v)
	return v
}

func writeFixture(t *testing.T) {
	t.Helper()
	sample := func(of reflect.Type) json.RawMessage {
		raw, err := json.Marshal(filled(of).Interface())
		testpg.Must(t, err)
		return raw
	}
	var lines bytes.Buffer
	for _, call := range calls {
		w := call.types()
		testpg.Must(t, json.NewEncoder(&lines).Encode(exchange{w.call, sample(w.request), sample(w.answer)}))
	}
	testpg.Must(t, os.WriteFile(fixtureFile, lines.Bytes(), 0o600))
}

// Fields may be added. One that is renamed, retyped or removed needs a new Version.
func TestTheFirstReleasesCallsAreUnderstood(t *testing.T) {
	if *update {
		writeFixture(t)
	}
	known := map[string]wireTypes{}
	for _, call := range calls {
		known[call.types().call] = call.types()
	}
	fixture, err := os.ReadFile(fixtureFile)
	testpg.Must(t, err)
	for line := range bytes.Lines(fixture) {
		var e exchange
		testpg.Must(t, json.Unmarshal(line, &e))
		w, found := known[e.Call]
		if !found {
			t.Fatalf("the call %q is gone", e.Call)
		}
		for i, raw := range []json.RawMessage{e.Request, e.Answer} {
			strict := json.NewDecoder(bytes.NewReader(raw))
			strict.DisallowUnknownFields()
			if err := strict.Decode(reflect.New([]reflect.Type{w.request, w.answer}[i]).Interface()); err != nil {
				t.Errorf("%s: %v", e.Call, err)
			}
		}
	}
}

// answerTo returns what a server with a stream that counts writes for a request.
func answerTo(ctx context.Context, path, timeout string, body io.Reader) (answer string, ran bool) {
	server := NewServer(slog.New(slog.DiscardHandler))
	count.Handle(server, func(_ context.Context, n int, send func(int) error) error {
		ran = true
		return send(n)
	})
	request, recorder := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", body), httptest.NewRecorder()
	request.URL.Path = path
	request.Header.Set(timeoutHeader, timeout)
	server.answer(recorder, request)
	return recorder.Body.String(), ran
}

func TestOnlyKnownVersionsAndSizesAreRun(t *testing.T) {
	if got, _ := answerTo(t.Context(), "/v1/count", "5s", strings.NewReader("3")); got != "{\"event\":3}\n{\"result\":{}}\n" {
		t.Errorf("version 1 was answered with %q", got)
	}
	if got, ran := answerTo(t.Context(), "/v2/count", "", strings.NewReader("3")); ran || !strings.Contains(got, "version 1 of the admin protocol") {
		t.Errorf("version 2 was answered with %q", got)
	}
	large := strings.NewReader(strings.Repeat(" ", MaxRequestBytes) + "3")
	if got, ran := answerTo(t.Context(), "/v1/count", "", large); ran || !strings.Contains(got, "larger than 32 MB") {
		t.Errorf("a large request was answered with %q", got)
	}
}

func FuzzRequest(f *testing.F) {
	f.Add("/v1/count", "1s", "3")
	f.Add("/v1/count", "-1h", `{"a":`)
	f.Add("/v1/\xff", "soon", "")
	f.Fuzz(func(t *testing.T, path, timeout, body string) {
		answer, ran := answerTo(t.Context(), path, timeout, strings.NewReader(body))
		lines := strings.Split(strings.TrimSpace(answer), "\n")
		var last frame
		if err := json.Unmarshal([]byte(lines[len(lines)-1]), &last); err != nil || ran != (last.Result != nil) || ran == (last.Problems != nil) {
			t.Errorf("ran: %t, answer: %q", ran, answer)
		}
	})
}
