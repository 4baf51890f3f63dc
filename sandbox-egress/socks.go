package egress

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"strconv"
	"time"
)

// The numbers of RFC 1928.
const (
	socksVersion = 5
	socksConnect = 1

	socksNoAuth, socksNoMethod = 0, 0xff

	socksIPv4, socksName, socksIPv6 = 1, 3, 4

	socksDone, socksNotAllowed, socksUnreachable, socksBadCommand = 0, 2, 4, 7
)

var errSocks = errors.New("not a SOCKS5 request")

func take(r io.Reader, n int) ([]byte, error) {
	data := make([]byte, n)
	_, err := io.ReadFull(r, data)
	return data, err
}

// takeCounted reads a length and that many bytes.
func takeCounted(r io.Reader) ([]byte, error) {
	n, err := take(r, 1)
	if err != nil {
		return nil, err
	}
	return take(r, int(n[0]))
}

func readSocksRequest(r io.Reader) (command byte, authority string, err error) {
	head, err := take(r, 4)
	if err != nil || head[0] != socksVersion {
		return 0, "", errSocks
	}
	var where []byte
	switch head[3] {
	case socksName:
		where, err = takeCounted(r)
	case socksIPv4:
		where, err = take(r, net.IPv4len)
	case socksIPv6:
		where, err = take(r, net.IPv6len)
	default:
		err = errSocks
	}
	if err != nil {
		return 0, "", err
	}
	if addr, _ := netip.AddrFromSlice(where); head[3] != socksName {
		where = []byte(addr.String())
	}
	port, err := take(r, 2)
	return head[1], net.JoinHostPort(string(where), strconv.Itoa(int(binary.BigEndian.Uint16(port)))), err
}

// socks serves a client whose first byte was the version.
func (s *session) socks(near net.Conn) {
	send := func(data ...byte) bool {
		_, err := near.Write(data)
		return err == nil
	}
	answer := func(code byte) bool { return send(socksVersion, code, 0, socksIPv4, 0, 0, 0, 0, 0, 0) }
	if methods, err := takeCounted(near); err != nil || bytes.IndexByte(methods, socksNoAuth) < 0 {
		send(socksVersion, socksNoMethod)
		return
	}
	send(socksVersion, socksNoAuth)
	command, authority, err := readSocksRequest(near)
	if err != nil {
		return
	}
	_ = near.SetDeadline(time.Time{})
	d := decision{sandbox: s.name, via: "socks5"}
	if command != socksConnect {
		s.gate.refused(d, refuse("SOCKS5 can only connect by TCP here"))
		answer(socksBadCommand)
		return
	}
	var far *farConn
	if err = d.aim(authority, 0); err == nil {
		far, err = s.open(d)
	}
	if err == nil {
		defer far.Close()
		if answer(socksDone) {
			s.tunnel(near, far, d)
		}
	} else if _, refused := s.explain(d, err); refused {
		answer(socksNotAllowed)
	} else {
		answer(socksUnreachable)
	}
}
