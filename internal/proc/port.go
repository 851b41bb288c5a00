package proc

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
)

// Below every system's ephemeral range, so that no outgoing connection takes
// the port of a server that is restarting.
const firstPort, lastPort = 15000, 32000

// Port is a loopback TCP port set aside for a child. The reservation is the UDP
// port of the same number: other processes see it, and it ends with this one.
type Port struct {
	Number      int
	reservation *net.UDPConn
}

// ReservePort reserves the given port, or any free one if number is 0.
func ReservePort(number int) (*Port, error) {
	if number != 0 {
		return reserve(number)
	}
	for range 200 {
		if port, err := reserve(firstPort + rand.IntN(lastPort-firstPort)); err == nil {
			return port, nil
		}
	}
	return nil, errors.New("found no free port on 127.0.0.1")
}

func reserve(number int) (*Port, error) {
	loopback := net.IPv4(127, 0, 0, 1)
	reservation, err := net.ListenUDP("udp4", &net.UDPAddr{IP: loopback, Port: number})
	if err != nil {
		return nil, fmt.Errorf("port %d is taken: %w", number, err)
	}
	port := &Port{Number: number, reservation: reservation}
	probe, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: loopback, Port: number})
	if err != nil {
		port.Release()
		return nil, fmt.Errorf("port %d is taken: %w", number, err)
	}
	return port, probe.Close()
}

// Address is the port as HOST:PORT.
func (p *Port) Address() string { return fmt.Sprintf("127.0.0.1:%d", p.Number) }

// Release ends the reservation.
func (p *Port) Release() { _ = p.reservation.Close() }
