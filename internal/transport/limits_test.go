package transport

import (
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"

	"pgmm/internal/testpg"
)

func FuzzPort(f *testing.F) {
	for _, seed := range []string{"", "GET / HTTP/1.1\r\n\r\n", "\x16\x03\x01\xff\xff\x01", "\x16\x03\x01\x00\x04\x01\xff\xff\xff"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, noise []byte) {
		keys := mustKeys(t, oldSecret)
		address := serve(t, keys)
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		testpg.Must(t, err)
		_, _ = conn.Write(noise) // the port may have hung up
		_ = conn.(*net.TCPConn).CloseWrite()
		if got, _ := readAll(conn, nil); strings.Contains(got, "raft") || strings.Contains(got, "admin") {
			t.Errorf("a stranger read %q", got)
		}
		if got, err := readAll(keys.Dial(t.Context(), address, Raft)); got != "raft" {
			t.Errorf("afterwards a member read %q, %v", got, err)
		}
	})
}

func TestConnectionsBeyondALimitAreClosedAtOnce(t *testing.T) {
	keys := mustKeys(t, oldSecret)
	port, err := Listen(t.Context(), "127.0.0.1:0", keys, slog.New(slog.DiscardHandler))
	testpg.Must(t, err)
	defer port.Close()
	go func() {
		for l := port.Listener(Admin); ; {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, "served")
			_ = conn.Close()
		}
	}()
	served := func() bool {
		got, _ := readAll(keys.Dial(t.Context(), port.Addr().String(), Admin))
		return got == "served"
	}
	for name, tokens := range map[string]chan struct{}{"handshakes": port.handshakes, "connections": port.connections} {
		for range cap(tokens) {
			tokens <- struct{}{}
		}
		if served() {
			t.Errorf("served beyond the limit of %s", name)
		}
		<-tokens
		// The one place that is left serves any number in turn.
		for range 3 {
			testpg.Eventually(t, "a connection to be served", served)
		}
		for range cap(tokens) - 1 {
			<-tokens
		}
	}
}
