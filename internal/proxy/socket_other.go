//go:build !linux

package proxy

import "net"

func farSocket(net.Conn) string { return "" }
