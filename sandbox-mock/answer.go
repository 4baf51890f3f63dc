package replay

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox-mock/internal/call"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// The keys of input, output and failure.
const (
	keyStdout = "stdout"
	keyStderr = "stderr"
	keyData   = "data"
	// These four start a struct, whose fields follow.
	keyStarted = "started"
	keyChunk   = "chunk"
	keyEvent   = "event"
	keyFile    = "file"
	// keyContent is the content of the file before it.
	keyContent = "content"
	// keyEnd follows input that was read to its end, or to an error.
	keyEnd = "end"

	keyError = "error"
	keyIs    = "is"
	// keyAfter names what the caller did to end the call: "cancel" or "close".
	keyAfter = "after"
)

func isStream(key string) bool { return key == keyStdout || key == keyStderr || key == keyData }

// fileHead is an entry of a tree without its size, which follows its content.
type fileHead struct {
	Name    string
	Mode    fs.FileMode
	ModTime time.Time
	Link    string
	Stamp   uint64
	Marks   tree.Marks
	// Unread is how much of the content the caller left when it stopped.
	Unread int64
}

// chunkHead is where a piece of a log lay when it was recorded.
type chunkHead struct{ Offset, Gap, End int64 }

// group lists a struct after the key that starts it.
func group(key string, v any) []field { return append([]field{{key: key}}, flatten(key, v)...) }

var classes = []struct {
	name string
	err  error
}{
	{"not-exist", fs.ErrNotExist}, {"exist", fs.ErrExist}, {"permission", fs.ErrPermission},
	{"invalid", fs.ErrInvalid}, {"closed", fs.ErrClosed}, {"unsupported", errors.ErrUnsupported},
	{"canceled", context.Canceled}, {"deadline", context.DeadlineExceeded},
	{"timeout", driver.ErrTimeout}, {"unavailable", driver.ErrUnavailable}, {"lost", driver.ErrLost},
	{"image", driver.ErrImage}, {"no-capacity", driver.ErrNoCapacity}, {"program", driver.ErrProgram},
	{"no-process", driver.ErrNoProcess}, {"finished", driver.ErrFinished},
	{"bad-offset", driver.ErrBadOffset}, {"fenced", driver.ErrFenced},
}

func describeError(err error) []field {
	fields := []field{{key: keyError, text: err.Error()}}
	for _, class := range classes {
		if errors.Is(err, class.err) {
			fields = append(fields, field{key: keyIs, text: class.name, plain: true})
		}
	}
	return fields
}

// An answer is what a recorded call gives its caller.
type answer struct {
	output []any // for [call.Call.Out], but with a logPiece for a chunk
	result []field
	err    error
	after  string
}

type logPiece struct {
	driver.Chunk
	recordedEnd int64
}

func (e *entry) answer(b *bindings) (a answer, err error) {
	a.result = b.expand(e.result)
	for _, f := range b.expand(e.failure) {
		switch {
		case f.key == keyError:
			a.err = errors.New(f.text)
		case f.key == keyAfter && (f.text == "cancel" || f.text == "close"):
			a.after = f.text
		default:
			before := a.err
			for _, class := range classes {
				if f.key == keyIs && f.text == class.name && before != nil {
					a.err = driver.Errorf(class.err, "%w", before)
				}
			}
			if a.err == before { //nolint:errorlint // identity is meant
				return a, fmt.Errorf("unknown failure %.40q", f.key+" "+f.text)
			}
		}
	}
	for rest := b.expand(e.output); len(rest) > 0; {
		var piece any
		if piece, rest, err = nextPiece(rest); err != nil {
			return a, err
		}
		a.output = append(a.output, piece)
	}
	return a, nil
}

func nextPiece(fields []field) (piece any, rest []field, err error) {
	first, rest := fields[0], fields[1:]
	// inside reads the struct that first starts, and then the field that has its bytes.
	inside := func(dst any, keys ...string) (data field) {
		var own []field
		for ; len(rest) > 0 && strings.HasPrefix(rest[0].key, first.key+"."); rest = rest[1:] {
			own = append(own, field{key: rest[0].key[len(first.key)+1:], text: rest[0].text})
		}
		if err = unflatten(dst, own); len(rest) > 0 && slices.Contains(keys, rest[0].key) {
			data, rest = rest[0], rest[1:]
		}
		return data
	}
	switch first.key {
	case keyStdout:
		piece = call.Stdout(first.text)
	case keyStderr:
		piece = call.Stderr(first.text)
	case keyData:
		piece = call.Data(first.text)
	case keyStarted:
		var info driver.ProcessInfo
		inside(&info)
		piece = info
	case keyEvent:
		var event driver.Event
		inside(&event)
		piece = event
	case keyChunk:
		var h chunkHead
		data := inside(&h, keyStdout, keyStderr)
		piece = logPiece{driver.Chunk{Offset: h.Offset, Gap: h.Gap, Stderr: data.key == keyStderr, Data: []byte(data.text)}, h.End}
	case keyFile:
		var h fileHead
		content := inside(&h, keyContent).text
		e := tree.Entry{Name: h.Name, Mode: h.Mode, ModTime: h.ModTime, Link: h.Link, Size: int64(len(content)) + h.Unread, Stamp: h.Stamp, Marks: h.Marks}
		piece = call.File{Entry: e, Content: strings.NewReader(content)}
	default:
		err = fmt.Errorf("unknown output %.40q", first.key)
	}
	return piece, rest, err
}
