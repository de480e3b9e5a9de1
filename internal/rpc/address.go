package rpc

import (
	"net"
	"strconv"
	"strings"
)

// HostOf returns the host of an address that can be dialed: a HOST:PORT with no scheme, path or credentials.
func HostOf(address string) (host string, ok bool) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" || strings.ContainsAny(address, "/@?# \t\n") {
		return "", false
	}
	n, err := strconv.ParseUint(port, 10, 16)
	return host, err == nil && n != 0
}
