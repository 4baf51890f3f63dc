package wire

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/internal/codec"
	"github.com/sandseam/sandseam/sandbox/wire/internal/mux"
)

// library is a guest that offers every file as a loan, and counts those that were taken.
type library struct {
	driver.Unsupported
	loans atomic.Int32
}

func (l *library) ReadFile(_ context.Context, req driver.ReadRequest, w io.Writer) error {
	f, err := os.Open(req.Name)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := w.(driver.SizeHinter).Expect(1); err != nil {
		return err
	}
	if done, err := w.(lender).Lend(int(f.Fd())); done || err != nil {
		l.loans.Add(1)
		return err
	}
	_, err = io.Copy(w, f)
	return err
}

func socketPair(t *testing.T) (near, far *Socket) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	near, far = NewSocket(fds[0]), NewSocket(fds[1])
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

func connectLibrary(t *testing.T, near io.ReadWriteCloser, far *Socket) (*library, *Client) {
	l := &library{}
	server := &Server{Admit: func(Hello) (Service, error) { return Service{Guest: l}, nil }}
	go server.Serve(far) //nolint:errcheck // the client is told
	c, err := Connect(t.Context(), near, Hello{Token: "t"}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close(); server.Close() })
	return l, c
}

// lendableFile is in memory, since the temporary directory may be on any file system.
func lendableFile(t *testing.T) (name string, data []byte) {
	f, err := os.CreateTemp("/dev/shm", "loan")
	require.NoError(t, err)
	t.Cleanup(func() { os.Remove(f.Name()) })
	data = make([]byte, 3*mux.MaxPayload+5)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	_, err = f.Write(data)
	require.NoError(t, errors.Join(err, f.Close()))
	return f.Name(), data
}

func whole(name string) driver.ReadRequest {
	return driver.ReadRequest{Path: driver.Path{Name: name}, Length: -1}
}

func descriptorsOf(t *testing.T, name string) (n int) {
	fds, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, fd := range fds {
		if target, _ := os.Readlink(fd); target == name {
			n++
		}
	}
	return n
}

func TestALentFileGivesTheRangeThatWasAsked(t *testing.T) {
	name, data := lendableFile(t)
	near, far := socketPair(t)
	l, c := connectLibrary(t, near, far)
	size := int64(len(data))
	ranges := [][3]int64{{0, -1, size}, {7, -1, size - 7}, {7, 300_000, 300_000}, {size - 3, 100, 3}, {size, -1, 0}, {5, 0, 0}, {9, 1<<63 - 1, size - 9}}
	for _, r := range ranges {
		var got bytes.Buffer
		require.NoError(t, c.ReadFile(t.Context(), driver.ReadRequest{Path: driver.Path{Name: name}, Offset: r[0], Length: r[1]}, &got))
		assert.True(t, bytes.Equal(data[r[0]:r[0]+r[2]], got.Bytes()), r)
	}
	assert.Len(t, ranges, int(l.loans.Load()))
}

func TestMoreReadersThanLoans(t *testing.T) {
	name, data := lendableFile(t)
	near, far := socketPair(t)
	_, c := connectLibrary(t, near, far)
	var readers sync.WaitGroup
	for range 4 * maxLoans {
		readers.Go(func() {
			var got bytes.Buffer
			assert.NoError(t, c.ReadFile(t.Context(), whole(name), &got))
			assert.True(t, bytes.Equal(data, got.Bytes()))
		})
	}
	readers.Wait()
}

// blind drops descriptors, as a process does that may open no more.
type blind struct{ *Socket }

func (b blind) Read(p []byte) (int, error) { return b.file.Read(p) }

func TestADescriptorThatIsLostCostsNoByte(t *testing.T) {
	name, data := lendableFile(t)
	near, far := socketPair(t)
	l, c := connectLibrary(t, blind{near}, far)
	var got bytes.Buffer
	require.NoError(t, c.ReadFile(t.Context(), whole(name), &got))
	assert.True(t, bytes.Equal(data, got.Bytes()))
	assert.Zero(t, l.loans.Load())
}

type hooked struct{ expect, write func() error }

func (h hooked) Expect(int64) error          { return h.expect() }
func (h hooked) Write(p []byte) (int, error) { return len(p), h.write() }

