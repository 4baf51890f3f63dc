package main

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"net"
	"os"
)

// Bare hops serve one call at a time and look at nothing. These add the least
// that the contract asks for: each end has a reader that hands a call over, so
// that a stalled one holds up no other, and a write keeps the old file's rights.
const overlappingHops = "hops that overlap"

// overlapping is [hops.file] for small files, over one Unix socket.
func (h *hops) overlapping() (fileBaseline, error) {
	h.flags = []string{"-overlap"}
	if err := h.add("unix"); err != nil {
		return fileBaseline{}, err
	}
	conn, err := net.Dial("unix", h.last.String())
	if err != nil {
		return fileBaseline{}, err
	}
	h.stop = append(h.stop, conn.Close)
	replies := make(chan []byte, 1)
	go func() {
		defer close(replies)
		_ = eachSized(conn, func(body []byte) { replies <- body }) // the caller sees the end
	}()
	call := func(data []byte, w io.Writer) error {
		if err := sendSized(conn, int64(len(data)), bytes.NewReader(data)); err != nil {
			return err
		}
		reply, ok := <-replies
		if !ok {
			return io.ErrUnexpectedEOF
		}
		_, err := w.Write(reply)
		return err
	}
	return fileBaseline{overlappingHops, func(data []byte) error { return call(data, io.Discard) }, func(w io.Writer) error { return call(nil, w) }, 0}, nil
}

func eachSized(conn net.Conn, fn func(body []byte)) error {
	for r := bufio.NewReaderSize(conn, 2*smallFile); ; {
		size, err := readSize(r)
		if err != nil {
			return err
		}
		body := make([]byte, size)
		if _, err := io.ReadFull(r, body); err != nil {
			return err
		}
		fn(body)
	}
}

func serveOverlapping(conn net.Conn) error {
	const name, temp = "overlap-file", "overlap-file.new"
	reply := func(data []byte) error { return sendSized(conn, int64(len(data)), bytes.NewReader(data)) }
	read := func([]byte) error {
		data, err := os.ReadFile(name)
		return cmp.Or(err, reply(data))
	}
	write := func(data []byte) error {
		mode := os.FileMode(0o644)
		// Opening it tests the right to write, and holds its blocks until after the reply.
		if info, err := os.Lstat(name); err == nil {
			old, err := os.OpenFile(name, os.O_WRONLY, 0)
			if err != nil {
				return err
			}
			defer old.Close()
			mode = info.Mode()
		}
		f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = f.Write(data)
		return cmp.Or(errors.Join(err, f.Chmod(mode), f.Close(), os.Rename(temp, name)), reply(nil))
	}
	return eachSized(conn, func(body []byte) {
		do := write
		if len(body) == 0 {
			do = read
		}
		go func() {
			if do(body) != nil {
				conn.Close()
			}
		}()
	})
}
