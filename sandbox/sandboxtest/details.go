package sandboxtest

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

func (c *check) details(name string) sandbox.FileDetails {
	c.Helper()
	info, err := c.sb.LstatDetails(c.ctx, c.at(name))
	c.ok(err)
	return info.Details
}

func (c *check) writeAttributes(namespace string, values map[string]string) error {
	return c.sb.WriteWithAttributes(c.ctx, c.at("f"), strings.NewReader(namespace), 0, sandbox.Attributes{Namespace: namespace, Values: values})
}

var detailCases = []testCase{
	{"details/owners-and-links", quick, func(c *check) {
		c.need(c.caps.Details, "Capabilities.Details")
		c.write("d/f", "x")
		c.symlink("d/f", "one")
		c.symlink("one", "two")
		c.symlink("missing", "dangling")
		same(c, "the owner", c.details("d/f").Owner, c.sb.Info().User)
		same(c, "details that nobody asked for", c.lstat("two").Details, sandbox.FileDetails{})
		list, err := c.sb.ReadDirDetails(c.ctx, c.dir)
		c.ok(err)
		same(c, "the entries", len(list), 4)
		same(c, "where a dangling link ends", list[1].Details.Resolved, "")
		end := list[3].Details
		c.that(strings.HasPrefix(end.Resolved, "/") && strings.HasSuffix(end.Resolved, "/d/f") && end.ResolvedMode == 0o644 && end.Group != "", "a chain of links has %+v", end)
	}},
	{"details/attributes", quick, func(c *check) {
		err := c.writeAttributes("a", map[string]string{"one": "1", "two": ""})
		if !c.caps.Details || errors.Is(err, errors.ErrUnsupported) {
			c.fails("attributes that cannot be kept", err, errors.ErrUnsupported)
			c.that(!c.exists("f"), "the file was written without its attributes")
			return
		}
		c.ok(err)
		c.ok(c.writeAttributes("b", map[string]string{"one": "b"}))
		c.write("f", "plain")
		same(c, "the attributes", c.details("f").Attributes, map[string]string{"a.one": "1", "a.two": "", "b.one": "b"})
		c.fails("a name that is too long", c.writeAttributes("a", map[string]string{strings.Repeat("k", 300): ""}), fs.ErrInvalid)
		c.holds("f", "plain")
		c.ok(c.writeAttributes("a", nil))
		same(c, "the attributes that are left", c.details("f").Attributes, map[string]string{"b.one": "b"})
	}},
	{"outlive/loses-nothing-while-its-caller-listens", quick, func(c *check) {
		cmd := sandbox.Cmd{Script: "seq 200000; echo err >&2; exit 3", Outlive: true}
		if !c.caps.Commands || !c.caps.Detach {
			c.fails("Outlive", errOf(c.sb.Run(c.ctx, cmd)), errors.ErrUnsupported)
			return
		}
		var out transcript
		cmd.Stdout, cmd.MaxOutput = &out, 100
		p := c.start(c.ctx, cmd)
		res, err := p.Wait(c.ctx)
		c.ok(err)
		sameBytes(c, "stdout", out.String(), numbers(1, 200000))
		same(c, "the result", []any{res.ExitCode, string(res.Stderr)}, []any{3, "err\n"})
		_, at := c.inList(p)
		same(c, "its place in the list once it has ended", at, -1)
		c.fails("its timeout", errOf(c.sb.Run(c.ctx, sandbox.Cmd{Script: forever, Outlive: true, Timeout: 50 * time.Millisecond})), sandbox.ErrTimeout)
	}},
	{"outlive/a-cancel-detaches", quick, func(c *check) {
		c.need(c.caps.Commands && c.caps.Detach, "Capabilities.Detach")
		ctx, cancel := context.WithCancel(c.ctx)
		defer cancel()
		var before, after transcript
		script := `echo first; read -r line; echo "$line"; exit 4 #` + strings.Repeat("long ", 100)
		first := c.start(ctx, sandbox.Cmd{Script: script, Env: map[string]string{"A": "b"}, Outlive: true, OpenStdin: true, Stdout: &before})
		c.awaitText(&before, "first\n")
		cancel()
		c.fails("the cancelled call", errOf(first.Wait(c.ctx)), context.Canceled)
		p := c.process(first.ID())
		info, err := p.Describe(c.ctx)
		c.ok(err)
		same(c, "what it says of itself", []any{info.Running, info.Invocation.Script, info.Invocation.Env["A"]}, []any{true, script, "b"})
		c.ok(c.input(p, "second\n"))
		info, err = p.Attach(c.ctx, sandbox.AttachOptions{Follow: true}, func(chunk sandbox.Chunk) error { return errOf(after.Write(chunk.Data)) })
		c.ok(err)
		same(c, "the rest", []any{after.String(), info.Exit.ExitCode}, []any{"second\n", 4})
	}},
	{"capabilities/pause-is-not-seen-by-a-shell", sleepy, func(c *check) {
		c.need(c.caps.Pause && c.caps.Commands, "Capabilities.Pause")
		c = c.fresh(nil)
		c.sh(forever + " & echo $! >stopped; kill -STOP $!")
		var out transcript
		p := c.start(c.ctx, sandbox.Cmd{Script: "set -m; sh -c 'echo ready; until [ -e go ]; do sleep 0.01; done'; echo $?", Stdout: &out})
		c.awaitText(&out, "ready\n")
		for range 3 {
			c.ok(c.sb.Pause(c.ctx))
			c.ok(c.sb.Resume(c.ctx))
		}
		c.write("go", "")
		c.ok(errOf(p.Wait(c.ctx)))
		same(c, "the job's output and status", out.String(), "ready\n0\n")
		c.that(c.succeeds(`grep -q '^State:.T' /proc/$(cat stopped)/status`), "Resume woke a process that was stopped before")
	}},
}
