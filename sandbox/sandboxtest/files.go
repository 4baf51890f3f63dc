package sandboxtest

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing/fstest"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

// oddNames are all legal on Linux.
var oddNames = []string{
	" lead and trail ", "-rf", "line\nbreak", "tab\tcr\r", "\xff\xfe not utf-8", `q'"\$(x)*?[a]`, "%2F+&#:;", "é", "e\u0301", "...", "~",
	"Case", "case", strings.Repeat("n", 255),
}

// unprivileged returns the case as a user whom modes restrain, in a directory
// that this user can write.
func (c *check) unprivileged() *check {
	c.Helper()
	c.write("probe", "")
	c.ok(c.sb.Chmod(c.ctx, c.at("probe"), 0))
	if c.readErr("probe") != nil {
		return c
	}
	c.need(c.caps.Users, "a user that modes restrain, or Capabilities.Users")
	c.ok(c.sb.Chmod(c.ctx, c.dir, 0o777))
	return c.as("12345:12345")
}

var fileCases = []testCase{
	{"09-paths/relative-ones-start-at-the-workspace", quick, func(c *check) {
		c.write("a/b", "x")
		c.holds(c.sb.Workspace()+"/"+c.at("a/b"), "x")
		c.holds("./a//../a/b", "x")
		if c.cfg.Spec.Workspace == "" && slices.Contains(c.caps.MountKinds, sandbox.MountTmpfs) {
			same(c, "the workspace", c.sb.Workspace(), "/workspace")
		}
	}},
	{"09-paths/commands-see-the-same-files", quick, func(c *check) {
		c.needCommands()
		res, err := c.sb.Run(c.ctx, sandbox.Cmd{Script: "pwd"})
		c.ok(err)
		sameBytes(c, "a command's directory", res.Stdout, c.sb.Workspace()+"\n")
		tmp := c.sh(`echo "${TMPDIR:-/tmp}"`)
		for _, dir := range []string{".", c.sb.Info().Home, tmp} {
			name := dir + "/" + unique()
			c.write(name, "from a call\n")
			c.sh("echo from a command >>" + quote(name))
			c.holds(name, "from a call\nfrom a command\n")
		}
	}},
	{"09-paths/symlinks-resolve-as-in-the-kernel", quick, func(c *check) {
		c.writeAll(map[string]string{"deep/er/f": "inner", "deep/f": "beside the target", "f": "beside the link"})
		c.symlink("deep/er", "link")
		c.symlink(c.sb.Workspace()+"/"+c.at("deep"), "absolute")
		c.holds("link/f", "inner")
		c.holds("link/../f", "beside the target")
		c.holds("absolute/er/f", "inner")
		c.write("link/../new", "x")
		c.holds("deep/new", "x")
		c.symlink("loop", "loop")
		c.fails("reading a loop", c.readErr("loop"))
		c.fails("writing a loop", c.tryWrite("loop", ""))
	}},
	{"09-paths/errors-have-classes", quick, func(c *check) {
		c.writeAll(map[string]string{"file": "x", "dir/f": "x"})
		_, statErr := c.sb.Stat(c.ctx, c.at("missing"))
		_, listErr := c.sb.ReadDir(c.ctx, c.at("missing"))
		for what, err := range map[string]error{
			"read": c.readErr("missing"), "stat": statErr, "list": listErr,
			"remove": c.sb.Remove(c.ctx, c.at("missing")), "chmod": c.sb.Chmod(c.ctx, c.at("missing"), 0o600),
			"rename": c.sb.Rename(c.ctx, c.at("missing"), c.at("to")),
		} {
			c.fails(what+" of a missing file", err, fs.ErrNotExist)
			c.names(err, "missing")
		}
		c.fails("mkdir over a file", c.sb.Mkdir(c.ctx, c.at("file"), 0))
		c.fails("a symlink over a file", c.sb.Symlink(c.ctx, "x", c.at("file")), fs.ErrExist)
		c.fails("reading a directory", c.readErr("dir"), fs.ErrInvalid)
		c.fails("writing a directory", c.tryWrite("dir", ""), fs.ErrInvalid)
		c.fails("writing below a file", c.tryWrite("file/f", ""))
		c.fails("a name of 256 bytes", c.tryWrite(strings.Repeat("n", 256), ""))
		_, err := c.sb.ReadDir(c.ctx, c.at("file"))
		c.fails("listing a file", err)
		c.lists(".", "dir", "file")
		c.holds("file", "x")
	}},
	{"09-paths/calls-have-only-the-users-rights", quick, func(c *check) {
		c = c.unprivileged()
		c.writeAll(map[string]string{"hidden": "x", "fixed": "x", "closed/f": "x", "frozen/f": "x"})
		for name, mode := range map[string]fs.FileMode{"hidden": 0, "fixed": 0o444, "closed": 0, "frozen": 0o555} {
			c.ok(c.sb.Chmod(c.ctx, c.at(name), mode))
		}
		_, err := c.sb.ReadDir(c.ctx, c.at("closed"))
		for what, err := range map[string]error{
			"listing a closed directory":       err,
			"reading a file of mode 0":         c.readErr("hidden"),
			"reading in a closed directory":    c.readErr("closed/f"),
			"writing a read-only file":         c.tryWrite("fixed", "y"),
			"writing in a read-only directory": c.tryWrite("frozen/new", ""),
			"removing from one":                c.sb.Remove(c.ctx, c.at("frozen/f")),
		} {
			c.fails(what, err, fs.ErrPermission)
		}
		c.holds("fixed", "x")
		if c.caps.Commands {
			_, err := c.try(sandbox.Cmd{Script: "true", Dir: "closed"})
			c.fails("a command in a closed directory", err, fs.ErrPermission)
			c.names(err, "closed")
		}
	}},
	{"09-paths/a-fifo-hangs-no-call", quick, func(c *check) {
		c.sh("mkfifo pipe; echo x >file; chmod 644 file")
		c.hasMode("pipe", c.lstat("pipe").Mode.Perm()|fs.ModeNamedPipe)
		for what, call := range map[string]func() error{
			"reading a FIFO":   func() error { return c.readErr("pipe") },
			"appending to one": func() error { return c.sb.Append(c.ctx, c.at("pipe"), strings.NewReader("x")) },
			"replacing one":    func() error { return c.tryWrite("pipe", "x") },
			"reading a device": func() error { return c.sb.ReadRange(c.ctx, "/dev/zero", 0, 1<<20, &transcript{}) },
		} {
			c.fails(what, c.background(what, call)(), fs.ErrInvalid)
		}
		same(c, "the tree", c.readTree("."), []string{"file -rw-r--r-- x\n"})
		c.fails("listing a FIFO", c.background("a listing", func() error { return errOf(c.sb.ReadDir(c.ctx, c.at("pipe"))) })())
	}},
	{"09-paths/files-of-unknown-size", quick, func(c *check) {
		want := c.sh("cat /proc/version")
		c.holds("/proc/version", want+"\n")
	}},

	{"files/stat-and-list", quick, func(c *check) {
		c.ok(c.sb.WriteFile(c.ctx, c.at("b"), []byte("12345"), 0o640))
		c.ok(c.sb.Mkdir(c.ctx, c.at("a"), 0o750))
		c.symlink("b", "c")
		c.symlink("nowhere", "Z")
		c.lists(".", "Z", "a", "b", "c")
		c.lists("a")
		file := c.lstat("b")
		same(c, "the file", fmt.Sprintln(file.Name, file.Size, file.Mode), "b 5 -rw-r-----\n")
		c.that(time.Since(file.ModTime).Abs() < 24*time.Hour, "the new file's time is %v", file.ModTime)
		followed, err := c.sb.Stat(c.ctx, c.at("c"))
		c.ok(err)
		same(c, "the link, followed", fmt.Sprintln(followed.Name, followed.Size, followed.Mode), "c 5 -rw-r-----\n")
		_, err = c.sb.Stat(c.ctx, c.at("Z"))
		c.fails("stat of a dangling link", err, fs.ErrNotExist)
		list, err := c.sb.ReadDir(c.ctx, c.dir)
		c.ok(err)
		var got []string
		for _, info := range list {
			got = append(got, info.Mode.String()+info.Link)
		}
		same(c, "the listing", got, []string{"Lrwxrwxrwxnowhere", "drwxr-x---", "-rw-r-----", "Lrwxrwxrwxb"})
	}},
	{"files/long-listing", quick, func(c *check) {
		var names []string
		var items []item
		for i := range 3000 {
			names = append(names, fmt.Sprintf("%04d%s", i, strings.Repeat("n", 200)))
			items = append(items, file(names[i], 0o644, ""))
		}
		c.ok(c.writeTree(".", 0, items...))
		c.lists(".", names...)
	}},
	{"files/mkdir-and-chmod", quick, func(c *check) {
		c.ok(c.sb.Mkdir(c.ctx, c.at("a/b/c"), 0o777))
		c.ok(c.sb.Mkdir(c.ctx, c.at("a/b/c"), 0o700))
		c.hasMode("a/b/c", fs.ModeDir|0o777)
		c.symlink("a/b/c", "link")
		c.ok(c.sb.Mkdir(c.ctx, c.at("link"), 0))
		c.ok(c.sb.Chmod(c.ctx, c.at("link"), fs.ModeSticky|0o751))
		c.hasMode("a/b/c", fs.ModeDir|fs.ModeSticky|0o751)
	}},
	{"files/rename", quick, func(c *check) {
		rename := func(from, to string) error { return c.sb.Rename(c.ctx, c.at(from), c.at(to)) }
		c.writeAll(map[string]string{"a": "1", "b": "2", "dir/f": "3", "full/f": "4"})
		c.ok(rename("a", "b"))
		c.ok(rename("b", "b"))
		c.ok(rename("dir", "new/parent/dir"))
		c.symlink("b", "link")
		c.ok(rename("link", "moved"))
		c.fails("moving a directory into itself", rename("new", "new/parent/x"))
		c.fails("moving a directory over a full one", rename("new", "full"))
		c.fails("moving a file over a directory", rename("b", "full"))
		c.lists(".", "b", "full", "moved", "new")
		same(c, "the moved link", c.lstat("moved").Link, "b")
		c.holds("b", "1")
		c.holds("new/parent/dir/f", "3")
		c.holds("full/f", "4")
	}},
	{"files/remove-follows-no-link", quick, func(c *check) {
		c.writeAll(map[string]string{"kept/f": "x", "tree/a/b": "x", "file": "x"})
		for _, name := range []string{"tree/link", "link", "other"} {
			c.symlink(c.sb.Workspace()+"/"+c.at("kept"), name)
		}
		c.ok(c.sb.Mkdir(c.ctx, c.at("empty"), 0))
		c.ok(c.sb.Chmod(c.ctx, c.at("tree/a"), 0o500))
		c.fails("removing a full directory", c.sb.Remove(c.ctx, c.at("tree")))
		for _, name := range []string{"file", "empty", "link"} {
			c.ok(c.sb.Remove(c.ctx, c.at(name)))
		}
		for _, name := range []string{"tree", "other", "missing", "missing/below"} {
			c.ok(c.sb.RemoveAll(c.ctx, c.at(name)))
		}
		c.lists(".", "kept")
		c.lists("kept", "f")
	}},
	{"files/ranges", quick, func(c *check) {
		c.write("f", "0123456789")
		for _, r := range []struct {
			offset, length int64
			want           string
		}{{0, 3, "012"}, {7, -1, "789"}, {8, 100, "89"}, {3, 0, ""}, {10, 1, ""}, {1 << 40, -1, ""}} {
			var out bytes.Buffer
			c.ok(c.sb.ReadRange(c.ctx, c.at("f"), r.offset, r.length, &out))
			sameBytes(c, fmt.Sprintf("%d bytes at %d", r.length, r.offset), out.Bytes(), r.want)
		}
		c.ok(c.sb.WriteRange(c.ctx, c.at("f"), 2, strings.NewReader("ab")))
		c.ok(c.sb.WriteRange(c.ctx, c.at("f"), 12, strings.NewReader("c")))
		c.ok(c.sb.Append(c.ctx, c.at("f"), strings.NewReader("d")))
		c.holds("f", "01ab456789\x00\x00cd")
		c.ok(c.sb.Append(c.ctx, c.at("new/log"), strings.NewReader("e")))
		c.holds("new/log", "e")
	}},
	{"files/an-interrupted-read-harms-nothing", quick, func(c *check) {
		data := string(noise(12 << 20))
		c.write("f", data)
		c.fails("a read whose writer fails", c.sb.ReadTo(c.ctx, c.at("f"), writerFunc(func([]byte) (int, error) { return 0, errInjected })), errInjected)
		ctx, cancel := context.WithCancel(c.ctx)
		defer cancel()
		total := 0
		err := c.sb.ReadTo(ctx, c.at("f"), writerFunc(func(p []byte) (int, error) {
			cancel()
			total += len(p)
			return len(p), nil
		}))
		if err != nil || total != len(data) {
			c.fails("a cancelled read", err, context.Canceled)
		}
		c.holds("f", data)
	}},
	{"files/fs-view", quick, func(c *check) {
		c.writeAll(map[string]string{"a.txt": "alpha", "dir/b.txt": "beta", "dir/sub/empty": ""})
		c.symlink("a.txt", "link")
		view, err := fs.Sub(c.sb.FS(c.ctx), c.dir)
		c.ok(err)
		c.ok(fstest.TestFS(view, "a.txt", "dir/b.txt", "dir/sub/empty", "link"))
	}},
}
