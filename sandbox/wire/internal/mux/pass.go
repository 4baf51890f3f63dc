package mux

import (
	"bufio"
	"io"
)

// A Frame is what [Pass] shows of one.
type Frame struct {
	Stream uint32
	// Opens and Ends say that the stream begins or ends here.
	Opens, Ends bool
	// Message says that Kind and Payload hold one. Kind may be changed.
	Message bool
	Kind    byte
	Payload []byte
}

// Pass copies one direction of a session between two other parties, and shows
// each frame to see before it goes on. It adds and drops nothing, so the ends
// can resume through any other go-between.
func Pass(dst io.Writer, src io.Reader, see func(*Frame)) error {
	r, w := bufio.NewReaderSize(src, gather), bufio.NewWriterSize(dst, gather)
	var f Frame
	for {
		raw, err := r.Peek(headerSize)
		if err != nil {
			return err
		}
		h, err := parseHeader(raw)
		if err != nil {
			return err
		}
		buf := getBuffer(int(h.length))
		buf.b = buf.b[:headerSize+h.length]
		if _, err := io.ReadFull(r, buf.b); err != nil {
			return err
		}
		f = Frame{
			Stream: h.stream, Opens: h.typ == typeOpen, Ends: h.typ == typeLast || h.typ == typeClose,
			Message: h.typ == typeData || h.typ == typeLast, Kind: h.kind, Payload: buf.b[headerSize:],
		}
		see(&f)
		h.kind = f.Kind
		h.put(buf.b)
		if _, err = w.Write(buf.b); err == nil && !holdsFrame(r) {
			err = w.Flush()
		}
		if buf.release(); err != nil {
			return err
		}
	}
}

// holdsFrame reports whether a whole frame can be read without waiting.
func holdsFrame(r *bufio.Reader) bool {
	if r.Buffered() < headerSize {
		return false
	}
	raw, _ := r.Peek(headerSize) // it is buffered
	h, err := parseHeader(raw)
	return err == nil && r.Buffered() >= headerSize+int(h.length)
}
