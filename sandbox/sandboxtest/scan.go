package sandboxtest

import (
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// listing scans the case's directory. A backend without Search may still scan, as the mock does.
func (c *check) listing() (order []string, entries map[string]tree.Entry) {
	c.Helper()
	entries = map[string]tree.Entry{}
	err := c.sb.Scan(c.ctx, c.dir, nil, func(e tree.Entry, _ io.Reader) error {
		order, entries[e.Name] = append(order, e.Name), e
		return nil
	})
	c.need(c.caps.Search || !errors.Is(err, errors.ErrUnsupported), "Capabilities.Search")
	c.ok(err)
	return order, entries
}

func (c *check) scanned(names ...string) []string {
	c.Helper()
	return c.describe(func(visit tree.Visitor) error { return c.sb.Scan(c.ctx, c.dir, names, visit) })
}

var scanCases = []testCase{
	{"scan/lists-and-reads", quick, func(c *check) {
		c.listing()
		items := append(slices.Clone(sample), directory("zz", 0), file("zz/shut", 0, "own"))
		c.ok(c.writeTree(".", tree.RequireEmpty, items...))
		order, entries := c.listing()
		same(c, "the number of entries", len(order), len(items))
		for i, want := range items {
			got := entries[order[i]]
			same(c, "an entry", item{Entry: got}.String(), item{Entry: want.Entry}.String())
			same(c, "the size of "+got.Name, got.Size, want.Size)
		}
		same(c, "the files read", c.scanned("bin/missing", "bin/tool", "empty", "link", "zero/below", "zz/shut"),
			[]string{items[1].String(), items[len(items)-1].String()})
		c.hasMode("zz", items[len(items)-2].Mode)
	}},
	{"scan/a-stamp-follows-the-content", quick, func(c *check) {
		c.listing()
		c.ok(c.writeTree(".", tree.RequireEmpty, file("f", 0o644, "one"), file("still", 0o644, "")))
		var before map[string]tree.Entry
		c.eventually("files at rest have stamps", func() bool {
			_, before = c.listing()
			return before["f"].Stamp != 0 && before["still"].Stamp != 0
		})
		c.ok(c.writeTree(".", tree.Replace, file("f", 0o644, "two")))
		_, after := c.listing()
		c.that(after["f"].Stamp != before["f"].Stamp, "a change that kept size and time kept the stamp too")
		same(c, "the stamp of a file at rest", after["still"].Stamp, before["still"].Stamp)
	}},
	{"scan/marks", quick, func(c *check) {
		c = c.mounted(nil, tmpfs("scratch"), sandbox.Mount{Kind: sandbox.MountSecret, Target: "token", Data: []byte("secret")})
		c.writeAll(map[string]string{".gitignore": "out/\n", "out/f": "", "scratch/f": ""})
		_, entries := c.listing()
		same(c, "the entries", slices.Sorted(maps.Keys(entries)), []string{".gitignore", "out", "out/f", "scratch", "token"})
		same(c, "the marks of mounts", entries["scratch"].Marks&entries["token"].Marks, tree.Mounted)
		same(c, "what is read of mounts", len(c.scanned("scratch/f", "token")), 0)
		if c.caps.Search {
			same(c, "the marks of an ignored file", entries["out/f"].Marks, tree.Ignored)
		}
	}},
}
