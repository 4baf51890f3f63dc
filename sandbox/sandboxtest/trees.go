package sandboxtest

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// An item is an entry of a tree, with its content.
type item struct {
	tree.Entry
	content string
}

var treeTime = time.Date(2020, 2, 3, 4, 5, 6, 0, time.UTC)

func file(name string, mode fs.FileMode, content string) item {
	return item{tree.Entry{Name: name, Mode: mode, ModTime: treeTime, Size: int64(len(content))}, content}
}

func directory(name string, mode fs.FileMode) item { return file(name, fs.ModeDir|mode, "") }

func link(name, target string) item {
	return item{Name: name, Mode: fs.ModeSymlink | 0o777, ModTime: treeTime, Link: target}
}

func (i item) String() string { return fmt.Sprintf("%s %v %s", i.Name, i.Mode, i.Link+i.content) }

func source(items ...item) tree.Source {
	return func(visit tree.Visitor) error {
		for _, i := range items {
			if err := visit(i.Entry, strings.NewReader(i.content)); err != nil {
				return err
			}
		}
		return nil
	}
}

func (c *check) writeTree(dir string, policy tree.Policy, items ...item) error {
	return c.sb.WriteTree(c.ctx, c.at(dir), source(items...), policy)
}

// describe returns a line for each entry of src.
func (c *check) describe(src tree.Source) (lines []string) {
	c.Helper()
	c.ok(src(func(e tree.Entry, content io.Reader) error {
		data, err := io.ReadAll(content)
		lines = append(lines, item{e, string(data)}.String())
		return err
	}))
	return lines
}

func (c *check) readTree(dir string) []string {
	c.Helper()
	return c.describe(func(visit tree.Visitor) error { return c.sb.ReadTree(c.ctx, c.at(dir), visit) })
}

// sample is in the order in which a tree is read.
var sample = []item{
	directory("bin", 0o750), file("bin/tool", 0o755, "#!/bin/sh\n"), directory("empty", 0o700), link("escape", "/no/such/place"),
	file("line\nbreak \xff", 0o600, "odd"), link("link", "bin/tool"), directory("locked", 0o555), file("locked/f", 0o444, "\x00\xff"), file("zero", 0o666, ""),
}

var treeCases = slices.Concat(scanCases, []testCase{
	{"trees/round-trip", quick, func(c *check) {
		c.ok(c.writeTree("new/dir", tree.RequireEmpty, sample...))
		same(c, "the tree", c.readTree("new/dir"), c.describe(source(sample...)))
		for _, name := range []string{"bin", "bin/tool"} {
			c.that(c.lstat("new/dir/"+name).ModTime.Equal(treeTime), "the time of %s was lost", name)
		}
		c.write("mine", "")
		same(c, "the owner", c.lstat("new/dir/bin/tool").UID, c.lstat("mine").UID)
	}},
	{"trees/tar", quick, func(c *check) {
		items := append(slices.Clone(sample), file("zz-large", 0o644, strings.Repeat("0123456789", 600_000)))
		var in, out bytes.Buffer
		c.ok(tree.WriteTar(&in, source(items...)))
		c.fails("a cut archive", c.sb.WriteTar(c.ctx, c.dir, bytes.NewReader(in.Bytes()[:in.Len()-5000]), tree.RequireEmpty), fs.ErrInvalid)
		c.lists(".")
		c.ok(c.sb.WriteTar(c.ctx, c.dir, &in, tree.RequireEmpty))
		c.ok(c.sb.ReadTar(c.ctx, c.dir, &out))
		sameBytes(c, "the archive", strings.Join(c.describe(tree.Tar(&out)), "\n"), strings.Join(c.describe(source(items...)), "\n"))
	}},
	{"trees/hard-links-and-setuid", quick, func(c *check) {
		second := file("b", 0o755, "")
		second.Link = "a"
		c.ok(c.writeTree(".", tree.RequireEmpty, file("a", fs.ModeSetuid|0o755, "shared"), second))
		c.holds("b", "shared")
		c.hasMode("a", 0o755)
	}},
	{"trees/policies", quick, func(c *check) {
		c.writeAll(map[string]string{"d/old": "old", "d/both": "old"})
		fresh, both := file("d/a", 0o644, "new"), file("d/both", 0o644, "new")
		c.fails("RequireEmpty over files", c.writeTree(".", tree.RequireEmpty, fresh), fs.ErrExist)
		c.fails("NoReplace over a file", c.writeTree(".", tree.NoReplace, fresh, both), fs.ErrExist)
		c.lists("d", "both", "old")
		c.holds("d/both", "old")
		c.ok(c.writeTree(".", tree.NoReplace, fresh))
		c.ok(c.writeTree(".", tree.Replace, both))
		c.lists("d", "a", "both", "old")
		c.holds("d/both", "new")
	}},
	{"trees/all-or-nothing", quick, func(c *check) {
		c.write("f", "old")
		err := c.sb.WriteTree(c.ctx, c.dir, func(visit tree.Visitor) error {
			if err := source(file("f", 0o644, "new"), file("large", 0o644, string(noise(6<<20))))(visit); err != nil {
				return err
			}
			return errInjected
		}, tree.Replace)
		c.fails("a tree whose source fails", err, errInjected)
		c.holds("f", "old")
		c.lists(".", "f")
		c.fails("a failing visitor", c.sb.ReadTree(c.ctx, c.dir, func(tree.Entry, io.Reader) error { return errInjected }), errInjected)
		c.fails("a missing directory", c.sb.ReadTar(c.ctx, c.at("missing"), io.Discard), fs.ErrNotExist)
	}},
	{"trees/nothing-lands-outside", quick, func(c *check) {
		c.write("outside/f", "old")
		c.symlink("../outside", "in/dir")
		c.symlink("../outside/f", "in/f")
		c.fails("a name with ..", c.writeTree("in", tree.Replace, file("../outside/f", 0o644, "new")), fs.ErrInvalid)
		c.fails("a file below the tree's own link", c.writeTree("in", tree.Replace, link("l", "../outside"), file("l/f", 0o644, "new")))
		c.fails("a file below a link that was there", c.writeTree("in", tree.Replace, file("dir/f", 0o644, "new")))
		c.ok(c.writeTree("in", tree.Replace, file("f", 0o644, "new")))
		c.holds("outside/f", "old")
		c.holds("in/f", "new")
	}},
})
