package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// Bare hops are processes that move a row's bytes along the same path as
// sandseam does, with no protocol, limits or checks. They show how much of a
// missed target is the cost of that path.
const bareHops = "bare hops"

// hops are the processes of one path, each of which leads to the one started before it.
type hops struct {
	ctx   context.Context
	dir   string
	last  net.Addr
	flags []string
	stop  []func() error
}

func (h *hops) close() {
	for _, stop := range h.stop {
		_ = stop() // a failure has shown in the row
	}
}

// add starts this program again, listening on "tcp" or "unix".
func (h *hops) add(network string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	args := []string{"-hop", network, "127.0.0.1:0"}
	if network == "unix" {
		args[2] = filepath.Join(h.dir, fmt.Sprint("hop", copies.Add(1)))
	}
	if h.last != nil {
		args = append(args, h.last.Network(), h.last.String())
	}
	cmd := exec.CommandContext(h.ctx, self, slices.Concat(h.flags, args)...)
	cmd.Dir, cmd.Stderr = h.dir, os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	h.stop = append(h.stop, func() error { return errors.Join(in.Close(), cmd.Wait()) })
	line, err := bufio.NewReader(out).ReadString('\n')
	h.last = &net.UnixAddr{Net: network, Name: strings.TrimSpace(line)} // any network's name and address
	return err
}

// here adds a hop in this process, where the proxy runs too.
func (h *hops) here(serve func(near net.Conn)) error {
	l, err := net.Listen("unix", filepath.Join(h.dir, fmt.Sprint("hop", copies.Add(1))))
	if err != nil {
		return err
	}
	h.last, h.stop = l.Addr(), append(h.stop, l.Close)
	go func() {
		for near, err := l.Accept(); err == nil; near, err = l.Accept() {
			go serve(near)
		}
	}()
	return nil
}

// terminate adds a hop that decrypts what it passes and encrypts it again.
func (h *hops) terminate(server *httptest.Server) error {
	trust := server.Client().Transport.(*http.Transport).TLSClientConfig
	return h.here(func(near net.Conn) {
		relay(tls.Server(near, server.TLS), func() (net.Conn, error) { return tls.Dial("tcp", server.Listener.Addr().String(), trust) })
	})
}

// socks adds a hop that says yes to both of a SOCKS5 client's questions.
func (h *hops) socks(server *httptest.Server) error {
	return h.here(func(near net.Conn) {
		for _, yes := range [][]byte{{5, 0}, {5, 0, 0, 1, 0, 0, 0, 0, 0, 0}} {
			// A failure shows in the client.
			_, _ = near.Read(make([]byte, 512))
			_, _ = near.Write(yes)
		}
		relay(near, func() (net.Conn, error) { return net.Dial("tcp", server.Listener.Addr().String()) })
	})
}

// file starts a file server and a relay for each further network, and calls the last.
func (h *hops) file(networks ...string) (fileBaseline, error) {
	for _, network := range networks {
		if err := h.add(network); err != nil {
			return fileBaseline{}, err
		}
	}
	conn, err := net.Dial(h.last.Network(), h.last.String())
	if err != nil {
		return fileBaseline{}, err
	}
	h.stop = append(h.stop, conn.Close)
	replies := bufio.NewReaderSize(conn, 2*smallFile)
	call := func(data []byte, w io.Writer) error {
		if err := sendSized(conn, int64(len(data)), bytes.NewReader(data)); err != nil {
			return err
		}
		size, err := readSize(replies)
		return cmp.Or(err, copyAll(w, io.LimitReader(replies, size)))
	}
	return fileBaseline{bareHops, func(data []byte) error { return call(data, io.Discard) }, func(w io.Writer) error { return call(nil, w) }, 0}, nil
}

// sendSized puts the size in the same packet as a small body.
func sendSized(conn net.Conn, size int64, body io.Reader) error {
	head := binary.BigEndian.AppendUint64(copyBuffer[:0], uint64(size))
	first := copyBuffer[:len(head)+int(min(size, smallFile))]
	if _, err := io.ReadFull(body, first[len(head):]); err != nil {
		return err
	}
	if _, err := conn.Write(first); err != nil || size <= smallFile {
		return err
	}
	return copyAll(conn, body)
}

func readSize(r io.Reader) (size int64, err error) {
	err = binary.Read(r, binary.BigEndian, &size)
	return size, err
}

// serveHop is the other process. It ends with its standard input.
func serveHop(args []string, serve func(net.Conn) error) error {
	l, err := net.Listen(args[0], args[1])
	if err != nil {
		return err
	}
	fmt.Println(l.Addr())
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				if len(args) > 2 {
					relay(conn, func() (net.Conn, error) { return net.Dial(args[2], args[3]) })
				} else if err := serve(conn); !errors.Is(err, io.EOF) {
					fmt.Fprintln(os.Stderr, "hop:", err)
				}
			}()
		}
	}()
	return errors.Join(discard(os.Stdin), l.Close())
}

// relayBuffers spare a short connection the cost of clearing one.
var relayBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

func relay(near net.Conn, dial func() (net.Conn, error)) {
	far, err := dial()
	if err != nil {
		return
	}
	pass := func(to, from net.Conn) {
		defer to.Close()
		buf := relayBuffers.Get().(*[256 << 10]byte)
		defer relayBuffers.Put(buf)
		// Not by splice: sandseam has to see the bytes.
		_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, buf[:])
	}
	go pass(far, near)
	pass(near, far)
}

// serveFile replaces its one file with a request's bytes, or sends it if there are none.
func serveFile(conn net.Conn) error {
	const name, temp = "hop-file", "hop-file.new"
	requests := bufio.NewReaderSize(conn, 2*smallFile)
	write := func(size int64) error {
		f, err := os.Create(temp)
		if err != nil {
			return err
		}
		// Held, so that its blocks are freed after the reply.
		if old, err := os.Open(name); err == nil {
			defer old.Close()
		}
		return cmp.Or(copyAll(f, io.LimitReader(requests, size)), f.Close(), os.Rename(temp, name), sendSized(conn, 0, requests))
	}
	read := func(int64) error {
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		info, err := f.Stat()
		if err != nil {
			return err
		}
		return sendSized(conn, info.Size(), f)
	}
	for {
		size, err := readSize(requests)
		if err != nil {
			return err
		}
		do := write
		if size == 0 {
			do = read
		}
		if err := do(size); err != nil {
			return err
		}
	}
}
