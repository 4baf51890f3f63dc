//go:build linux

package soak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sandseam/sandseam/sandbox"
)

const (
	smallDisk = "/small"
	smallSize = 256 << 10
)

// corpus is the sandbox's file "data". Every payload is a piece of it.
var corpus = func() []byte {
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}()

// closedMeanwhile is the error of a call on a sandbox that another worker gave up.
func closedMeanwhile(err error) bool { return errors.Is(err, fs.ErrClosed) }

type worker struct {
	*round
	id  int
	rng *rand.Rand
	// versions are what this worker's file may hold.
	versions [][]byte
}

// An op returns the error of a call, and reports a wrong result itself.
type op struct {
	name   string
	weight int
	// logs is whether it runs a command that adds its id to the ledger.
	logs bool
	do   func(w *worker, ctx context.Context, sb *sandbox.Sandbox, id string) error
}

var ops = []op{
	{"output", 6, true, (*worker).output},
	{"input", 3, true, (*worker).input},
	{"detach", 2, true, (*worker).detach},
	{"timeout", 1, false, (*worker).timeout},
	{"write", 4, false, (*worker).write},
	{"read", 4, false, (*worker).read},
	{"fill", 1, false, (*worker).fill},
	{"port", 1, false, (*worker).port},
}

func (w *worker) pick() op {
	for {
		if o := ops[w.rng.IntN(len(ops))]; w.rng.IntN(ops[0].weight) < o.weight {
			return o
		}
	}
}

func (w *worker) step(id string) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	o, sb := w.pick(), w.current()
	least, most := w.judge(o.name+" "+id, sb, o.do(w, ctx, sb, id))
	if o.logs {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.runs[id] = [2]int{least, most}
	}
}

// size is as often a few bytes as a few hundred thousand.
func (w *worker) size() int { return w.rng.IntN(len(corpus) >> w.rng.IntN(20)) }

func (w *worker) payload() []byte {
	n := w.size()
	return corpus[w.rng.IntN(len(corpus)-n):][:n]
}

func (w *worker) same(id string, want, got []byte) {
	if !bytes.Equal(want, got) {
		w.Errorf("%s: lost or wrong bytes: got %d, want %d", id, len(got), len(want))
	}
}

func printing(id string, n, code int) string {
	return fmt.Sprintf("echo %s >>ledger; head -c %d data; exit %d", id, n, code)
}

func (w *worker) output(ctx context.Context, sb *sandbox.Sandbox, id string) error {
	n, code := w.size(), w.rng.IntN(256)
	res, err := sb.Run(ctx, sandbox.Cmd{Script: printing(id, n, code)})
	if err != nil {
		n = min(n, len(res.Stdout))
	} else {
		assert.Equal(w, code, res.ExitCode, id)
	}
	w.same(id, corpus[:n], res.Stdout)
	return err
}

func (w *worker) input(ctx context.Context, sb *sandbox.Sandbox, id string) error {
	data := w.payload()
	res, err := sb.Run(ctx, sandbox.Cmd{Script: "echo " + id + " >>ledger; cat >&2", Stdin: bytes.NewReader(data)})
	if err == nil {
		w.same(id, data, res.Stderr)
		assert.Zero(w, res.ExitCode, id)
	}
	return err
}

// later is the error of a call that follows one which took effect.
func later(err error) error {
	if errors.Is(err, sandbox.ErrUnavailable) {
		return fmt.Errorf("%w: %s", sandbox.ErrLost, err.Error())
	}
	return err
}

// detach starts the same command twice under one key.
func (w *worker) detach(ctx context.Context, sb *sandbox.Sandbox, id string) error {
	n, code := w.size(), w.rng.IntN(256)
	cmd := sandbox.Cmd{Script: printing(id, n, code), Detach: true, Key: id}
	if _, err := sb.Start(ctx, cmd); err != nil {
		return err
	}
	p, err := sb.Start(ctx, cmd)
	if err != nil {
		return later(err)
	}
	var log []byte
	info, err := p.Attach(ctx, sandbox.AttachOptions{Follow: true}, func(c sandbox.Chunk) error {
		log = append(log, c.Data...)
		return nil
	})
	if err == nil {
		w.same(id, corpus[:n], log)
		assert.Equal(w, code, info.Exit.ExitCode, id)
	}
	return later(err)
}

func (w *worker) timeout(ctx context.Context, sb *sandbox.Sandbox, id string) error {
	_, err := sb.Run(ctx, sandbox.Cmd{Script: fmt.Sprintf("setsid sleep %s.1 & sleep %[1]s.1", w.stamp), Timeout: time.Duration(1+w.rng.IntN(30)) * time.Millisecond})
	if errors.Is(err, sandbox.ErrTimeout) {
		return nil
	}
	assert.Error(w, err, "%s did not time out", id)
	return err
}

func (w *worker) write(ctx context.Context, sb *sandbox.Sandbox, _ string) error {
	data := w.payload()
	err := sb.WriteFile(ctx, fmt.Sprint("file", w.id), data, 0o644)
	if err == nil {
		w.versions = [][]byte{data}
	} else if w.versions != nil && !errors.Is(err, sandbox.ErrUnavailable) {
		w.versions = append(w.versions, data)
	}
	return err
}

func (w *worker) read(ctx context.Context, sb *sandbox.Sandbox, id string) error {
	if w.versions == nil {
		return w.write(ctx, sb, id)
	}
	data, err := sb.ReadFile(ctx, fmt.Sprint("file", w.id))
	if err == nil && !slices.ContainsFunc(w.versions, func(v []byte) bool { return bytes.Equal(v, data) }) {
		w.Errorf("%s: the file's %d bytes are those of no whole write", id, len(data))
	}
	return err
}

// fill overwrites a file with more than its disk holds. An empty file fits
// while another worker has the disk full.
func (w *worker) fill(ctx context.Context, sb *sandbox.Sandbox, id string) error {
	name := fmt.Sprint(smallDisk, "/file", w.id)
	if err := sb.WriteFile(ctx, name, nil, 0o644); err != nil {
		return err
	}
	err := sb.WriteFile(ctx, name, corpus, 0o644)
	if !errors.Is(err, sandbox.ErrNoCapacity) {
		assert.Error(w, err, "%s: a write beyond the disk's size passed", id)
		return err
	}
	data, err := sb.ReadFile(ctx, name)
	if err == nil {
		w.same(id, nil, data)
	}
	return err
}

// port sends bytes in by Dial and takes them out by Listen.
func (w *worker) port(ctx context.Context, sb *sandbox.Sandbox, id string) error {
	l, err := sb.Listen(ctx, 0)
	if err != nil {
		return err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { l.Close() })()
	in, err := sb.Dial(ctx, l.Addr().(*net.TCPAddr).Port)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := l.Accept()
	if err != nil {
		return err
	}
	defer out.Close()
	defer context.AfterFunc(ctx, func() { out.Close() })()
	data, sent := w.payload(), make(chan error, 1)
	go func() {
		_, err := in.Write(data)
		sent <- errors.Join(err, in.(interface{ CloseWrite() error }).CloseWrite())
	}()
	got, err := io.ReadAll(out)
	if err != nil {
		return err
	}
	if err = <-sent; err == nil {
		w.same(id, data, got)
	}
	return err
}
