package wire

import (
	"cmp"
	"io"
	"math"
	"os"
	"sync"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/internal/codec"
	"github.com/sandseam/sandseam/sandbox/wire/internal/mux"
)

// On one machine, the guest lends the descriptor of a large file and the client
// reads it, which saves two copies. The guest has opened it, so the rights are
// those of the sandbox's user. Writes are never lent: they would escape the
// sandbox's limits.

// A fileSocket is a connection that can carry descriptors.
type fileSocket interface {
	// lend sends fd with the next write, unless it is no file to lend.
	lend(fd int) (_ fileID, ok bool)
	// claim returns a file that has come, or nil.
	claim(fileID) *os.File
}

type fileID struct{ Device, Inode uint64 }

// A lender is a fileWriter for a client that can borrow.
type lender struct {
	fileWriter
	socket fileSocket
}

// Lend offers the client the open file, and reports whether it has read it.
func (l lender) Lend(fd int) (done bool, err error) {
	if l.socket == nil {
		return false, nil
	}
	id, ok := l.socket.lend(fd)
	if !ok {
		return false, nil
	}
	if err := l.stream.sendValue(kindLoan, &id); err != nil {
		return false, err
	}
	// Waiting also keeps the sandbox from being idle meanwhile.
	kind, payload, err := l.stream.Recv()
	if err != nil {
		return false, err
	}
	return decodeValue[bool](kind, payload)
}

// borrow reads a lent file, or declines it, upon which the guest sends its bytes.
func (r *request) borrow(payload []byte, req driver.ReadRequest, w io.Writer) (taken bool, err error) {
	file := r.claim(payload)
	if taken = file != nil; taken {
		defer file.Close()
		if err := r.copyFile(w, file, req); err != nil {
			return true, err
		}
	}
	_ = r.sendValue(kindValue, &taken) // finish meets any failure again
	return taken, nil
}

// claim returns the file that a kindLoan names, or nil.
func (r *request) claim(payload []byte) *os.File {
	var id fileID
	if r.client.socket == nil || codec.Decode(payload, &id) != nil {
		return nil
	}
	return r.client.socket.claim(id)
}

var loanBuffers = sync.Pool{New: func() any { return new([mux.MaxPayload]byte) }}

func (r *request) copyFile(w io.Writer, file *os.File, req driver.ReadRequest) error {
	length := req.Length
	if length < 0 {
		length = math.MaxInt64
	}
	// By position, as the guest could move the offset.
	src := whileOpen{r, io.NewSectionReader(file, req.Offset, length)}
	switch w := w.(type) {
	case nil:
		return nil
	case lender, fileWriter: // a daemon's, which reads straight into its frames
		_, err := io.Copy(w, src)
		return err
	}
	buf := loanBuffers.Get().(*[mux.MaxPayload]byte)
	defer loanBuffers.Put(buf)
	_, err := io.CopyBuffer(struct{ io.Writer }{w}, src, buf[:])
	return err
}

// whileOpen stops reading once its call is cancelled or its sandbox has ended.
type whileOpen struct {
	call *request
	r    io.Reader
}

func (w whileOpen) Read(p []byte) (int, error) {
	if w.call.Context().Err() != nil {
		return 0, w.call.client.contactError(driver.ErrLost, cmp.Or(w.call.client.session.Err(), mux.ErrPeerClosed))
	}
	return w.r.Read(p)
}
