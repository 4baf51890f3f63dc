package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

const (
	smallFile = 4 << 10
	largeFile = 256 << 20
	creates   = 10
)

// servers are the backends that are compared with their server's own API.
var servers []server

// A server is one real server, and the speed-ups over its own API that we aim for.
type server struct {
	name string
	// connect returns errNoServer when none is configured.
	connect             func(ctx context.Context) (*native, error)
	commands, smallFile float64
}

var errNoServer = errors.New("no server: make bench-all starts one")

// A native is a server as sandseam reaches it and as its own API does. The
// functions use a container or connection that connect has made ready.
type native struct {
	provider *sandbox.Provider
	spec     sandbox.Spec

	// exec runs true and checks its exit status.
	exec func() error
	// write and read use one file.
	write func(data []byte) error
	read  func(w io.Writer) error
	// create makes a new place and runs true there. Removing it does not count.
	create job
	// floor is a create with the further steps that a sandbox cannot do without.
	floor baseline
	// period is that of a timer which paces the server's creates, if one does.
	period time.Duration
	close  func()
}

// staggered spreads a create's rounds over the server's period. Each would
// otherwise begin where the last contender ended, just after a tick.
func (n *native) staggered(run job) job {
	var round time.Duration
	return func() (time.Duration, error) {
		time.Sleep(n.period * (round % creates) / creates)
		round++
		return run()
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func (b *bench) server(ctx context.Context, s server) error {
	name := func(row string) string { return s.name + "/" + row }
	if !b.wants(name("true"), name("create, first command"), name("write 4 KiB"), name("read 4 KiB"), name("write 256 MiB"), name("read 256 MiB")) {
		return nil
	}
	n, err := s.connect(ctx)
	if errors.Is(err, errNoServer) {
		fmt.Printf("%-38s %v\n", s.name, err)
		return nil
	} else if err != nil {
		return err
	}
	defer n.close()
	defer n.provider.Close()
	sb, err := n.provider.Create(ctx, n.spec)
	if err != nil {
		return err
	}
	own := func(run job, speedup float64) []baseline { return []baseline{{"its own API", run, speedup}} }
	command := timed(func() error { return run(ctx, sb, sandbox.Cmd{Args: []string{"true"}}) })
	createRow := row{name("create, first command"), creates, n.staggered(create(ctx, n.provider, n.spec)), own(n.staggered(n.create), 1/1.25)}
	if n.floor.run != nil {
		createRow.against = append(createRow.against, baseline{name: n.floor.name, run: n.staggered(n.floor.run)})
	}
	err = b.measure(
		row{name("true"), 100, command, own(timed(n.exec), s.commands)},
		createRow,
	)
	path := &hops{ctx: ctx, dir: b.dir}
	defer path.close()
	bare, hopsErr := path.file("unix")
	err = errors.Join(err, hopsErr)
	for _, size := range fileSizes(s.smallFile, 1) {
		others := []fileBaseline{{"its own API", n.write, n.read, size.speedup}}
		if s.name == "podman" && size.bytes == largeFile { // which unpacks in place, with no second copy
			others = append(others, bare)
		}
		if err == nil {
			err = b.files(ctx, sb, s.name, size, others...)
		}
	}
	return err
}

type fileSize struct {
	name          string
	bytes, rounds int
	speedup       float64
}

func fileSizes(small, large float64) []fileSize {
	return []fileSize{{"4 KiB", smallFile, 300, small}, {"256 MiB", largeFile, 9, large}}
}

// A fileBaseline is another way to write and read one file.
type fileBaseline struct {
	name    string
	write   func(data []byte) error
	read    func(w io.Writer) error
	speedup float64
}

func (b *bench) files(ctx context.Context, sb *sandbox.Sandbox, group string, size fileSize, others ...fileBaseline) error {
	write, read := row{name: group + "/write " + size.name, rounds: size.rounds}, row{name: group + "/read " + size.name, rounds: size.rounds}
	if !b.wants(write.name, read.name) {
		return nil
	}
	data := noise(size.bytes)
	write.ours = timed(func() error { return sb.WriteFile(ctx, "file", data, 0o644) })
	read.ours = counted(len(data), func(w *counter) error { return sb.ReadTo(ctx, "file", w) })
	fill := []job{write.ours}
	for _, o := range others {
		w, r := baseline{name: o.name, speedup: o.speedup}, baseline{name: o.name, speedup: o.speedup}
		if o.write != nil {
			w.run, r.run = timed(func() error { return o.write(data) }), counted(len(data), func(w *counter) error { return o.read(w) })
		}
		write.against, read.against, fill = append(write.against, w), append(read.against, r), append(fill, w.run)
	}
	// Reading needs the files even when the row that writes them is left out.
	if _, err := medians(fill, 0); err != nil {
		return err
	}
	return b.measure(write, read)
}

// since is for a job with a part that does not count.
func since(start time.Time, err error) (time.Duration, error) { return time.Since(start), err }
