package sandboxtest

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"testing/iotest"

	"github.com/sandseam/sandseam/sandbox"
)

// halfThen is a stream of 6 MiB, more than a transport buffers, that then calls fn.
func halfThen(fn func() error) io.Reader {
	return io.MultiReader(bytes.NewReader(noise(6<<20)), readerFunc(func([]byte) (int, error) { return 0, fn() }))
}

// roundTrip streams a file of 128 MiB in and out, holding none of it.
func (c *check) roundTrip() {
	c.Helper()
	sent, received := crc32.NewIEEE(), crc32.NewIEEE()
	block := noise(1<<20 + 1)
	blocks := make([]io.Reader, 128)
	for i := range blocks {
		blocks[i] = bytes.NewReader(block)
	}
	c.ok(c.sb.WriteFrom(c.ctx, c.at("large"), io.TeeReader(io.MultiReader(blocks...), sent), 0))
	same(c, "the size", c.lstat("large").Size, int64(len(blocks)*len(block)))
	c.ok(c.sb.ReadTo(c.ctx, c.at("large"), received))
	same(c, "the checksum", received.Sum32(), sent.Sum32())
	c.ok(c.sb.Remove(c.ctx, c.at("large")))
}

var writeCases = []testCase{
	{"10-write/exact-bytes", quick, func(c *check) {
		for _, size := range []int{1 << 20, 0, 1, 4096, 32<<10 + 1, 64 << 10, 256<<10 - 1, 5<<20 + 3} {
			data := string(noise(size))
			c.write("f", data)
			c.holds("f", data)
		}
		c.ok(c.sb.WriteFrom(c.ctx, c.at("f"), iotest.DataErrReader(iotest.OneByteReader(strings.NewReader("a\r\n\x00"))), 0))
		c.holds("f", "a\r\n\x00")
		c.lists(".", "f")
	}},
	{"10-write/parents-and-modes", quick, func(c *check) {
		for _, mode := range []fs.FileMode{0o600, 0o666, 0o755, 0o400} {
			name := fmt.Sprintf("a/b/%o", uint32(mode))
			c.ok(c.sb.WriteFile(c.ctx, c.at(name), []byte("x"), mode))
			c.hasMode(name, mode)
		}
		c.ok(c.sb.WriteFile(c.ctx, c.at("a/b/755"), []byte("y"), 0o600))
		c.hasMode("a/b/755", 0o755)
	}},
	{"10-write/belongs-to-the-user", quick, func(c *check) {
		c.write("new/f", "x")
		me := c.sh("echo $(id -u):$(id -g)")
		c.prints("stat -c %u:%g new new/f; echo y >>new/f; touch new/g", me+"\n"+me)
		info := c.lstat("new/f")
		same(c, "the owner that Stat reports", fmt.Sprintf("%d:%d", info.UID, info.GID), me)
	}},
	{"10-write/through-a-symlink", quick, func(c *check) {
		c.ok(c.sb.WriteFile(c.ctx, c.at("real/f"), []byte("old"), 0o750))
		c.symlink("../real/f", "links/one")
		c.symlink("links/one", "two")
		c.symlink("../real/later", "links/dangling")
		c.write("two", "new")
		c.write("links/dangling", "made")
		c.holds("real/f", "new")
		c.holds("real/later", "made")
		c.hasMode("real/f", 0o750)
		for _, name := range []string{"two", "links/one", "links/dangling"} {
			c.hasMode(name, fs.ModeSymlink|0o777)
		}
	}},
	{"10-write/any-legal-name", quick, func(c *check) {
		for _, name := range oddNames {
			c.write(name+"/"+name, "old")
			c.write(name+"/"+name, name)
			c.ok(c.sb.Rename(c.ctx, c.at(name+"/"+name), c.at("moved/"+name)))
			c.symlink(name, name+"/link")
			c.holds("moved/"+name, name)
			same(c, "a link's text", c.lstat(name+"/link").Link, name)
			if c.caps.Commands {
				sameBytes(c, "what a command read", c.output(sandbox.Cmd{Args: []string{"cat", "../moved/" + name}, Dir: name}), name)
			}
		}
		c.lists("moved", slices.Sorted(slices.Values(oddNames))...)
	}},
	{"10-write/all-or-nothing", quick, func(c *check) {
		c.write("f", "old")
		for _, name := range []string{"f", "new/f"} {
			err := c.sb.WriteFrom(c.ctx, c.at(name), halfThen(func() error { return errInjected }), 0)
			c.fails("a write whose reader fails", err, errInjected)
			c.fails("a write whose stream is cut short", c.sb.WriteFrom(c.ctx, c.at(name), halfThen(func() error { return io.ErrUnexpectedEOF }), 0))
			ctx, cancel := context.WithCancel(c.ctx)
			err = c.sb.WriteFrom(ctx, c.at(name), io.MultiReader(halfThen(func() error { cancel(); return io.EOF }), endless), 0)
			c.fails("a cancelled write", err, context.Canceled)
			cancel()
		}
		c.holds("f", "old")
		c.eventually("nothing is left of the failed writes", func() bool {
			list, err := c.sb.ReadDir(c.ctx, c.dir)
			return err == nil && len(list) == 1
		})
	}},
	{"10-write/readers-see-no-half", quick, func(c *check) {
		c.write("f", "old")
		var seen string
		var readErr error
		c.ok(c.sb.WriteFrom(c.ctx, c.at("f"), halfThen(func() error {
			seen, readErr = c.tryRead("f")
			return io.EOF
		}), 0))
		c.ok(readErr)
		sameBytes(c, "the file during a write", seen, "old")
	}},
	{"10-write/many-at-once", quick, func(c *check) {
		const size = 200_000
		var wg sync.WaitGroup
		for i := range 20 {
			wg.Go(func() {
				err := c.tryWrite("new/dir/f", strings.Repeat(string(rune('a'+i)), size))
				got, readErr := c.tryRead("new/dir/f")
				c.that(err == nil && readErr == nil, "writing gave %v and reading %v", err, readErr)
				c.that(len(got) == size && strings.Count(got, got[:1]) == size, "a reader saw a mixture of %d bytes", len(got))
			})
		}
		wg.Wait()
		c.lists("new/dir", "f")
	}},
	{"10-write/a-new-program-runs-at-once", quick, func(c *check) {
		// A fork elsewhere in the guest can hold the file open for writing: ETXTBSY.
		cmd := c.here(sandbox.Cmd{})
		var wg sync.WaitGroup
		for worker := range 4 {
			wg.Go(func() {
				cmd := cmd
				for i := range 15 {
					cmd.Args = []string{fmt.Sprintf("./p%d-%d", worker, i)}
					err := c.sb.WriteFile(c.ctx, c.at(cmd.Args[0]), []byte("#!/bin/sh\nexit 7\n"), 0o755)
					res, runErr := c.sb.Run(c.ctx, cmd)
					c.that(err == nil && runErr == nil && res.ExitCode == 7, "writing gave %v, and running %d and %v", err, res.ExitCode, runErr)
				}
			})
		}
		wg.Wait()
	}},
	{"10-write/memory-does-not-grow", alone, func(c *check) {
		c.need(c.caps.Commands, "Capabilities.Commands, and so files outside this process")
		c.boundedMemory(c.roundTrip)
	}},
}
