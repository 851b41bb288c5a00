package transport

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	oldSecret Secret = "the old secret of the cluster"
	newSecret Secret = "the new secret of the cluster"
)

func mustKeys(t *testing.T, secrets ...Secret) *Keys {
	t.Helper()
	keys, err := NewKeys(secrets...)
	if err != nil {
		t.Fatal(err)
	}
	return keys
}

// serve answers each raft connection with "raft" and each admin request with "admin".
func serve(t *testing.T, keys *Keys) string {
	t.Helper()
	port, err := Listen(t.Context(), "127.0.0.1:0", keys, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "admin")
	})}
	go func() { _ = server.Serve(port.Listener(Admin)) }()
	go func() {
		for l := port.Listener(Raft); ; {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, "raft")
			_ = conn.Close()
		}
	}()
	t.Cleanup(func() { _, _ = server.Close(), port.Close() })
	return port.Addr().String()
}

func readAll(conn net.Conn, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer conn.Close()
	text, err := io.ReadAll(conn)
	return string(text), err
}

func TestOnePortCarriesEachProtocol(t *testing.T) {
	address := serve(t, mustKeys(t, oldSecret))
	keys := mustKeys(t, oldSecret)
	if got, err := readAll(keys.Dial(t.Context(), address, Raft)); got != "raft" {
		t.Fatalf("raft connection read %q, %v", got, err)
	}
	conn, err := keys.Dial(t.Context(), address, Admin)
	if err != nil {
		t.Fatal(err)
	}
	if got := get(conn); !strings.HasSuffix(got, "admin") {
		t.Fatalf("admin request read %q", got)
	}
}

func get(conn net.Conn) string {
	_, err := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	got, _ := readAll(conn, err)
	return got
}

func TestADroppedSecretEndsItsConnections(t *testing.T) {
	server := mustKeys(t, oldSecret)
	conn, err := mustKeys(t, oldSecret).Dial(t.Context(), serve(t, server), Admin)
	if err := errors.Join(err, server.Replace(newSecret)); err != nil {
		t.Fatal(err)
	}
	if got := get(conn); strings.Contains(got, "admin") {
		t.Fatalf("the old secret read %q", got)
	}
}

func TestWrongSecretGetsNothing(t *testing.T) {
	address := serve(t, mustKeys(t, oldSecret))
	if _, err := mustKeys(t, newSecret).Dial(t.Context(), address, Raft); !errors.Is(err, ErrWrongSecret) {
		t.Errorf("wrong secret: %v", err)
	}
	// This client accepts the server, so it is the server that must refuse.
	if got, err := readAll(mustKeys(t, newSecret, oldSecret).Dial(t.Context(), address, Raft)); got != "" || err == nil {
		t.Errorf("wrong key read %q, %v", got, err)
	}
	anonymous := tls.Dialer{Config: mustKeys(t, oldSecret).ring.Load().config(Raft)}
	anonymous.Config.Certificates = nil
	if got, err := readAll(anonymous.DialContext(t.Context(), "tcp", address)); got != "" || err == nil {
		t.Errorf("no certificate read %q, %v", got, err)
	}
	plain, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	if got := get(plain); strings.Contains(got, "admin") {
		t.Errorf("plain HTTP read %q", got)
	}
}

func TestSilentClientIsDropped(t *testing.T) {
	t.Parallel()
	conn, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", serve(t, mustKeys(t, oldSecret)))
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.SetDeadline(time.Now().Add(10 * handshakeTimeout))
	if _, err := readAll(conn, nil); err != nil {
		t.Fatalf("the server kept the connection: %v", err)
	}
}

func TestEachStepOfARotationTalksToTheNext(t *testing.T) {
	steps := [][]Secret{{oldSecret}, {oldSecret, newSecret}, {newSecret, oldSecret}, {newSecret}}
	server := mustKeys(t, steps[0]...)
	address := serve(t, server)
	for i, step := range steps {
		if err := server.Replace(step...); err != nil {
			t.Fatal(err)
		}
		for j := max(i-1, 0); j <= min(i+1, len(steps)-1); j++ {
			if got, err := readAll(mustKeys(t, steps[j]...).Dial(t.Context(), address, Raft)); got != "raft" {
				t.Errorf("step %d to step %d: %v", j, i, err)
			}
		}
	}
	if _, err := mustKeys(t, oldSecret).Dial(t.Context(), address, Raft); !errors.Is(err, ErrWrongSecret) {
		t.Errorf("the old secret after the rotation: %v", err)
	}
}

func TestParseSecrets(t *testing.T) {
	got, err := ParseSecrets("\ufeff" + oldSecret.Reveal() + "\r\n\r\n " + newSecret.Reveal() + "\n")
	if err != nil || !slices.Equal(got, []Secret{oldSecret, newSecret}) {
		t.Errorf("two lines: %v", err)
	}
	for _, text := range []string{"", "\n", "fifteen letters", strings.Repeat(oldSecret.Reveal()+"\n", 3)} {
		if _, err := ParseSecrets(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	if text := fmt.Sprintf("%v %s %#v", oldSecret, oldSecret, oldSecret); strings.Contains(text, "old") {
		t.Errorf("printed %s", text)
	}
}
