package egress

import (
	"bufio"
	"io"
	"net"
	"sync"
)

// A resumed is a connection whose first bytes were read already.
type resumed struct {
	net.Conn
	first []byte
}

func resume(conn net.Conn, first []byte) net.Conn { return &resumed{conn, first} }

// buffered returns what r has read ahead.
func buffered(r *bufio.Reader) []byte {
	ahead, _ := r.Peek(r.Buffered()) // it is there
	return ahead
}

func (c *resumed) Read(p []byte) (int, error) {
	if len(c.first) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.first)
	c.first = c.first[n:]
	return n, nil
}

func (c *resumed) CloseWrite() error { return closeWrite(c.Conn) }

// A single is a listener with one connection, which ends when that is closed.
type single struct {
	net.Conn
	taken  bool
	closed chan struct{}
	once   sync.Once
}

type singleListener struct{ *single }

func (c *single) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

func (c *single) CloseWrite() error { return closeWrite(c.Conn) }

func (l singleListener) Accept() (net.Conn, error) {
	if l.taken {
		<-l.closed
		return nil, net.ErrClosed
	}
	l.taken = true
	return l.single, nil
}

func (singleListener) Close() error     { return nil }
func (l singleListener) Addr() net.Addr { return l.LocalAddr() }

// A chunk fills one frame of the wire.
type chunk [256 << 10]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

type chunkPool struct{}

func (chunkPool) Get() []byte  { return chunks.Get().(*chunk)[:] }
func (chunkPool) Put(b []byte) { chunks.Put((*chunk)(b)) }

// pump copies until src ends, and then tells dst so.
func pump(dst net.Conn, src io.Reader) error {
	// Most connections carry little, and never need a large buffer.
	small, large := make([]byte, 16<<10), false
	for buf := small; ; {
		n, err := src.Read(buf)
		if n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return err
			}
		}
		if err == io.EOF {
			return closeWrite(dst)
		} else if err != nil {
			return err
		}
		if n == len(small) && !large {
			buf, large = chunkPool{}.Get(), true
			defer chunkPool{}.Put(buf)
		}
	}
}
