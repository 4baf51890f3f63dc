package sandboxtest

import (
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// image makes a sandbox of an unusual image, and checks what needs nothing of it.
func (c *check) image(image, field string) *check {
	c.Helper()
	c.need(image != "", "Config.Images."+field)
	c = c.fresh(func(s *sandbox.Spec) { s.Image, s.User = image, "" })
	c.write(".ci/a.yml", "hit\n")
	c.holds(".ci/a.yml", "hit\n")
	if c.caps.Search {
		c.globs(".ci/*.yml", sandbox.GlobOptions{}, ".ci/a.yml")
		c.greps("hit", sandbox.GrepOptions{Dir: ".ci"}, "a.yml:1:hit")
	}
	return c
}

var imageCases = []testCase{
	{"images/busybox", sleepy, func(c *check) {
		c = c.image(c.cfg.Images.BusyBox, "BusyBox")
		c.prints(`cat .ci/a.yml; echo "[$BASH_VERSION]"`, "hit\n[]")
		c.prints("#"+strings.Repeat("x", 500_000)+"\necho long", "long")
		c.timeOut(forever + " & echo $! >ready; wait")
		c.that(!c.succeeds("kill -0 $(cat ready)"), "a child outlived the timeout")
	}},
	{"images/no-shell", quick, func(c *check) {
		c = c.image(c.cfg.Images.NoShell, "NoShell")
		_, err := c.try(sandbox.Cmd{Script: "true"})
		c.fails("a script with no shell", err, sandbox.ErrProgram)
		c.names(err, "Args")
		c.need(len(c.cfg.Images.NoShellArgs) > 0, "Config.Images.NoShellArgs")
		c.output(sandbox.Cmd{Args: c.cfg.Images.NoShellArgs})
	}},
	{"images/path", quick, func(c *check) {
		c = c.image(c.cfg.Images.Path, "Path")
		c.prints(`echo "${PATH%%:*}"`, "/opt/t/bin")
	}},
	{"images/user", quick, func(c *check) {
		c = c.image(c.cfg.Images.User, "User")
		c.ok(c.writeTree("repo", tree.RequireEmpty,
			file(".git/HEAD", 0o644, "ref: refs/heads/main\n"), directory(".git/objects", 0o755), directory(".git/refs", 0o755), file("f", 0o644, "")))
		c.prints("id -u; stat -c %u .ci/a.yml repo repo/f; touch new; git -C repo status --porcelain", "1000\n1000\n1000\n1000\n?? f")
	}},
}
