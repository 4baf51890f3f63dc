//go:build linux

package search

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

// A text is a window that slides over a file. It shows UTF-8 without a byte
// order mark, and gives the last line an ending if it has none.
type text struct {
	// data fills the buffer unless the file has ended.
	data  []byte
	ended bool
	err   error

	src io.Reader
	buf []byte
}

// start shows the beginning of a file, and reports false for a binary one.
func (t *text) start(fd int) bool {
	if t.buf == nil {
		t.buf = make([]byte, bufferSize+1)
	}
	t.src, t.data, t.ended, t.err = descriptor(fd), t.buf[:0], false, nil
	t.read(binaryProbe)
	switch {
	case bytes.HasPrefix(t.data, []byte("\xef\xbb\xbf")):
		t.data = t.buf[:copy(t.buf, t.data[3:])]
	case bytes.HasPrefix(t.data, []byte("\xff\xfe")):
		t.decode(binary.LittleEndian)
	case bytes.HasPrefix(t.data, []byte("\xfe\xff")):
		t.decode(binary.BigEndian)
	}
	if bytes.IndexByte(t.data, 0) >= 0 {
		return false
	}
	t.advance(0)
	return true
}

// decode starts again, taking what follows the byte order mark as UTF-16.
func (t *text) decode(order binary.ByteOrder) {
	rest := io.MultiReader(bytes.NewReader(bytes.Clone(t.data[2:])), t.src)
	t.src, t.data, t.ended = &utf16Reader{src: bufio.NewReader(rest), order: order}, t.buf[:0], false
	t.read(binaryProbe)
}

// advance drops n bytes and reads on.
func (t *text) advance(n int) {
	if t.data = t.data[n:]; !t.ended {
		if n > 0 {
			t.data = t.buf[:copy(t.buf, t.data)]
		}
		t.read(bufferSize)
	}
	if t.ended && len(t.data) > 0 && t.data[len(t.data)-1] != '\n' {
		t.data = append(t.data, '\n')
	}
}

// read extends data, which is at the start of the buffer, to size bytes.
func (t *text) read(size int) {
	n, err := io.ReadFull(t.src, t.buf[len(t.data):size])
	t.data, t.ended = t.buf[:len(t.data)+n], err != nil
	if t.ended && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		t.err = err
	}
}

// A descriptor reads a file without the calls that setting up an os.File takes.
type descriptor int

func (fd descriptor) Read(p []byte) (int, error) {
	n, err := retry(func() (int, error) { return unix.Read(int(fd), p) })
	if n == 0 {
		return 0, io.EOF
	}
	return max(n, 0), err
}

// A utf16Reader turns UTF-16 into UTF-8.
type utf16Reader struct {
	src   *bufio.Reader
	order binary.ByteOrder
	out   bytes.Buffer
}

func (u *utf16Reader) Read(p []byte) (int, error) {
	for u.out.Len() < len(p) {
		units, err := u.src.Peek(4)
		if len(units) < 2 {
			if u.out.Len() == 0 {
				return 0, err
			}
			break
		}
		r, size := rune(u.order.Uint16(units)), 2
		if len(units) == 4 {
			if pair := utf16.DecodeRune(r, rune(u.order.Uint16(units[2:]))); pair != utf8.RuneError {
				r, size = pair, 4
			}
		}
		u.out.WriteRune(r)
		_, _ = u.src.Discard(size) // they are buffered
	}
	return u.out.Read(p)
}
