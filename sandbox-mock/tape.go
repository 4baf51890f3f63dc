package replay

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/sandseam/sandseam/sandbox-mock/internal/call"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// fieldCost stands for a field's key and upkeep, so that MaxContent also bounds
// a run of empty ones.
const fieldCost = 16

// A tape collects what passes through a call's input, or its output. A driver
// may still be reading Stdin after Run has returned, hence the lock.
type tape struct {
	// used is shared by all the tapes that MaxContent bounds together.
	used *atomic.Int64

	mu     sync.Mutex
	fields []field
	open   []byte // the text of the last field, while it grows
	sealed bool
	err    error // the caller's own, which ended the input
}

func (t *tape) fits(n int) bool { return !t.sealed && t.used.Add(int64(n)) <= MaxContent }

func (t *tape) flush() {
	if len(t.open) > 0 {
		t.fields[len(t.fields)-1].text, t.open = string(t.open), nil
	}
}

func (t *tape) add(fields ...field) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range fields {
		if t.fits(fieldCost + len(f.text)) {
			t.flush()
			t.fields = append(t.fields, f)
		}
	}
}

// write joins p to the bytes before it, since where a stream is split is chance.
func (t *tape) write(key string, p []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(p) == 0 || !t.fits(len(p)) {
		return
	}
	if len(t.open) == 0 || t.fields[len(t.fields)-1].key != key {
		t.flush()
		t.used.Add(fieldCost)
		t.fields = append(t.fields, field{key: key})
	}
	t.open = append(t.open, p...)
}

func (t *tape) end(err error) {
	f := field{key: keyEnd}
	if err != nil {
		f.text, f.plain = "failed", true
	}
	t.add(f)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.err = err
}

// seal stops the tape and returns what it holds.
func (t *tape) seal() []field {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.flush()
	t.sealed = true
	return t.fields
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (t *tape) reader(r io.Reader) io.Reader {
	var once sync.Once
	return readerFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		t.write(keyData, p[:n])
		if errors.Is(err, io.EOF) {
			once.Do(func() { t.end(nil) })
		} else if err != nil {
			once.Do(func() { t.end(err) })
		}
		return n, err
	})
}

// file tapes an entry of a tree as visit takes it, and what visit left unread.
func (t *tape) file(h fileHead, e tree.Entry, content io.Reader, visit tree.Visitor) error {
	own := tape{used: t.used}
	left := e.Size
	taped := readerFunc(func(p []byte) (int, error) {
		n, err := content.Read(p)
		own.write(keyContent, p[:n])
		left -= int64(n)
		return n, err
	})
	err := visit(e, taped)
	if err == nil {
		_, err = io.Copy(io.Discard, taped)
	}
	h.Unread = left
	t.add(group(keyFile, h)...)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fields = append(t.fields, own.seal()...)
	return err
}

// source tapes the whole entries of a tree that is written, but not their
// times, which a checkout changes.
func (t *tape) source(src tree.Source) tree.Source {
	return func(visit tree.Visitor) error {
		refused := false
		err := src(func(e tree.Entry, content io.Reader) error {
			own := tape{used: t.used}
			err := own.file(fileHead{Name: e.Name, Mode: e.Mode, Link: e.Link}, e, content, visit)
			if refused = err != nil; !refused {
				t.mu.Lock()
				defer t.mu.Unlock()
				t.fields = append(t.fields, own.seal()...)
			}
			return err
		})
		if !refused {
			t.end(err)
		}
		return err
	}
}

func (t *tape) output(out func(any) error) func(any) error {
	return func(v any) error {
		switch v := v.(type) {
		case call.Stdout:
			t.write(keyStdout, v)
		case call.Stderr:
			t.write(keyStderr, v)
		case call.Data:
			t.write(keyData, v)
		case driver.ProcessInfo:
			t.add(group(keyStarted, v)...)
		case driver.Event:
			t.add(group(keyEvent, v)...)
		case driver.Chunk:
			t.add(group(keyChunk, chunkHead{v.Offset, v.Gap, v.End()})...)
			if v.Stderr {
				t.write(keyStderr, v.Data)
			} else {
				t.write(keyStdout, v.Data)
			}
		case call.File:
			h := fileHead{Name: v.Name, Mode: v.Mode, ModTime: v.ModTime, Link: v.Link, Stamp: v.Stamp, Marks: v.Marks}
			return t.file(h, v.Entry, v.Content, func(e tree.Entry, content io.Reader) error {
				return out(call.File{Entry: e, Content: content})
			})
		}
		return out(v)
	}
}