func TestALoanThatIsGivenUpStopsAndLeavesNothingOpen(t *testing.T) {
	name, _ := lendableFile(t)
	near, far := socketPair(t)
	_, c := connectLibrary(t, near, far)
	full, writes := errors.New("full"), 0
	fail, pass := func() error { return full }, func() error { return nil }
	require.ErrorIs(t, c.ReadFile(t.Context(), whole(name), hooked{fail, pass}), full)
	require.ErrorIs(t, c.ReadFile(t.Context(), whole(name), hooked{pass, fail}), full)
	assert.Empty(t, near.arrived)

	require.Error(t, c.ReadFile(t.Context(), whole(name), hooked{pass, func() error { writes++; return c.Close() }}))
	assert.Equal(t, 1, writes)
}

func TestOnlyAPlainLocalFileIsTakenFromAGuest(t *testing.T) {
	name, _ := lendableFile(t)
	near, far := socketPair(t)
	pass := func(name string) error {
		fd, err := syscall.Open(name, syscall.O_RDONLY, 0)
		require.NoError(t, err)
		far.outgoing = append(far.outgoing, fd)
		_, err = far.Write([]byte{0})
		require.NoError(t, err)
		_, err = near.Read(make([]byte, 1))
		return err
	}
	for _, other := range []string{"/proc/self/stat", "/dev/zero", "/dev/shm"} {
		require.ErrorIs(t, pass(other), mux.ErrProtocol, other)
		assert.Empty(t, near.arrived, other)
		assert.Eventually(t, func() bool { return descriptorsOf(t, other) == 0 }, time.Minute, time.Millisecond, other)
	}
	for range 3 * maxLoans {
		require.NoError(t, pass(name))
	}
	assert.Equal(t, maxLoans, descriptorsOf(t, name))
	near.Close()
	assert.Zero(t, descriptorsOf(t, name))
}

func TestARunningGuestThatCannotLendIsStillRead(t *testing.T) {
	near, far := socketPair(t)
	go func() {
		assert.NoError(t, errors.Join(ReadMessage(far, new(Hello)), WriteMessage(far, &welcome{})))
		mux.New(far, mux.Config{Accept: func(st *mux.Stream) {
			go func() {
				if op, _, _ := st.Recv(); op != opReadFile {
					refuse(stream{st}, driver.Errorf(errors.ErrUnsupported, "unknown operation %d", op))
					return
				}
				assert.NoError(t, errors.Join(st.Send(kindData, []byte("text")), st.SendLast(kindResult, codec.Append(nil, new(*Error)))))
			}()
		}})
	}()
	c, err := Connect(t.Context(), near, Hello{Token: "t"}, nil)
	require.NoError(t, err)
	defer c.Close()
	var got bytes.Buffer
	require.NoError(t, c.ReadFile(t.Context(), whole("f"), &got))
	assert.Equal(t, "text", got.String())
}

// eager is a guest that answers a read with each of its steps, whatever was asked.
type eager struct {
	driver.Unsupported
	steps string
}

func (e eager) ReadFile(_ context.Context, req driver.ReadRequest, w io.Writer) error {
	f, err := os.Open(req.Name)
	if err != nil {
		return err
	}
	defer f.Close()
	for _, step := range e.steps {
		if step == 'l' {
			_, _ = w.(lender).Lend(int(f.Fd()))
		} else {
			_, _ = w.Write(make([]byte, req.Length))
		}
	}
	return nil
}

func TestALoanCannotPassTheLengthThatWasAsked(t *testing.T) {
	name, _ := lendableFile(t)
	for _, steps := range []string{"lll", "ld", "dl"} { // loans and data
		near, far := socketPair(t)
		server := &Server{Admit: func(Hello) (Service, error) { return Service{Guest: eager{steps: steps}}, nil }}
		go server.Serve(far) //nolint:errcheck // the client is told
		c, err := Connect(t.Context(), near, Hello{Token: "t"}, nil)
		require.NoError(t, err)
		var got bytes.Buffer
		err = c.ReadFile(t.Context(), driver.ReadRequest{Path: driver.Path{Name: name}, Length: 1000}, &got)
		assert.ErrorIs(t, err, driver.ErrLost, steps)
		assert.Equal(t, 1000, got.Len(), steps)
		c.Close()
		server.Close()
	}
}
