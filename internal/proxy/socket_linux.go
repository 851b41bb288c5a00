package proxy

import (
	"encoding/binary"
	"fmt"
	"net"
	"syscall"
)

// See sock_diag(7). Reading /proc/net/tcp would cost more with each socket on the machine.
const (
	sockDiagByFamily = 20
	inodeOffset      = syscall.NLMSG_HDRLEN + 68
)

type diagRequest struct {
	Header              syscall.NlMsghdr
	Family, Protocol    uint8
	_                   [2]byte
	States              uint32
	SourcePort, ToPort  [2]byte
	Source, Destination [16]byte
	Interface           uint32
	Cookie              uint64
}

// farSocket names the other end as /proc does, or is empty if that has closed.
func farSocket(conn net.Conn) string {
	far, near := conn.RemoteAddr().(*net.TCPAddr).AddrPort(), conn.LocalAddr().(*net.TCPAddr).AddrPort()
	request := diagRequest{Family: syscall.AF_INET, Protocol: syscall.IPPROTO_TCP, States: ^uint32(0), Cookie: ^uint64(0)}
	request.Header = syscall.NlMsghdr{Len: uint32(binary.Size(request)), Type: sockDiagByFamily, Flags: syscall.NLM_F_REQUEST}
	binary.BigEndian.PutUint16(request.SourcePort[:], far.Port())
	binary.BigEndian.PutUint16(request.ToPort[:], near.Port())
	copy(request.Source[:], far.Addr().Unmap().AsSlice())
	copy(request.Destination[:], near.Addr().Unmap().AsSlice())
	message, _ := binary.Append(nil, binary.NativeEndian, request) // its size is fixed

	kernel, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, syscall.NETLINK_INET_DIAG)
	if err != nil {
		return ""
	}
	defer syscall.Close(kernel)
	if _, err := syscall.Write(kernel, message); err != nil {
		return ""
	}
	reply := make([]byte, 4096)
	if n, err := syscall.Read(kernel, reply); err != nil || n < inodeOffset+4 || binary.NativeEndian.Uint16(reply[4:]) != sockDiagByFamily {
		return ""
	}
	return fmt.Sprintf("socket:[%d]", binary.NativeEndian.Uint32(reply[inodeOffset:]))
}
