package proxy

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"pgmm/internal/testpg"
)

func TestFaultsReachOpenConnections(t *testing.T) {
	t.Parallel()
	echo, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testpg.Must(t, err)
	defer echo.Close()
	go func() {
		if conn, err := echo.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	}()
	p, err := Start(t.Context(), echo.Addr().(*net.TCPAddr).Port)
	testpg.Must(t, err)
	defer p.Close()
	conn, err := net.Dial("tcp", p.Address())
	testpg.Must(t, err)
	defer conn.Close()
	exchange := func(send string, patience time.Duration) error {
		_, _ = conn.Write([]byte(send)) // a broken link shows in the read
		testpg.Must(t, conn.SetReadDeadline(time.Now().Add(patience)))
		_, err := conn.Read(make([]byte, 1))
		return err
	}

	p.Set(Fault{Delay: 20 * time.Millisecond})
	start := time.Now()
	testpg.Must(t, exchange("x", testpg.Patience))
	if took := time.Since(start); took < 40*time.Millisecond {
		t.Errorf("a round trip took only %s", took)
	}
	for _, hold := range []Fault{{HoldRequests: true}, {HoldReplies: true}} {
		p.Set(hold)
		if err := exchange("x", 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%+v: got %v, want silence", hold, err)
		}
		p.Set(Fault{})
		testpg.Must(t, exchange("", testpg.Patience))
	}
	if runtime.GOOS == "linux" {
		p.Set(Fault{Refuse: true, From: os.Getppid()})
		testpg.Must(t, exchange("x", testpg.Patience))
		lift := p.Add(Fault{HoldReplies: true, From: os.Getpid()})
		if err := exchange("x", 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("got %v, want silence for this process", err)
		}
		lift()
		testpg.Must(t, exchange("", testpg.Patience))
	}
	p.Set(Fault{Refuse: true})
	if err := exchange("", testpg.Patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v, want a closed connection", err)
	}
}
